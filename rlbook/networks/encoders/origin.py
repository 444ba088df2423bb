"""Measuring large numbers from a typical one, before rounding to float32.

An origin is ``[2, *shape]``: the sum of two float32 numbers, because some
devices have no float64.
"""

import torch
from torch import Tensor

# The types that float32 cannot hold exactly.
WIDE_TYPES = frozenset(
    {torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64}
)


def choose_origin(rows: Tensor) -> Tensor:
    """The median of rows ``[B, *shape]``, or zeros if float32 holds them."""
    if rows.dtype not in WIDE_TYPES:
        return torch.zeros(2, *rows.shape[1:], device=rows.device)
    values = rows if rows.is_floating_point() else rows.long()
    typical = values.sort(0).values[len(values) // 2]
    first = typical.float()
    second = (typical - first.to(typical.dtype)).float()
    return torch.stack([first, second]).nan_to_num(0, 0, 0)


def from_origin(x: Tensor, origin: Tensor) -> Tensor:
    """``x`` minus the origin, as float32."""
    if x.dtype is torch.float32:
        return x - origin[0]
    if x.dtype in WIDE_TYPES and not x.is_floating_point():
        x = x.long()
    elif x.dtype is not torch.float64:
        x = x.float()
    first, second = origin.to(x.dtype)
    return (x - first - second).float()
