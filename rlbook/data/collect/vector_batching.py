"""Stopping Gymnasium's batching from altering each environment's results.

Left alone, Gymnasium gives an info entry the type of the first copy's, so
that 0 and 0.5 become 0 and 0. It also keeps an episode's last observation
without copying it, and fails on a mask of None beside an array.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlbook.core.mask_names import MASK_NAMES
from rlbook.data.collect.env_checks import (
    check_reset,
    check_step,
    detached,
    one_reward,
)
from rlbook.data.collect.mask_sources import MaskReader
from rlbook.data.collect.masks import gymnasium_mask, last_mask
from rlbook.data.collect.observation_checks import conformed
from rlbook.data.collect.wrapper_search import has_workers

_PROBE_EPISODES = 8


class BatchGuard:
    """Prepares each copy's results before Gymnasium merges them.

    Args:
        envs: a vector environment, inside any wrappers.
        info_keys: the entries of the info that must keep their values.
    """

    def __init__(self, envs: VectorEnv, info_keys: Sequence[str]):
        self._base: Any = envs.unwrapped
        self._info_keys = info_keys
        self._dtypes: dict[str, np.dtype] = {}
        self._copies: list[_Copy] = []
        if isinstance(self._base, SyncVectorEnv):
            self._copies = [_Copy(env, self._tidy) for env in self._base.envs]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Guard one reset or step. Afterwards the environment is as it was."""
        base = self._base
        if self._copies:
            own, base.envs = base.envs, self._copies
            try:
                yield
            finally:
                base.envs = own
        elif has_workers(base):  # Gymnasium sets a failed pipe to None
            pipes = base.parent_pipes
            base.parent_pipes = [p and _Pipe(p, self._tidy) for p in pipes]
            try:
                yield
            finally:
                base.parent_pipes = [p and p.pipe for p in base.parent_pipes]
        else:
            yield

    def with_own_type(self, name: str, values: np.ndarray) -> np.ndarray:
        """A merged entry, back in the type that the copies gave it."""
        with np.errstate(invalid="ignore"):
            cast = values.astype(self._dtypes.get(name, values.dtype))
        return cast if (cast == values).all() else values

    def _tidy(self, info: dict[str, Any]) -> dict[str, Any]:
        info = dict(info)
        if "final_info" in info:
            info["final_info"] = self._tidy(info["final_info"])
        for name in MASK_NAMES:
            if (mask := info.pop(name, None)) is not None:
                info[name] = _without_none(mask)
        for name in self._info_keys:
            value = detached(info.get(name))
            if not isinstance(value, int | float | np.generic | np.ndarray):
                continue
            if (array := np.asarray(value)).dtype.kind in "biuf":
                before = self._dtypes.get(name, array.dtype)
                self._dtypes[name] = np.promote_types(before, array.dtype)
                info[name] = array.astype(np.float64)
        return info


class _Copy(gym.Wrapper):
    """One copy of a synchronous vector environment."""

    def __init__(self, env: gym.Env, tidy: Callable[[dict], dict]):
        super().__init__(env)
        self._tidy = tidy

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        check_reset(result := self.env.reset(**keywords))
        self._masks = MaskReader(self.env)
        return self._prepared(*result, terminated=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        check_step(result := self.env.step(action))
        obs, reward, terminated, truncated, info = result
        obs, info = self._prepared(obs, info, terminated)
        if terminated or truncated:  # the reset may overwrite its arrays
            obs = deepcopy(obs)
        return obs, one_reward(reward), terminated, truncated, info

    def _prepared(
        self, obs: Any, info: dict, terminated: bool
    ) -> tuple[Any, dict[str, Any]]:
        if (mask := self._masks.read(obs, info, terminated)) is not None:
            info = info | {"action_mask": deepcopy(mask)}
        return conformed(obs, self.observation_space), self._tidy(info)


class _Pipe:
    """The pipe to one worker of an asynchronous vector environment."""

    def __init__(self, pipe: Any, tidy: Callable[[dict], dict]):
        self.pipe, self._tidy = pipe, tidy
        self._is_move = False

    def send(self, message: tuple[str, Any]) -> None:
        self._is_move = message[0] in ("reset", "step")
        self.pipe.send(message)

    def recv(self) -> tuple[Any, bool]:
        result, succeeded = self.pipe.recv()
        if succeeded and self._is_move:
            result = *map(detached, result[:-1]), self._tidy(result[-1])
        return result, succeeded

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pipe, name)


def check_last_observation_survives(make: Callable[[], gym.Env]) -> None:
    """Refuse an environment whose reset overwrites what its step returned."""
    with closing(make()) as env:
        space = deepcopy(env.action_space)
        space.seed(0)
        obs, info = env.reset(seed=0)
        for length in range(1, _PROBE_EPISODES + 1):
            for _ in range(length):
                row = last_mask(MaskReader(env).read(obs, info), space)
                mask = None if row is None else gymnasium_mask(row, space)
                obs, _, *endings, info = env.step(space.sample(mask))
                if any(endings):
                    break
            last, kept = obs, deepcopy(obs)
            obs, info = env.reset()
            if not data_equivalence(last, kept, exact=True):
                raise ValueError(
                    "the environment's reset overwrites the array that its "
                    "step returned, so an asynchronous vector environment in "
                    "SAME_STEP mode loses each episode's last observation; "
                    "return a copy, or use another autoreset mode"
                )


def check_first_observation_fits(make: Callable[[], gym.Env]) -> None:
    """Refuse values that a worker's shared memory would round or wrap."""
    with closing(make()) as env:
        conformed(env.reset(seed=0)[0], env.observation_space)


def _without_none(mask: Any) -> Any:
    if not isinstance(mask, dict):
        return mask
    return {k: _without_none(v) for k, v in mask.items() if v is not None}
