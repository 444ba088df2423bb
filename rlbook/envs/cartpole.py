"""CartPole without velocities, so that it is partially observable."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = slice(0, None, 2)  # each is followed by its velocity


class CartPoleNoVelocity(CartPoleEnv):
    """Gymnasium's CartPole, showing only the cart's position and the angle.

    It takes the same arguments.
    """

    def __init__(self, **keywords: Any):
        super().__init__(**keywords)
        space: Any = self.observation_space
        self.observation_space = gym.spaces.Box(
            space.low[_POSITIONS], space.high[_POSITIONS]
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Stand the pole nearly upright."""
        obs, info = super().reset(seed=seed, options=options)
        return obs[_POSITIONS].copy(), info

    def step(
        self, action: int | np.ndarray
    ) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Push the cart left or right."""
        obs, reward, terminated, truncated, info = super().step(action)
        return obs[_POSITIONS].copy(), reward, terminated, truncated, info
