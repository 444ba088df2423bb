"""Telling the user when the returns give an agent nothing to learn from."""

import warnings

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from rlbook.core.spaces import action_leaves
from rlbook.data import Tally

_STEPS, _EPISODES = 5000, 50  # the least of each to judge by
_WIDE_BOUNDS = 20.0


class FlatReturnsCheck:
    """Looks once, at the first 5,000 steps or 50 episodes if that is more."""

    def __init__(self, envs: VectorEnv, action_unit: float):
        self._has_wide_bounds = not action_unit and any(
            _is_wide(leaf) for leaf in action_leaves(envs.single_action_space)
        )
        is_expected = envs.metadata.get("equal_returns")
        self._returns: list[float] | None = None if is_expected else []
        self._steps = 0

    def switch_off(self) -> None:
        """For an agent that does not learn from these returns alone."""
        self._returns = None

    def add(self, tally: Tally, steps: int) -> None:
        """Take the episodes of an iteration that ended after ``steps``."""
        # A loaded agent may have learned to earn the best return every time.
        if steps != self._steps + tally.steps:
            self._returns = None
        if self._returns is None:
            return
        self._returns += tally.returns
        self._steps = steps
        if steps >= _STEPS and len(self._returns) >= _EPISODES:
            seen, self._returns = np.array(self._returns), None
            if message := self._finding(seen):
                warnings.warn(message, stacklevel=1)

    def _finding(self, returns: np.ndarray) -> str | None:
        usual = np.median(returns)
        share = np.mean(np.abs(returns - usual) <= 1e-6 * np.ptp(returns))
        found = (
            f"{share:.0%} of the {len(returns):,} episodes so far had a "
            f"return of {round(usual, 6):g}, since the rewards"
        )
        if self._has_wide_bounds and share > 0.7:
            return (
                f"{found} hardly vary. The policy explores all of the wide "
                "bounds of its actions. If useful actions are much smaller, "
                "set action_unit to their size"
            )
        if share == 1:
            return (
                f"{found} never vary, so there is nothing to learn from yet. "
                "Random actions may not reach the reward (see bonus and "
                "hindsight), the reward may not depend on the action, or a "
                "Box action may be of the wrong size (see action_unit)"
            )
        return None


def _is_wide(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    widths = space.high / 2 - space.low / 2
    return bool(((widths >= _WIDE_BOUNDS) & (widths < 1e18)).any())
