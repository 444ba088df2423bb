"""PETS: an ensemble of learned models, and planning at every step."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from rlbook.core.actions import warn_if_unbounded
from rlbook.core.limits import Need, check_limit, check_memory
from rlbook.core.seeds import derive_seed, stream
from rlbook.core.spaces import Tree, observations_to_tensors, to_tensors
from rlbook.data import ReplayBuffer, Rollout, Transitions
from rlbook.equations import elite_moments, gaussian_nll
from rlbook.networks import DynamicsEnsemble, standard_normal
from rlbook.networks.encoders.origin import choose_origin, from_origin
from rlbook.training import Adam, Agent, AgentConfig, redefault, setting


@dataclass(frozen=True, kw_only=True)
class PETSConfig(AgentConfig):
    """The settings of :class:`rlbook.PETS`."""

    num_envs: int = redefault(AgentConfig, "num_envs", 1)
    rollout_steps: int = redefault(AgentConfig, "rollout_steps", 100)
    members: int = setting(5, "models in the ensemble", low=1, fixed=True)
    horizon: int = setting(25, "steps in a plan", low=1)
    candidates: int = setting(100, "plans that each round tries", low=2)
    elites: int = setting(10, "the best of them, which it keeps", low=1)
    rounds: int = setting(3, "rounds of the cross-entropy method", low=1)
    learning_starts: int = setting(
        200, "steps of random actions before the first plan"
    )
    iteration_updates: int = setting(
        300, "updates of the models after each rollout", low=1
    )
    batch_size: int = setting(64, "transitions for each model's update", low=1)
    buffer_size: int = setting(
        100_000, "most transitions to keep", low=1, fixed=True
    )
    lr: float = setting(5e-3, "learning rate", positive=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites >= self.candidates:
            raise ValueError("elites must be fewer than candidates")
        for name in "activation", "normalize_obs", "clip_obs", "cnn":
            if getattr(self, name) != getattr(AgentConfig, name):
                raise ValueError(
                    "PETS's models have SiLU, and flatten and standardise "
                    f"their own inputs; leave out {name}"
                )


class PETS(Agent):
    """Learns how states change, and searches for good actions at each step.

    For Box observations and Box actions. It has no policy network, and it
    remembers its last plan until ``reset``. Chua et al. (2018).

    Attributes:
        model: the ensemble.
        buffer: the transitions so far.
    """

    config_class = PETSConfig
    config: PETSConfig

    def build(self) -> None:
        config, states = self.config, self._checked_spaces()
        self.action_size = spaces.flatdim(self.action_space)
        sizes = spaces.flatdim(states), self.action_size
        self.model = DynamicsEnsemble(*sizes, config.hidden, config.members)
        self.model_optimizer = Adam(self.model.to(self.device), config.lr, 10)
        seed = derive_seed(self.seed, "draws")
        self.buffer = ReplayBuffer(
            config.buffer_size, states, seed, self.device
        )
        self._memory_size = config.horizon * self.action_size
        self.model.register_buffer(
            "origin", torch.zeros(2, sizes[0], device=self.device)
        )
        self.model.register_buffer("bounds", self._bounds_of_space())

    def iterate(self) -> None:
        """Act by planning, and then fit the models to all the data."""
        config, rollout = self.config, self.collect()
        self.store(rollout)
        rows = config.members * config.batch_size  # each has its own batch
        for batch in self.buffer.sample_many(
            config.iteration_updates, rows, 1, 1
        ):
            self.descend(self.model_optimizer, self.loss(batch))

    def loss(self, batch: Transitions) -> Tensor:
        """Minus the log-likelihood of the changes, rewards and endings."""
        states, actions, outcomes, ended = (
            x.unflatten(0, (self.config.members, -1))
            for x in (*self.inputs_and_outcomes(batch), batch.discount == 0)
        )
        mean, log_std, end_logit = self.model(states, actions)
        targets = self.model.output_scale(outcomes)
        loss = gaussian_nll(mean, log_std, targets).mean()
        self.log(model_loss=loss, model_error=(mean - targets).square().mean())
        return loss + binary_cross_entropy_with_logits(
            end_logit, ended.float()
        )

    def plan(
        self, states: Tensor, mean: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Improve plans ``[N, horizon, D]`` by the cross-entropy method."""
        config, std = self.config, torch.ones_like(mean)
        for _ in range(config.rounds):
            centers = mean[:, None].expand(-1, config.candidates, -1, -1)
            noise = std[:, None] * standard_normal(centers[:1], rng)
            plans = (centers + noise).clamp(-1, 1)
            returns = self.predicted_returns(states, plans, rng).mean(0)
            mean, std = elite_moments(plans, returns, config.elites)
        return mean

    def predicted_returns(
        self, states: Tensor, plans: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """``[members, N, C]``: each model plays each of C plans, once."""
        config, (count, candidates, *_) = self.config, plans.shape
        states = states.repeat_interleave(candidates, 0)
        states = states.expand(config.members, -1, -1)
        total, weight = torch.zeros_like(states[..., 0]), 1.0
        low, high = self.model.get_buffer("bounds")
        for actions in plans.flatten(0, 1).unbind(1):
            actions = actions.expand(config.members, -1, -1)
            mean, log_std, end_logit = self.model(states, actions)
            # All the plans get the same noise, so luck does not rank them.
            noise = log_std.exp() * standard_normal(mean[:, :1], rng)
            outcomes = self.model.output_scale.restore(mean + noise)
            total = total + weight * outcomes[..., -1]
            weight = weight * config.gamma * (-end_logit).sigmoid()
            states = (states + outcomes[..., :-1]).clamp(low, high)
        return total.view(-1, count, candidates)

    def choose(
        self, obs: Tree, mask: Tensor | None, rng: np.random.Generator | None
    ) -> Tensor:
        """The first action of a plan. The rest of it starts the next one."""
        if rng is not None and self.steps < self.config.learning_starts:
            plans = self._last_plans(obs)
            plans = to_tensors(rng.uniform(-1, 1, plans.shape), self.device)
        else:
            plans = self._best_plans(obs, rng)
        self._acting_memory = pad(plans[:, 1:], (0, 0, 0, 1)).flatten(1)
        return plans[:, 0]

    def state_values(self, obs: Tree) -> Tensor:
        """The predicted return of the best plan, up to the horizon only."""
        plans, rng = self._best_plans(obs, None), stream(self.seed, "plans")
        returns = self.predicted_returns(self.states(obs), plans[:, None], rng)
        return returns.mean(0)[:, 0]

    def store(self, rollout: Rollout) -> None:
        """Add a rollout to the buffer, and to the model's statistics."""
        steps = rollout.map(lambda x: x.flatten(0, 1))
        origin, bounds = map(self.model.get_buffer, ("origin", "bounds"))
        if not self.model.input_scale.count:
            origin.copy_(choose_origin(_flat(steps.obs)))
            bounds.copy_(self._bounds_of_space())
        states, actions, outcomes = self.inputs_and_outcomes(steps)
        # Some environments leave their observation space.
        seen = torch.cat([bounds, states, self.states(steps.next_obs)])
        bounds.copy_(torch.stack([seen.amin(0), seen.amax(0)]))
        self.model.output_scale.update(outcomes)
        self.model.input_scale.update(torch.cat([states, actions], 1))
        self.buffer.add(rollout.replace(memory=None, next_memory=None))

    def inputs_and_outcomes(self, steps: Any) -> tuple[Tensor, Tensor, Tensor]:
        """States, actions, and each change of state joined to its reward."""
        states = self.states(steps.obs)
        changes = self.states(steps.next_obs) - states
        outcomes = torch.cat([changes, steps.reward[:, None]], 1)
        return states, steps.action, outcomes

    def states(self, obs: Tensor) -> Tensor:
        """Observations as the models take them: flat, and in float32.

        Those of 64 bits are measured from a typical one, so that a large
        offset does not round their changes away.
        """
        return from_origin(_flat(obs), self.model.get_buffer("origin"))

    def check_can_compile(self) -> None:
        raise ValueError("PETS does not take compile=True")

    def export(self, path: Any, mask: bool | None = None) -> NoReturn:
        """PETS has no policy network to export."""
        raise TypeError(
            "PETS plans at every step; to export a policy, clone it"
        )

    def _last_plans(self, obs: Tensor) -> Tensor:
        shape = len(obs), self.config.horizon, self.action_size
        if self._acting_memory is None:
            return torch.zeros(shape, device=self.device)
        return self._acting_memory.view(shape)

    def _best_plans(self, obs: Tensor, rng: Any) -> Tensor:
        # Deterministic acting makes the same draws at every step.
        rng = rng or stream(self.seed, "plans")
        return self.plan(self.states(obs), self._last_plans(obs), rng)

    def _bounds_of_space(self) -> Tensor:
        space: Any = self.observation_space
        bounds = np.array([space.low, space.high], float).clip(-1e30, 1e30)
        return self.states(observations_to_tensors(bounds, self.device))

    def _checked_spaces(self) -> spaces.Box:
        config, states = self.config, self.observation_space
        actions = self.action_space
        if not (
            isinstance(states, spaces.Box) and isinstance(actions, spaces.Box)
        ):
            raise ValueError(
                "PETS needs a Box of observations and a Box action space, "
                f"not {states} and {actions}; FlattenObservation turns a Dict "
                "into a Box"
            )
        warn_if_unbounded(actions, config.action_unit)
        width = max([*config.hidden, config.horizon, spaces.flatdim(states)])
        size = 8 * config.members * width
        plans = size * config.candidates * config.num_envs
        batch = Need(
            "a batch (members × batch_size)", size * config.batch_size
        )
        check_limit("batch_size", config.batch_size, batch)
        check_memory([Need("the plans (members × candidates)", plans), batch])
        return states


def _flat(obs: Tensor) -> Tensor:
    return obs.reshape(len(obs), -1)
