"""Model-agnostic meta-learning: a policy that adapts in a few steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rlbook.agents.meta.task_agent import (
    TaskAgent,
    TaskBatch,
    baseline_features,
    episode_returns,
)
from rlbook.core.checks import NonFiniteError, real_number, whole_number
from rlbook.core.seeds import derive_seed, stream
from rlbook.data import Rollout
from rlbook.equations import (
    adaptation_step,
    gae,
    linear_baseline,
    reward_to_go,
)
from rlbook.networks import call_with, load_vector, parameter_vector
from rlbook.training import (
    AgentConfig,
    policy_kl,
    redefault,
    setting,
    trust_region_step,
)
from rlbook.training.runtime import torch_threads
from rlbook.training.trust_region import TrustRegionConfig


@dataclass(frozen=True, kw_only=True)
class MAMLConfig(TrustRegionConfig):
    """The settings of :class:`rlbook.MAML`."""

    hidden: tuple[int, ...] = redefault(AgentConfig, "hidden", (32, 32))
    normalize_obs: bool = redefault(AgentConfig, "normalize_obs", False)
    convolve: bool = redefault(AgentConfig, "convolve", False)
    damping: float = redefault(TrustRegionConfig, "damping", 1e-4)
    num_tasks: int = setting(10, "tasks in one iteration", low=1)
    num_envs: int = setting(
        10, "environments of each task, and so episodes in its batch", low=2
    )
    rollout_steps: int = setting(1000, "most steps of an episode", low=1)
    inner_steps: int = setting(
        1, "steps of adaptation to train for; 0 trains one policy for all"
    )
    inner_lr: float = setting(0.1, "learning rate of those steps")
    inner_lr_decay: float = setting(
        0.4, "multiplies that rate at each further step of adapt", high=1
    )
    inner_ratio: bool = setting(
        True, "use a likelihood ratio in the inner loss, as ProMP does"
    )
    first_order: bool = setting(
        False, "take the inner gradients as constants in the meta-gradient"
    )
    gae_lambda: float = setting(
        1.0, "GAE's lambda; 1 gives Monte Carlo returns", high=1
    )
    initial_std: float = setting(
        0.5,
        "initial standard deviation of Box actions, in half-widths of their "
        "bounds",
        positive=True,
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.convolve or self.cnn != "fitted":
            raise ValueError("MAML flattens images; leave convolve off")

    def with_num_envs(self, num_envs: int) -> Self:
        """The same settings: MAML makes as many copies as it needs."""
        return self


class MAML(TaskAgent):
    """Trains a policy for its return after a few policy-gradient steps.

    The environment is a task family: it has ``sample_tasks(n)``, which draws
    from its ``np_random``, and ``set_task(task)``, which lasts across resets.
    The outer step is TRPO's. Finn et al. (2017); Rothfuss et al. (2019).

    Attributes:
        encoder: turns observations into features.
        policy: the policy before any adaptation.
        tasks: those of the last iteration, in the order of the log.
    """

    config_class = MAMLConfig
    config: MAMLConfig

    def iterate(self) -> None:
        """Algorithm 3 of Finn et al. (2017), for all the tasks at once."""
        config, rng = self.config, self.training_rng
        seed = int(rng.integers(2**62))
        tasks = self.tasks = self.sample_tasks(config.num_tasks, seed)
        theta = parameter_vector(self.policy)
        thetas, support_batches = theta.expand(config.num_tasks, -1), []
        for _ in range(config.inner_steps):
            batch = self.estimate(self.play(tasks, thetas, rng), thetas)
            thetas = self.inner_step(thetas, batch, config.inner_lr)
            support_batches.append(batch)
        query = self.play_query(tasks, thetas, rng)
        query_batch = self.estimate(query, thetas)

        by_task = self.meta_objective(support_batches, query_batch, thetas)
        new_theta, report = trust_region_step(
            lambda theta: by_task(theta).mean(1).unbind(),
            theta,
            *config.step_settings(),
        )
        self.log(**report._asdict())
        before, after = by_task(theta), by_task(new_theta)
        load_vector(self.policy, new_theta)
        self.record([*support_batches, query_batch], before, after)

    @torch.no_grad()
    def estimate(self, rollout: Rollout, thetas: Tensor) -> TaskBatch:
        """Advantages by GAE, over a linear baseline fitted to each task."""
        config, alive = self.config, rollout.extras["alive"]
        features, rewards = self.encoder(rollout.obs), rollout.reward
        rewards = rewards.where(alive, 0.0)
        # MAML maximises the episode's return, so it never bootstraps.
        ended = ~torch.cat([alive[1:], torch.zeros_like(alive[:1])])
        returns = reward_to_go(rewards, ended, config.gamma)
        if not returns.square().sum().isfinite():
            raise NonFiniteError(
                "the variance of the returns is NaN or infinite in float32; "
                "scale them down"
            )
        inputs = baseline_features(features, alive)
        values = linear_baseline(inputs, returns, alive)
        rest = values.roll(-1, 0), ended, ended, config.gamma
        advantages = gae(rewards, values, *rest, config.gae_lambda)
        policy = partial(call_with, self.policy, thetas)
        return TaskBatch.of(rollout, features, policy, advantages, returns)

    def inner_step(
        self, thetas: Tensor, batch: TaskBatch, lr: float
    ) -> Tensor:
        """One policy-gradient step for each of K tasks: ``[K, P]``."""
        loss = partial(self.inner_loss, batch=batch)
        return adaptation_step(loss, thetas, lr, self.config.first_order)

    def inner_loss(self, thetas: Tensor, batch: TaskBatch) -> Tensor:
        """The sum of the tasks' policy-gradient losses."""
        policy = call_with(self.policy, thetas, batch.features, batch.mask)
        terms = policy.log_prob(batch.action)
        if self.config.inner_ratio:
            terms = (terms - batch.log_prob).exp()
        # A sum, so that each task's row gets its own gradient in full.
        return -batch.mean(terms * batch.advantage).sum()

    def meta_objective(
        self, inner_batches: list[TaskBatch], outer: TaskBatch, adapted: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """The function from θ to each task's loss and KL, ``[2, K]``.

        ``inner_batches`` are the support episodes, and ``outer`` the query
        episodes.
        """
        old = call_with(self.policy, adapted, outer.features, outer.mask)

        def by_task(theta: Tensor) -> Tensor:
            thetas = theta.expand_as(adapted)
            for batch in inner_batches:
                thetas = self.inner_step(thetas, batch, self.config.inner_lr)
            new = call_with(self.policy, thetas, outer.features, outer.mask)
            ratios = (new.log_prob(outer.action) - outer.log_prob).exp()
            loss = -outer.mean(ratios * outer.advantage)
            return torch.stack([loss, outer.mean(policy_kl(old, new))])

        return by_task

    def adapt(
        self, task: Any, steps: int = 1, seed: int = 0, lr: float | None = None
    ) -> Self:
        """A copy that has taken ``steps`` policy-gradient steps on ``task``.

        Each step collects ``num_envs`` episodes, which ``seed`` decides, and
        ``lr`` overrides ``inner_lr``. By default the copy is evaluated on
        this task. The original is unchanged.
        """
        *_, thetas = self._adaptation([task], steps, seed, lr)
        return self._copy_for(task, thetas[0], seed)

    def adaptation_returns(
        self,
        tasks: Sequence[Any],
        steps: int = 1,
        seed: int = 0,
        lr: float | None = None,
    ) -> np.ndarray:
        """Returns after 0 to ``steps`` steps: ``[steps + 1, len(tasks)]``.

        Each is a mean over ``num_envs`` episodes with the most likely action.
        """
        if isinstance(tasks, dict | str) or not len(tasks):
            raise ValueError("tasks must be a list of at least one task")
        tasks, size, columns = list(tasks), self.config.num_tasks, []
        for first in range(0, len(tasks), size):
            some = tasks[first : first + size]
            own_seed = derive_seed(whole_number("seed", seed), "tasks", first)
            rng = stream(own_seed, "evaluation")
            returns = [
                episode_returns(self.play(some, thetas, rng, True))
                for thetas in self._adaptation(some, steps, own_seed, lr)
            ]
            columns.append(torch.stack(returns).mean(-1))
        return torch.cat(columns, 1).cpu().numpy().astype(float)

    def _adaptation(
        self, tasks: list, steps: int, seed: int, lr: float | None
    ) -> list[Tensor]:
        """The parameters ``[K, P]`` after 0 to ``steps`` steps."""
        config = self.config
        rng = stream(whole_number("seed", seed), "adaptation")
        lr = config.inner_lr if lr is None else real_number("lr", lr)
        path = [parameter_vector(self.policy).expand(len(tasks), -1)]
        with torch_threads(config.threads):
            for step in range(whole_number("steps", steps)):
                further = max(step + 1 - max(config.inner_steps, 1), 0)
                rate = lr * config.inner_lr_decay**further
                rollout = self.play(tasks, path[-1], rng)
                batch = self.estimate(rollout, path[-1])
                path.append(self.inner_step(path[-1], batch, rate))
        return path
