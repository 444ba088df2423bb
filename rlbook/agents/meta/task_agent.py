"""Running a family of tasks, and batching the episodes of each."""

import copy
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlbook.core.checks import NoCriticError, whole_number
from rlbook.core.peer_names import refuse_policy_name
from rlbook.core.seeds import derive_seed, stream
from rlbook.core.spaces import Tree, leaf_spaces, tree_map
from rlbook.data import Rollout, Tally
from rlbook.data.collect.sources import EnvSource, FamilyRecipe
from rlbook.data.collect.task_collector import TaskPlayer, family_recipe
from rlbook.networks import (
    ObservationEncoder,
    call_with,
    load_vector,
    make_policy,
    parameter_vector,
)
from rlbook.networks.distributions import Distribution
from rlbook.networks.encoders.observation_scale import FEATURE_LIMIT
from rlbook.training.agent import Agent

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
        earned = episode_returns(rollout)
        is_flat = (earned == earned[:, :1]).all(1, keepdim=True)
        only_bonus = is_flat & ("task_reward" in rollout.extras)
        return cls(
            features=features,
            mask=mask,
            action=action,
            log_prob=policy(features, mask).log_prob(action),
            advantage=_standardized(
                _by_task(advantages),
                _by_task(returns),
                _by_task(alive),
                only_bonus,
            ),
            alive=_by_task(alive),
            obs=tree_map(lambda leaf: leaf[alive], rollout.obs),
            returns=earned,
            lengths=alive.sum(0),
        )

    def mean(self, values: Tensor) -> Tensor:
        """Each task's mean ``[K]`` of ``[K, B]``, without the padding."""
        return _mean(values, self.alive)


def episode_returns(rollout: Rollout) -> Tensor:
    """The undiscounted returns ``[K, N]`` of a rollout with ``alive``."""
    rewards = rollout.extras.get("task_reward", rollout.reward)
    return rewards.where(rollout.extras["alive"], 0.0).sum(0)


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
    advantages: Tensor, returns: Tensor, alive: Tensor, only_bonus: Tensor
) -> Tensor:
    centered = advantages - _mean(advantages, alive)[:, None]
    std = _mean(centered.square(), alive).sqrt()[:, None]
    # When the baseline fits exactly, what is left is rounding, not signal.
    is_signal = std > 1e-5 * _mean(returns.abs(), alive)[:, None]
    # A small bonus must not be magnified to the size of other tasks' rewards.
    others = (std * ~only_bonus).sum() / (~only_bonus).sum().clamp(min=1)
    std = std.maximum(only_bonus * others)
    return (centered / std).where(alive & is_signal, 0.0)


class TaskAgent(Agent):
    """Runs K tasks at once, each with its own parameters for one policy."""

    not_saved = "_family", "_player", "tasks"

    def __init__(
        self,
        env: EnvSource,
        seed: int = 0,
        device: str | torch.device = "auto",
        **settings: Any,
    ):
        refuse_policy_name(env)
        self._family = family_recipe(env)
        self._is_scale_chosen = "normalize_obs" in settings
        super().__init__(self._family, seed, device, **settings)
        self._player = TaskPlayer(
            self._family, self._collector.envs, self.device, self.to_env
        )
        self._recipe = FamilyRecipe(self._family)
        self.tasks: list[Any] = []

    def build(self) -> None:
        is_wide = _largest_bound(self.observation_space) > FEATURE_LIMIT
        if is_wide and not self._is_scale_chosen:
            self.config = replace(self.config, normalize_obs=True)
        config = self.config
        self.encoder = ObservationEncoder(
            self.observation_space, config.normalize_obs
        ).to(self.device)
        layers = config.hidden, config.activation
        box = config.initial_std, config.action_unit
        self.policy = make_policy(
            self.encoder.size, self.action_space, *layers, *box
        ).to(self.device)

    def check_can_compile(self) -> None:
        raise ValueError(
            f"{type(self).__name__} does not take compile=True: it learns "
            "from whole episodes, so the shapes change at every iteration"
        )

    def sample_tasks(self, n: int, seed: int = 0) -> list[Any]:
        """``n`` tasks, which ``seed`` decides. Training draws others."""
        n = whole_number("n", n, 1)
        seed = derive_seed(whole_number("seed", seed), "tasks")
        return self._player.sample_tasks(n, seed)

    def close(self) -> None:
        """Close the environments that the agent made. It can still act."""
        if self._owns_envs:
            self._player.close()
        super().close()

    @torch.no_grad()
    def play(
        self,
        tasks: list[Any],
        thetas: Tensor,
        rng: np.random.Generator,
        deterministic: bool = False,
    ) -> Rollout:
        """Whole episodes ``[T, K, N]``, by each task's own parameters.

        The extra ``alive`` is false in the padding after an episode.
        """

        def choose(obs: Tree, mask: Tensor | None) -> Tensor:
            policy = call_with(self.policy, thetas, self.encoder(obs), mask)
            return policy.mode() if deterministic else policy.sample(rng)

        config, seed = self.config, int(rng.integers(2**62))
        limit = config.rollout_steps
        is_default = limit == type(config).rollout_steps
        if is_default and self._player.has_time_limit:
            limit = sys.maxsize
        rollout = self._player.play(tasks, choose, seed, limit)
        if not (self.steps or self._is_scale_chosen):
            _check_size_of_features(self.encoder(rollout.obs))
        was_cut = ~rollout.ended.any(0)
        if is_default and was_cut.any():
            warnings.warn(
                f"an episode was cut after {config.rollout_steps:,} steps; "
                "rollout_steps sets this limit",
                stacklevel=1,
            )
        return rollout

    def play_query(
        self, tasks: list[Any], thetas: Tensor, rng: np.random.Generator
    ) -> Rollout:
        """``play``, for the outer step.

        A bonus enters only here, so that the inner steps of training are
        those that a new task gets.
        """
        rollout = self.play(tasks, thetas, rng)
        if not self._bonus_settings:
            return rollout
        # One column without padding, in which the episodes follow each other.
        alive = rollout.extras["alive"].movedim(0, 2)
        steps = rollout.map(lambda x: x.movedim(0, 2)[alive][:, None])
        bonuses = self._bonuses(steps).to(rollout.reward.dtype)
        self.log(bonus=bonuses.mean())
        added = bonuses.new_zeros(alive.shape).masked_scatter(alive, bonuses)
        rollout = rollout.with_extras(task_reward=rollout.reward)
        return self._add_to_rewards(rollout, added.movedim(2, 0))

    def record(
        self, batches: list[TaskBatch], before: Tensor, after: Tensor
    ) -> None:
        """Count an iteration's steps, update the normalisers, and log.

        ``before`` and ``after`` are each task's loss and KL, ``[2, K]``.
        """
        first, last = batches[0], batches[-1]
        for batch in batches:
            self.encoder.update(batch.obs, self._scale_speed())
        self._tally = Tally(
            sum(batch.alive.numel() for batch in batches),
            last.returns.cpu().flatten().tolist(),
            last.lengths.cpu().flatten().tolist(),
            has_masks=any(batch.mask is not None for batch in batches),
        )
        theta = parameter_vector(self.policy)
        policy = call_with(self.policy, theta, first.features, first.mask)
        self.log(
            return_before=first.returns.mean(),
            return_after=last.returns.mean(),
            entropy=first.mean(policy.entropy()).mean(),
        )
        each_task = {
            "return_before": first.returns.mean(1),
            "return_after": last.returns.mean(1),
            "loss_before": before[0],
            "loss_after": after[0],
            "kl_after": after[1],
        }
        for name, values in each_task.items():
            self.log(**{f"{name}_{k}": x for k, x in enumerate(values)})

    def step_size(self) -> float:
        return self.config.max_kl

    def choose(
        self, obs: Tree, mask: Tensor | None, rng: np.random.Generator | None
    ) -> Tensor:
        policy = self.policy.forward(self.encoder.forward(obs), mask)
        return policy.mode() if rng is None else policy.sample(rng)

    def state_values(self, obs: Tree) -> Tensor:
        raise NoCriticError(
            "there is no critic, since a state's value depends on the task; "
            "use rlbook.evaluate(maml.adapt(task)) to measure a return"
        )

    def _copy_for(self, task: Any, theta: Tensor, seed: int) -> Self:
        """An agent with other parameters, which is evaluated on ``task``."""
        clone = copy.copy(self)  # environments keep nothing between batches
        clone.encoder = copy.deepcopy(self.encoder)
        clone.policy = copy.deepcopy(self.policy)
        load_vector(clone.policy, theta)
        if self._bonus_settings:
            clone.bonus = copy.deepcopy(self.bonus)
        clone.history, clone._owns_envs = self.history.copy(), False
        clone.training_rng = copy.deepcopy(self.training_rng)
        clone._acting_rng = stream(seed, "acting")
        clone._recipe = FamilyRecipe(self._family, (copy.deepcopy(task),))
        # The id alone would load it on other tasks.
        clone._env_id, clone._env_details = None, {}
        return clone


def _check_size_of_features(features: Tensor) -> None:
    if (largest := features.abs().max().item()) > 10 * FEATURE_LIMIT:
        raise ValueError(
            f"the observations reach {largest:g}, which is too large to learn "
            "from as it is; set normalize_obs=True, or False to go on anyway"
        )


def _largest_bound(space: spaces.Space) -> float:
    """The size of the furthest bound that is not meant as "no bound"."""
    bounds = [
        np.abs([leaf.low, leaf.high], dtype=float)
        for _, leaf in leaf_spaces(space)
        if isinstance(leaf, spaces.Box)
    ]
    return max((x[x < 1e18].max(initial=0) for x in bounds), default=0)
