"""Reading masks and named numbers out of the environments' infos."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlbook.core.checks import suggestion
from rlbook.core.mask_names import MASK_NAMES
from rlbook.data.collect.env_checks import detached


def masks_in(info: dict[str, Any], space: spaces.Space, count: int) -> list:
    """Each environment's own mask, from the info of a vector environment."""
    for name in MASK_NAMES:
        if (masks := info.get(name)) is not None:
            if isinstance(space, spaces.Discrete):
                masks = np.array(detached(masks))
            return [_entry(info, name, masks, i) for i in range(count)]
    return [None] * count


def row_of(batch: Any, row: int) -> Any:
    """One environment's share of a batch of nested arrays."""
    if isinstance(batch, dict):
        notes = {f"_{key}" for key in batch}
        return {
            key: _entry(batch, key, part, row)
            for key, part in batch.items()
            if key not in notes
        }
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    return None if batch is None else batch[row]


def _entry(info: dict[str, Any], key: str, batch: Any, row: int) -> Any:
    # Beside each key, Gymnasium notes which environments gave it.
    is_given = f"_{key}" not in info or info[f"_{key}"][row]
    return row_of(batch, row) if is_given else None


def gather(infos: Sequence[dict[str, Any]], name: str) -> np.ndarray:
    """``info[name]`` of single environments, as one array."""
    for info in infos:
        if name not in info:
            raise _missing(name, info)
    return _numbers([detached(info[name]) for info in infos], name)


def gather_batched(
    info: dict[str, Any], name: str, needed: np.ndarray
) -> np.ndarray | None:
    """``info[name]`` of a vector environment; None if no row needs it."""
    if not needed.any():
        return None
    if name not in info or not np.all(info.get(f"_{name}", needed)[needed]):
        raise _missing(name, info)
    return _numbers(detached(info[name]), name)


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError:  # the shapes differ
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"info[{name!r}] must be a number, or an array of a fixed shape"
        )
    return array


def _missing(name: str, info: dict[str, Any]) -> ValueError:
    others = [str(k) for k in info if k != name and not str(k).startswith("_")]
    remedy = f", or {suggestion(name, others)}" if others else ""
    return ValueError(
        f"a step's info has no {name!r}; give it at every step{remedy}"
    )
