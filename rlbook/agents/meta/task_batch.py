"""Episodes of several tasks, made ready for a policy gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rlbook.core.spaces import Tree, tree_map
from rlbook.data import Rollout
from rlbook.networks.distributions import Distribution

_MOST_FEATURES, _STEPS_PER_FEATURE = 100, 20


@dataclass(frozen=True)
class TaskBatch:
    """N episodes of each of K tasks, whose steps and padding are ``[K, B]``.

    Attributes:
        features: what the policy was given, ``[K, B, F]``.
        mask: the legal actions, or None.
        action: what the policy returned.
        log_prob: its log-probability then.
        advantage: standardised for each task, and 0 in the padding.
        alive: false in the padding.
        obs: the observations of all the tasks, without padding.
        returns: the undiscounted return of each episode, ``[K, N]``.
        lengths: the steps of each episode, ``[K, N]``.
    """

    features: Tensor
    mask: Tensor | None
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    alive: Tensor
    obs: Tree
    returns: Tensor
    lengths: Tensor

    @classmethod
    def of(
        cls,
        rollout: Rollout,
        features: Tensor,
        policy: Callable[[Tensor, Tensor | None], Distribution],
        advantages: Tensor,
        returns: Tensor,
    ) -> Self:
        """From a rollout ``[T, K, N]`` with ``alive``, and its policy."""
        alive = rollout.extras["alive"]
        features, action = _by_task(features), _by_task(rollout.action)
        mask = None if rollout.mask is None else _by_task(rollout.mask)
        return cls(
            features=features,
            mask=mask,
            action=action,
            log_prob=policy(features, mask).log_prob(action),
            advantage=_standardized(
                *map(_by_task, (advantages, returns, alive))
            ),
            alive=_by_task(alive),
            obs=tree_map(lambda leaf: leaf[alive], rollout.obs),
            returns=episode_returns(rollout),
            lengths=alive.sum(0),
        )

    def mean(self, values: Tensor) -> Tensor:
        """Each task's mean ``[K]`` of ``[K, B]``, without the padding."""
        return _mean(values, self.alive)


def episode_returns(rollout: Rollout) -> Tensor:
    """The undiscounted returns ``[K, N]`` of a rollout with ``alive``."""
    return rollout.reward.where(rollout.extras["alive"], 0.0).sum(0)


def baseline_features(features: Tensor, alive: Tensor) -> Tensor:
    """The features, or zeros where a baseline would overfit or be slow."""
    if features.shape[-1] > _MOST_FEATURES:
        return torch.zeros_like(features[..., :1])
    enough = alive.sum((0, 2)) >= _STEPS_PER_FEATURE * features.shape[-1]
    return features * enough[:, None, None]


def _by_task(x: Tensor) -> Tensor:
    return x.movedim(1, 0).flatten(1, 2)


def _mean(values: Tensor, alive: Tensor) -> Tensor:
    return values.where(alive, 0.0).sum(1) / alive.sum(1)


def _standardized(
    advantages: Tensor, returns: Tensor, alive: Tensor
) -> Tensor:
    centered = advantages - _mean(advantages, alive)[:, None]
    spread = _mean(centered.square(), alive).sqrt()[:, None]
    # When the baseline fits exactly, what is left is rounding, not signal.
    is_signal = spread > 1e-5 * _mean(returns.abs(), alive)[:, None]
    return (centered / spread).where(alive & is_signal, 0.0)
