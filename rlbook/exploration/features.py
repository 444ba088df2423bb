"""Observations as vectors, on a scale that never changes."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlbook.core.spaces import Tree, follow, leaf_spaces
from rlbook.networks import ObservationEncoder
from rlbook.networks.encoders.origin import (
    WIDE_TYPES,
    choose_origin,
    from_origin,
)


class FixedFeatures(nn.Module):
    """Flattens observations, and scales each entry when it first varies.

    A running scale would make old states look new. It would also hide an entry
    that has not varied yet, which is exactly what a bonus must notice.

    Attributes:
        is_float: for each feature, whether it comes from a Box of floats.
    """

    origin: Tensor
    center: Tensor
    unit: Tensor
    is_float: Tensor
    is_scaled: Tensor
    is_centered: Tensor

    def __init__(self, space: spaces.Space):
        super().__init__()
        self._leaves = leaf_spaces(space)
        self.parts = nn.ModuleList(
            ObservationEncoder(leaf, normalize=False)
            for _, leaf in self._leaves
        )
        kinds = torch.tensor([x.dtype.kind == "f" for _, x in self._leaves])
        self._sizes = [part.size for part in self.parts]
        sizes = torch.tensor(self._sizes)
        self.size = int(sizes.sum())
        self.register_buffer("is_float", kinds.repeat_interleave(sizes))
        self.register_buffer("is_scaled", torch.zeros(self.size).bool())
        self.register_buffer("is_centered", torch.tensor(False))
        self.register_buffer("origin", torch.zeros(2, self.size))
        self.register_buffer("center", torch.zeros(self.size))
        self.register_buffer("unit", torch.ones(self.size))

    def forward(self, obs: Tree) -> Tensor:
        """Features ``[..., size]``."""
        return (self._unscaled(obs) - self.center) / self.unit

    def fit(self, obs: Tree) -> None:
        """Scale the entries that vary for the first time. Flags keep theirs.

        Such an entry was always at its centre, so no old state's features
        change.
        """
        self._choose_origins(obs)
        rows = self._unscaled(obs).flatten(0, -2)
        is_flag = ((rows == 0) | (rows == 1)).all(0)
        is_plain = ~self.is_float & (rows.abs().amax(0) <= 1)
        is_constant = (rows == rows[0]).all(0)
        center = rows.mean(0).where(~is_flag, 0)
        center = rows[0].where(is_constant, center).where(~is_plain, 0)
        self.center.copy_(self.center.where(self.is_centered, center))
        self.is_centered.fill_(True)
        spread = (rows - self.center).square().mean(0).sqrt()
        # A constant may still differ in its last digits, even in those of a
        # float32 from which it was made. Far from 0, a small step counts.
        size = self.origin[0].abs()
        rounding = (1e-6 * size).clamp(max=1e-3) + 1e-14 * size
        rounding += 1e-6 * self.center.abs()
        varies = spread > rounding.where(self.is_float, 0)
        is_new = varies & ~(self.is_scaled | is_flag | is_plain)
        self.unit.copy_(spread.where(is_new, self.unit))
        self.is_scaled |= varies

    def _unscaled(self, obs: Tree) -> Tensor:
        origins = self.origin.split(self._sizes, 1)
        parts = zip(self._flat_parts(obs), origins, strict=True)
        return torch.cat([from_origin(*pair) for pair in parts], -1)

    def _choose_origins(self, obs: Tree) -> None:
        """At the first fit only. Flags stay as 0 and 1."""
        origins = []
        for x in self._flat_parts(obs):
            rows = x.flatten(0, -2)
            is_flag = ((rows == 0) | (rows == 1)).all(0)
            origins.append(choose_origin(rows).where(~is_flag, 0))
        origin = torch.cat(origins, 1)
        self.origin.copy_(self.origin.where(self.is_centered, origin))

    def _flat_parts(self, obs: Tree) -> list[Tensor]:
        """Each part as ``[..., n]``. Those of 64 bits keep their type."""
        flat = []
        for part, (route, leaf) in zip(self.parts, self._leaves, strict=True):
            x = follow(obs, route)
            if isinstance(leaf, spaces.Box) and x.dtype in WIDE_TYPES:
                leading = x.shape[: x.dim() - len(leaf.shape)]
                flat.append(x.reshape(*leading, -1))
            else:
                flat.append(part(x))
        return flat
