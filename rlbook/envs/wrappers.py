"""Wrappers that change what an agent sees, or split its reward into terms."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = slice(0, None, 2)  # each is followed by its velocity


class PreviousActionReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds the last action and its reward to each observation.

    The observation becomes a dict. ``observation`` is the original one,
    ``action`` the last action as a flat vector (one-hot if it is Discrete),
    and ``reward`` its reward. At an episode's start those two are zero, and
    ``first`` is 1.
    """

    def __init__(self, env: gym.Env):
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"env must be one environment, not {type(env).__name__}; "
                "wrap each copy, as in lambda: PreviousActionReward("
                "gymnasium.make(...))"
            )
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        flat: Any = spaces.flatten_space(env.action_space)
        self._no_action = np.zeros(flat.shape, dtype=flat.dtype)
        # One-hot actions are better left out of a normaliser.
        action_space = (
            spaces.MultiBinary(flat.shape[0])
            if isinstance(env.action_space, spaces.Discrete)
            else spaces.Box(
                np.minimum(flat.low, 0),
                np.maximum(flat.high, 0),
                dtype=flat.dtype,
            )
        )
        self._action_type = action_space.dtype
        self.observation_space = spaces.Dict(
            observation=env.observation_space,
            action=action_space,
            reward=spaces.Box(-np.inf, np.inf, (1,)),
            first=spaces.MultiBinary(1),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start an episode, with no action behind it."""
        obs, info = self.env.reset(seed=seed, options=options)
        return self.extended(obs, self._no_action, 0.0, first=True), info

    def step(
        self, action: Any
    ) -> tuple[dict[str, Any], SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment, and report the action and its reward."""
        flat = spaces.flatten(self.env.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        extended = self.extended(obs, flat, reward, first=False)
        return extended, reward, terminated, truncated, info

    def extended(
        self, obs: Any, action: Any, reward: Any, first: bool
    ) -> dict[str, Any]:
        return {
            "observation": obs,
            "action": action.astype(self._action_type),
            "reward": np.array(reward, dtype=np.float32).reshape(1),
            "first": np.array([first], dtype=np.int8),
        }


class RewardTerms(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns a reward that is an array into its weighted sum.

    Each weighted entry also goes into ``info`` under its name, where
    :class:`rlbook.agents.VectorPPO` finds it.

    Args:
        env: an environment whose reward has an entry for each name.
        names: what to call the entries.
        weights: what to multiply them by; by default 1.
    """

    def __init__(
        self,
        env: gym.Env,
        names: Sequence[str],
        weights: Sequence[float] | None = None,
    ):
        gym.utils.RecordConstructorArgs.__init__(
            self, names=names, weights=weights
        )
        super().__init__(env)
        self._names = tuple(names)
        self._weights = np.array(
            np.ones(len(names)) if weights is None else weights, dtype=float
        )
        differ = not isinstance(names, str) and len(set(names)) == len(names)
        if not differ or self._weights.shape != (len(names),):
            raise ValueError("give different names, and a weight for each")

    def step(
        self, action: Any
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Step the environment, and add up its rewards."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        rewards = np.asarray(reward, dtype=float)
        if rewards.shape != self._weights.shape:
            raise ValueError(
                f"the reward must have an entry for each of {self._names}, "
                f"but has shape {list(rewards.shape)}"
            )
        terms = (self._weights * rewards).tolist()
        info = info | dict(zip(self._names, terms, strict=True))
        return obs, sum(terms), terminated, truncated, info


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
