"""Standardising observations, without disturbing a trained network."""

import math

import torch
from torch import Tensor

from rlbook.core.host_numbers import on_host
from rlbook.networks.encoders.origin import (
    WIDE_TYPES,
    choose_origin,
    from_origin,
)
from rlbook.networks.lookup import quick_lookup
from rlbook.networks.normalizer import RangeOfValues, RunningNormalizer

FEATURE_LIMIT = 10.0
# An entry with this share of equal values is scaled by its rare ones, so that
# the furthest becomes _RARE_FEATURE. A network tells them apart soonest there.
_MOSTLY_EQUAL, _RARE_FEATURE = 0.9, 1.5
_TINY = 1e-18


@quick_lookup("center", "gain", "origin", "range", "was_set", "equal_share")
class ObservationScale(RunningNormalizer):
    """Turns each entry x into ``gain * (x - center)``, clipped to ±``limit``.

    It starts as the identity. ``update`` moves ``center`` towards the mean,
    and ``gain`` towards one over the standard deviation. An entry that has
    never varied gets a gain of 0, since nothing can be learned from it. An
    entry that is nearly always the same has a tiny standard deviation, which
    would make its rare values huge. It is scaled by the size of those values.

    Values of 64 bits have ``origin`` subtracted before they are rounded to
    float32, and all the statistics are measured from there.
    """

    limit = FEATURE_LIMIT
    center: Tensor
    gain: Tensor
    origin: Tensor
    was_set: Tensor  # by an update with no limit on its speed
    equal_share: Tensor  # how often a value equals the one before it

    def __init__(self, shape: tuple[int, ...]):
        super().__init__(shape, "observation")
        self.range = RangeOfValues(shape, growth=1.2)
        self.register_buffer("center", torch.zeros(shape))
        self.register_buffer("gain", torch.ones(shape))
        self.register_buffer("origin", torch.zeros(2, *shape))
        self.register_buffer("was_set", torch.tensor(False))
        self.register_buffer("equal_share", torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        """The features of ``x``, as float32."""
        features = from_origin(x, self.origin).sub_(self.center)
        features.mul_(self.gain)
        return features.clamp(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, batch: Tensor, speed: float = math.inf) -> None:
        """Add a batch to the statistics, and move towards them.

        A usual value's feature changes by about ``speed`` at most, or by that
        fraction of its size if it is larger than 1.
        """
        batch = self._as_rows(batch)
        if speed == math.inf and batch.dtype in WIDE_TYPES:
            # The statistics are measured from it, so it is chosen only once.
            origin = choose_origin(batch)
            self.origin.copy_(origin.where(self.count == 0, self.origin))
        values = from_origin(batch, self.origin)
        rows = self.range.clip_outliers(values)
        super().update(rows)
        self.range.include(values, rows)

        mean, center, gain = self.mean, self.center, self.gain
        low, high = self.range.low, self.range.high
        furthest = torch.maximum(high - mean, mean - low)
        divisor = self._divisor(rows, furthest.clamp(min=_TINY))
        # A constant may still differ in its last digits. A step of 1 counts
        # at any size.
        rounding = 5e-7 * mean.abs() + 1e-15 * self.origin[0].abs()
        goal = (1 / divisor).where(
            high - low > rounding.clamp(_TINY, 0.5), 0.0
        )
        if speed == math.inf:
            center.copy_(mean)
            gain.copy_(goal)
            self.was_set.fill_(True)
        else:
            gap = mean - center
            distance = gap.abs()
            limit = speed * divisor.maximum(distance)
            center += gap.clamp(-limit, limit)
            rise = on_host(min, speed, 0.5) / (distance + divisor)
            # Values that are clipped cannot be told apart, so make room for
            # them sooner, unless the network was trained on them as they are.
            is_tight = self.was_set & (gain * furthest > self.limit)
            fall = gain * (speed * (1 + 9 * is_tight)).clamp(max=0.5)
            gain += (goal - gain).clamp(-fall, rise)

    def seen_range(self) -> tuple[Tensor, Tensor]:
        """The lowest and highest value so far of each entry."""
        origin = self.origin.sum(0)
        return origin + self.range.extremes[0], origin + self.range.extremes[1]

    def _divisor(self, rows: Tensor, furthest: Tensor) -> Tensor:
        """Update ``equal_share``, and return what each entry is divided by."""
        equal = (rows == rows.roll(1, 0)).float().mean(0)
        weight = len(rows) / self.count.clamp(min=len(rows))
        share = self.equal_share
        share += weight * (equal - share)
        # Either way, no value that training has seen twice is clipped.
        usual = self.variance.sqrt().maximum(furthest / self.limit)
        rare = furthest / _RARE_FEATURE
        return rare.where(share > _MOSTLY_EQUAL, usual)
