"""Any agent's steps in an environment, and its actions for given steps."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlbook.core.checks import to_array, whole_number
from rlbook.core.seeds import derive_seed
from rlbook.core.spaces import Tree, tree_map
from rlbook.data.collect.collector import Collector
from rlbook.data.collect.env_checks import detached
from rlbook.data.collect.masks import gymnasium_mask
from rlbook.data.collect.sources import (
    AnyEnv,
    EnvSource,
    as_recipe,
    open_env,
    open_vector_env,
    recipe_for,
)

_FIELDS = "obs", "action", "reward", "next_obs", "terminated", "truncated"


def record(
    agent: Any,
    steps: float,
    env: EnvSource | None,
    seed: int,
    deterministic: bool,
) -> tuple[Any, Any, dict[str, Any]]:
    """The two spaces, and the keywords for an ``Experience``."""
    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed)
    with _opened(agent, env) as (opened, source):
        envs = open_vector_env(opened, 1)
        player = _Player(agent, envs.single_action_space, deterministic)
        player.seed(derive_seed(seed, "recorded actions"))

        def policy(obs: Tree, mask: Tensor | None, memory: Tensor) -> Any:
            # The collector sets this memory to 0 when an episode starts.
            inputs = tree_map(to_array, obs), mask, to_array(memory)[:, 0] == 0
            extras = {"next_memory": torch.ones_like(memory)}
            return player.actions(*inputs), extras

        collector = Collector(
            envs,
            derive_seed(seed, "recording"),
            memory_size=1,
            seed_globals=True,
            float64=True,
        )
        rollout = collector.collect(policy, -(-steps // envs.num_envs))
    rollout = rollout.map(lambda x: to_array(x.transpose(0, 1).flatten(0, 1)))
    names = {*_FIELDS, "mask", "next_mask"} & rollout.parts().keys()
    fields = {k: x for k, x in rollout.parts().items() if k in names}
    fields = tree_map(itemgetter(slice(steps)), fields)
    each = len(rollout.reward) // envs.num_envs
    last = [*range(each - 1, steps, each), steps - 1]
    fields["truncated"][last] |= ~fields["terminated"][last]
    both = envs.single_observation_space, envs.single_action_space
    return *both, fields | {"env": source}


def label(
    expert: Any, obs: Tree, masks: Any, starts: np.ndarray, space: Any
) -> np.ndarray:
    """The expert's action for each row. It sees each episode in order."""
    player, actions = _Player(expert, space, True), []
    for row in range(len(starts)):
        take = itemgetter(slice(row, row + 1))
        mask = None if masks is None else take(masks)
        actions.append(player.actions(tree_map(take, obs), mask, take(starts)))
    return np.concatenate(actions)


@contextmanager
def _opened(agent: Any, env: EnvSource | None) -> Iterator[tuple[Any, Any]]:
    """An environment to play in, and how to get one like it later."""
    if hasattr(agent, "_borrowed_env"):  # it is one of rlbook's
        with agent._borrowed_env(env) as opened:
            yield opened, agent._recipe if env is None else _source(env)
        return
    if env is None:
        raise ValueError("this agent has no task of its own; pass env=")
    opened = open_env(env)
    try:
        yield opened, _source(env)
    finally:
        if not isinstance(env, AnyEnv):
            opened.close()


def _source(env: EnvSource) -> EnvSource:
    return recipe_for(as_recipe(env)) or env


class _Player:
    """Acts on batches, for each kind of agent that can be recorded."""

    def __init__(self, agent: Any, space: Any, deterministic: bool):
        self._act = getattr(agent, "act", agent)
        if not callable(self._act):
            raise TypeError(
                "an agent must have an act method, or be a function from an "
                f"observation to an action, but this is {agent!r}"
            )
        if isinstance(space, spaces.Dict | spaces.Tuple):
            raise ValueError(f"recorded actions must be arrays, not {space}")
        self._agent, self._space = agent, space
        self._is_ours = hasattr(agent, "_borrowed_env")
        self._parameters = inspect.signature(self._act).parameters
        self._keywords = {"deterministic": deterministic}
        if "deterministic" not in self._parameters:
            self._keywords = {}

    def seed(self, seed: int) -> None:
        if self._is_ours:
            self._agent.reset(seed)

    def actions(self, obs: Tree, masks: Any, starts: np.ndarray) -> np.ndarray:
        legal: list[Any] = [None] * len(starts)
        if masks is not None:
            legal = [gymnasium_mask(x, self._space) for x in to_array(masks)]
        if self._is_ours:
            return self._agent.act_batch(
                obs, mask=legal, episode_starts=starts, **self._keywords
            )
        if hasattr(self._agent, "reset"):
            if len(starts) > 1:
                raise ValueError(
                    "an agent with a reset method remembers one episode, so "
                    "record it in one environment"
                )
            if starts[0]:
                self._agent.reset()
        return np.array([self._one(obs, *row) for row in enumerate(legal)])

    def _one(self, obs: Tree, row: int, mask: Any) -> np.ndarray:
        keywords: dict[str, Any] = dict(self._keywords)
        if mask is not None and "mask" in self._parameters:
            keywords["mask"] = mask
        one = tree_map(lambda x: x[row].copy(), obs)
        action = np.asarray(detached(self._act(one, **keywords)))
        if action.size != np.prod(self._space.shape):
            raise ValueError(f"{action!r} is not an action of {self._space}")
        is_float = self._space.dtype.kind == "f"
        action = action.astype(self._space.dtype) if is_float else action
        return action.reshape(self._space.shape)
