"""Refusing an observation that is plainly not of the agent's space."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from rlbook.core.checks import to_array
from rlbook.core.spaces import Tree, follow, leaf_spaces
from rlbook.networks import ObservationEncoder
from rlbook.networks.encoders.custom import CustomEncoder


class RangeCheck:
    """Finds values far outside a Box, as when a wrapper has been left off.

    Many environments declare bounds that they do not keep to. So a part is
    refused only if training saw it, and saw it stay near its bounds. Nor is
    one refused that drifts out of its bounds from one call to the next.
    """

    def __init__(self, space: spaces.Space):
        self._boxes = []
        for index, (route, leaf) in enumerate(leaf_spaces(space)):
            if isinstance(leaf, spaces.Box):
                low, high = leaf.low.astype(float), leaf.high.astype(float)
                with np.errstate(over="ignore"):
                    margin = np.where(high > low, (high - low) / 2, np.inf)
                    limits = np.array(low - margin), np.array(high + margin)
                if np.isfinite(margin).any():
                    self._boxes.append((index, route, leaf, margin, *limits))

    def check(self, batch: Tree, networks: Callable[[], nn.Module]) -> None:
        """Raise for a batch of arrays. ``networks()`` gives the agent's."""
        for index, route, leaf, margin, low, high in self._boxes:
            values = follow(batch, route)
            if not ((values < leaf.low) | (values > leaf.high)).any():
                continue
            if not ((values < low) | (values > high)).any():
                np.minimum(low, values.min(0) - margin, out=low)
                np.maximum(high, values.max(0) + margin, out=high)
                continue
            seen = _seen_range(networks(), index, leaf)
            if seen and (seen[0] >= low).all() and (seen[1] <= high).all():
                place = "".join(f"[{key!r}]" for key in route)
                raise ValueError(
                    f"the agent was trained on observations{place} of {leaf}, "
                    f"but this one holds {values.dtype} from {values.min():g} "
                    f"to {values.max():g}; put the environment inside the "
                    "wrappers that it was trained with"
                )


def _seen_range(
    networks: nn.Module, index: int, leaf: spaces.Box
) -> list[np.ndarray] | None:
    for encoder in networks.modules():
        if isinstance(encoder, ObservationEncoder | CustomEncoder):
            part: Any = encoder.parts[index]
            scale = getattr(part, "normalizer", None)
            if scale is not None and scale.count:
                ends = map(to_array, scale.seen_range())
                return [end.reshape(leaf.shape) for end in ends]
            if getattr(part, "brightest", 0):
                return [leaf.low, to_array(part.brightest)]
            break
    return None
