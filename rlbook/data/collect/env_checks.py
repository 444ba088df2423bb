"""Clear errors for an environment that breaks its interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlbook.core.spaces import to_tensors
from rlbook.core.tensor_env import TensorEnv

ARRAY_REWARD = (
    "a reward must be one number, not an array; for a vector of rewards, "
    "wrap the environment in rlbook.envs.RewardTerms"
)


def detached(value: Any) -> Any:
    """A tensor as an array, without its gradient. Other values stay."""
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def one_reward(reward: Any) -> float:
    """A reward as a float, from a number, or an array or tensor of one."""
    if type(reward) is float:
        return reward
    if (paid := np.asarray(detached(reward), dtype=float)).size != 1:
        raise ValueError(ARRAY_REWARD)
    return paid.item()


def check_reset(result: Any) -> None:
    """Raise unless ``result`` is what ``reset`` should return."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[1], dict)):
        raise TypeError(
            "the environment's reset must return (observation, info), where "
            "info is a dict such as {}"
        )


def check_step(result: Any) -> None:
    """Raise unless ``result`` is what ``step`` should return."""
    has_five = isinstance(result, tuple | list) and len(result) == 5
    if not (has_five and isinstance(result[4], dict)):
        raise TypeError(
            "the environment's step must return (observation, reward, "
            "terminated, truncated, info), where info is a dict such as {}"
        )
    if np.ndim(result[2]) or np.ndim(result[3]):
        raise TypeError(
            "terminated and truncated must each be True or False, not an "
            "array; wrap them in bool()"
        )


def check_tensor_env(envs: TensorEnv, device: torch.device) -> None:
    """Raise an error that names the function at fault, if one is."""
    # Not num_envs, since a rollout's first states are made all at once.
    rows, rng = envs.num_envs + 1, np.random.default_rng(0)
    noise = to_tensors(rng.random((rows, envs.noise_size)), device)
    (states,) = _results(envs.first_states, noise)
    if states.dim() != 2 or len(states) != rows:
        raise ValueError(
            "first_states must give [N, S], with a row for each row of its "
            f"noise; for {rows} it gave {list(states.shape)}"
        )
    (obs,) = _results(envs.observe, states)
    shape = envs.single_observation_space.shape or ()
    _check_shape("observe", "observations", obs, (rows, *shape))
    actions = to_tensors(_actions(envs.single_action_space, rows, rng), device)
    reached, reward, terminated = _results(envs.advance, states, actions, n=3)
    _check_shape("advance", "states", reached, tuple(states.shape))
    _check_shape("advance", "rewards", reward, (rows,))
    _check_shape("advance", "terminated", terminated, (rows,))
    if terminated.dtype is not torch.bool:
        raise TypeError(
            "advance must give (states, rewards, terminated), and terminated "
            f"must be bool, not {terminated.dtype}"
        )


def _results(
    function: Callable[..., Any], *inputs: Tensor, n: int = 1
) -> list[Tensor]:
    name, before = function.__name__, [x.clone() for x in inputs]
    first = function(*inputs)
    if not all(map(_is_same, inputs, before)):
        raise ValueError(
            f"{name} changed one of its arguments, which the rollout holds "
            "too; write x = x + y, and not x += y"
        )
    first, second = (
        x if isinstance(x, tuple) else (x,) for x in (first, function(*inputs))
    )
    if len(first) != n or not all(map(torch.is_tensor, first)):
        kinds = ", ".join(type(x).__name__ for x in first)
        raise TypeError(f"{name} must return {n} tensor(s), not {kinds}")
    for a, b in zip(first, second, strict=True):
        if not _is_same(a, b):
            raise ValueError(
                f"{name} gave two results for the same arguments, so no seed "
                "would repeat a run; draw no random numbers, and keep none in "
                "self"
            )
    return list(first)


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a != a)).all())


def _check_shape(
    name: str, what: str, found: Tensor, shape: tuple[int, ...]
) -> None:
    if found.shape != shape:
        raise ValueError(
            f"{name} must give {what} of shape {list(shape)} for {shape[0]} "
            f"rows, not {list(found.shape)}"
        )


def _actions(space: Any, rows: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, spaces.Discrete):
        return rng.integers(space.n, size=rows) + int(space.start)
    return rng.uniform(space.low, space.high, (rows, *space.shape))
