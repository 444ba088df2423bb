"""Summaries of a few noisy runs (Agarwal et al., 2021)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbook.core.checks import real_number

# With fewer runs, a bootstrap interval is much narrower than it claims.
MIN_RUNS_FOR_INTERVAL = 5
_RESAMPLES = 2000


def interquartile_mean(scores: ArrayLike, axis: int = 0) -> Any:
    """The mean of the middle half of the runs, which lie along ``axis``.

    A quarter of the runs, rounded down, is dropped from each end.
    """
    from scipy import stats  # slow to import, and training does not need it

    scores = np.asarray(scores, dtype=np.float64)
    if scores.ndim == 0 or scores.shape[axis] == 0:
        raise ValueError("scores must hold at least one run")
    return stats.trim_mean(scores, 0.25, axis=axis)


def bootstrap_interval(
    scores: ArrayLike, confidence: float = 0.95, seed: int = 0
) -> tuple[Any, Any]:
    """A percentile bootstrap interval for the interquartile mean.

    The runs lie along the first axis, and there must be at least five.
    """
    scores = np.asarray(scores, dtype=np.float64)
    tail = (1 - real_number("confidence", confidence, 0, 1)) / 2
    runs = len(np.atleast_1d(scores))
    check_enough_runs(runs)
    draws = np.random.default_rng(seed).integers(runs, size=(_RESAMPLES, runs))
    means = interquartile_mean(scores[draws], axis=1)
    low, high = np.quantile(means, [tail, 1 - tail], axis=0)
    return low, high


def check_enough_runs(runs: int) -> None:
    """Refuse an interval that would mislead."""
    if runs < MIN_RUNS_FOR_INTERVAL:
        raise ValueError(
            f"an interval needs at least {MIN_RUNS_FOR_INTERVAL} runs, not "
            f"{runs}; show the runs themselves"
        )
