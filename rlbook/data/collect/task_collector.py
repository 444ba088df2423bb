"""Whole episodes of several tasks at once."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv

from rlbook.core.seeds import derive_seed
from rlbook.core.spaces import tree_map
from rlbook.core.task_families import check_family, sample_tasks, set_task
from rlbook.data.batches import Rollout
from rlbook.data.collect.collector import Collector, Policy
from rlbook.data.collect.global_streams import GlobalStreams
from rlbook.data.collect.sources import (
    EnvSource,
    Recipe,
    open_env,
    open_vector_env,
)
from rlbook.data.collect.stepper import Step
from rlbook.data.collect.wrapper_search import has_time_limit


def family_recipe(source: EnvSource) -> Recipe:
    """How to make copies of a task family, which may be one instance."""
    env = open_env(source)
    try:
        check_family(env)
    finally:
        if env is not source:
            env.close()
    if env is not source:
        return source  # type: ignore[return-value]
    if isinstance(env.unwrapped, gym.utils.EzPickle):
        raise TypeError(
            "each task needs copies of the environment, and a copy of this "
            "one would lose any changes; pass a function that makes it"
        )
    try:
        return partial(copy.deepcopy, copy.deepcopy(env))
    except (TypeError, copy.Error) as error:
        raise TypeError(
            f"each task needs copies of the environment, and this one cannot "
            f"be copied ({error}); pass a function that makes it"
        ) from error


class _FirstEpisodes(Collector):
    """Stops as soon as every environment has ended an episode."""

    def _missing(self, records: list[tuple[Any, ...]], steps: int) -> int:
        if not records:
            self._ended = np.zeros(self.envs.num_envs, bool)
        else:
            step = Step(*records[-1][-len(Step._fields) :])
            self._ended |= step.terminated | step.truncated
        return int(len(records) < steps and not self._ended.all())


class TaskPlayer:
    """Plays N episodes of each of K tasks, side by side.

    Args:
        recipe: makes an environment of the family.
        envs: N such environments. More are made as tasks need them.
        device: where the policy's inputs and the rollout are put.
        to_env: turns a batch of the policy's actions into the environment's.
    """

    def __init__(
        self, recipe: Recipe, envs: Any, device: torch.device, to_env: Any
    ):
        self._recipe, self._episodes = recipe, envs.num_envs
        self._device, self._to_env = device, to_env
        self._members: list[gym.Env] = list(envs.envs)
        self._collectors: dict[int, Collector] = {}

    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        """Tasks of the family, which ``seed`` decides."""
        with GlobalStreams(seed).in_use():
            return sample_tasks(self._members[0], count, seed)

    @property
    def has_time_limit(self) -> bool:
        """Whether the family's own time limit is sure to end an episode."""
        return has_time_limit(self._members[0]).item()

    def play(
        self, tasks: Sequence[Any], policy: Policy, seed: int, max_steps: int
    ) -> Rollout:
        """A rollout ``[T, K, N, ...]``; its extra ``alive`` marks no padding.

        The policy gets and gives ``[K, N, ...]``. Each column is one episode
        from its start, cut after ``max_steps``, and then padding.
        """
        shape = len(tasks), self._episodes
        collector = self._collector_for(len(tasks) * self._episodes)
        members = self._members[: collector.envs.num_envs]
        with GlobalStreams(derive_seed(seed, "set_task")).in_use():
            for index, env in enumerate(members):
                set_task(env, tasks[index // self._episodes])

        def by_task(obs: Any, mask: Any) -> Any:
            obs = tree_map(lambda leaf: leaf.unflatten(0, shape), obs)
            mask = None if mask is None else mask.unflatten(0, shape)
            actions: Any = policy(obs, mask)
            return actions.flatten(0, 1)

        collector.restart(seed)
        rollout = collector.collect(by_task, max_steps)
        ended = rollout.ended.long()
        rollout = rollout.with_extras(alive=ended.cumsum(0) == ended)
        return rollout.map(lambda x: x.unflatten(1, shape))

    def close(self) -> None:
        """Close the environments that were made here."""
        for env in self._members[self._episodes :]:
            env.close()

    def _collector_for(self, count: int) -> Collector:
        if (missing := count - len(self._members)) > 0:
            more: Any = open_vector_env(self._recipe, missing)
            self._members += more.envs
        if count not in self._collectors:
            members = self._members[:count]
            makers: list[Any] = [partial(open_env, env) for env in members]
            self._collectors[count] = _FirstEpisodes(
                SyncVectorEnv(makers),
                0,
                self._device,
                self._to_env,
                seed_globals=True,
                float64=True,
            )
        return self._collectors[count]
