"""Plain words for an environment that breaks Gymnasium's interface."""

from typing import Any

import numpy as np
from torch import Tensor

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
