"""The running statistics of NormalizeObservation and NormalizeReward.

A policy that was trained behind such a wrapper depends on its statistics
as much as on its weights.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv, VectorRewardWrapper
from gymnasium.wrappers import vector
from gymnasium.wrappers.utils import RunningMeanStd

from rlbook.data.collect.wrapper_search import layers, workers_have

# For each attribute, each wrapper that has it, and each copy: its moments.
Statistics = dict[str, list[list[dict[str, Any]]]]

_WRAPPERS = {
    "obs_rms": (
        gym.wrappers.NormalizeObservation,
        vector.NormalizeObservation,
    ),
    "return_rms": (gym.wrappers.NormalizeReward, vector.NormalizeReward),
}


class WrapperStatistics:
    """Reads and replaces the statistics of the wrappers in ``env``."""

    def __init__(self, env: Any):
        self._env = env
        self._found = {name: _find(env, name) for name in _WRAPPERS}
        self.refresh()

    @property
    def scales_rewards(self) -> bool:
        """Whether there is a NormalizeReward."""
        return bool(self._found["return_rms"])

    def refresh(self) -> None:
        """Fetch what workers hold, so that it can be saved if they die."""
        for found in self._found.values():
            for wrappers in found:
                wrappers.refresh()

    def state_dict(self) -> Statistics:
        """The statistics as they stand, as tensors and numbers."""
        return {
            name: [[_saved(rms) for rms in x.get()] for x in found]
            for name, found in self._found.items()
        }

    def load_state_dict(self, trained: Statistics | None) -> None:
        """Continue from an agent's statistics, which are None if unknown."""
        if trained is None:
            if has_seen_nothing(self.state_dict()):
                warnings.warn(
                    "this file holds no statistics for NormalizeObservation, "
                    "so the agent's observations are scaled differently than "
                    "in its training; load it with the instance that it was "
                    "trained in",
                    stacklevel=1,
                )
            return
        self._check_same_wrappers(trained)
        for name, found in self._found.items():
            # Rewards may well be scaled in one run and not in the next.
            for wrappers, copies in zip(found, trained[name], strict=False):
                wrappers.set(_rebuilt(copies, wrappers, RunningMeanStd))

    @contextmanager
    def evaluating(self, trained: Statistics | None) -> Iterator[None]:
        """Use ``trained``, frozen, for observations, and scale no reward.

        With None, observations are left as the environment makes them.
        """
        with ExitStack() as stack:
            if trained is not None:
                self._check_same_wrappers(trained)
                found = self._found["obs_rms"]
                for each, copies in zip(
                    found, trained["obs_rms"], strict=True
                ):
                    stack.callback(each.set, each.get())
                    each.set(_rebuilt(copies, each, _Frozen))
            for each in self._found["return_rms"]:
                stack.callback(each.set, each.get())
                each.set([_no_scaling(small) for small in each.epsilons()])
            if self.scales_rewards:
                _warn_of_later_reward_wrappers(self._env)
            yield

    def _check_same_wrappers(self, trained: Statistics) -> None:
        then, now = len(trained["obs_rms"]), len(self._found["obs_rms"])
        if then != now:
            raise ValueError(
                f"the agent was trained inside {then} NormalizeObservation "
                f"wrappers, but this environment has {now}; wrap it as in "
                "training"
            )


def has_seen_nothing(statistics: Statistics) -> bool:
    """Whether a NormalizeObservation is still just as it was made."""
    return any(
        all(
            x["count"] < 1 and not x["mean"].any() and (x["var"] == 1).all()
            for x in copies
        )
        for copies in statistics["obs_rms"]
    )


class _Frozen(RunningMeanStd):
    def update(self, x: Any) -> None:
        """Leave the moments as they are."""


class _Wrappers:
    """The same wrapper in each copy, or one around them all."""

    def __init__(self, wrappers: Sequence[Any], name: str):
        self._wrappers, self._name = wrappers, name

    def get(self) -> list[Any]:
        return [getattr(wrapper, self._name) for wrapper in self._wrappers]

    def set(self, values: list[Any]) -> None:
        for wrapper, value in zip(self._wrappers, values, strict=True):
            setattr(wrapper, self._name, value)

    def epsilons(self) -> list[float]:
        return [wrapper.epsilon for wrapper in self._wrappers]

    def refresh(self) -> None:
        """Nothing to fetch, since the wrappers are in this process."""


class _WrappersInWorkers(_Wrappers):
    def __init__(self, envs: Any, name: str):
        self._envs, self._name = envs, name

    def get(self) -> list[Any]:
        return self._fetched

    def set(self, values: list[Any]) -> None:
        self._envs.set_attr(self._name, values)
        self._fetched = values

    def epsilons(self) -> list[float]:
        return list(self._envs.get_attr("epsilon"))

    def refresh(self) -> None:
        self._fetched = list(self._envs.get_attr(self._name))


def _find(env: Any, name: str) -> list[_Wrappers]:
    def own(one: Any) -> list[Any]:
        return [x for x in layers(one) if isinstance(x, _WRAPPERS[name])]

    found = [_Wrappers([wrapper], name) for wrapper in own(env)]
    if isinstance(base := env.unwrapped, SyncVectorEnv):
        each_copy = [own(copy) for copy in base.envs]
        for depth in range(max(map(len, each_copy))):
            alike = [x[depth] for x in each_copy if len(x) > depth]
            found.append(_Wrappers(alike, name))
    elif workers_have(env, name):
        found.append(_WrappersInWorkers(base, name))
    return found


def _saved(rms: Any) -> dict[str, Any]:
    mean, var = (torch.tensor(np.asarray(x)) for x in (rms.mean, rms.var))
    return {"mean": mean, "var": var, "count": float(rms.count)}


def _rebuilt(
    copies: list[dict[str, Any]], wrappers: _Wrappers, kind: type
) -> list[Any]:
    """Each copy's own moments, or the pooled ones if the numbers differ."""
    count = len(wrappers.get())
    if len(copies) == count:
        return [_pooled([copy], kind) for copy in copies]
    return [_pooled(copies, kind) for _ in range(count)]


def _pooled(copies: list[dict[str, Any]], kind: type) -> Any:
    first, *others = (
        (x["mean"].numpy().copy(), x["var"].numpy().copy(), x["count"])
        for x in copies
    )
    rms = kind()
    rms.mean, rms.var, rms.count = first
    for moments in others:
        rms.update_from_moments(*moments)
    return rms


def _no_scaling(epsilon: float) -> _Frozen:
    """NormalizeReward divides by the root of ``var + epsilon``."""
    rms = _Frozen()
    rms.var = np.array(1 - epsilon)
    return rms


def _warn_of_later_reward_wrappers(env: Any) -> None:
    chain = list(layers(env))
    if isinstance(chain[-1], SyncVectorEnv):
        chain += layers(chain[-1].envs[0])
    later = None
    for layer in chain:
        if isinstance(layer, gym.RewardWrapper | VectorRewardWrapper):
            later = type(layer).__name__
        elif later and isinstance(layer, _WRAPPERS["return_rms"]):
            warnings.warn(
                f"evaluation switches NormalizeReward off, so the {later} "
                "around it now changes the unscaled rewards; for the task's "
                "own returns, pass an env= without these two wrappers",
                stacklevel=1,
            )
