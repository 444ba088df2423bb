"""VPG, A2C and PPO, each with one method made wrong."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor

from rlbook.agents import A2C, PPO, VPG
from rlbook.data import Rollout
from rlbook.data.collect.sources import open_env
from rlbook.equations import (
    clipped_objective,
    n_step_returns,
    normalize_advantages,
    value_loss,
)


class RunsOn(PPO):
    """Nothing tells the advantages that an episode has ended."""

    def collect(self) -> Rollout:
        rollout = super().collect()
        never = torch.zeros_like(rollout.terminated)
        return replace(rollout, terminated=never, truncated=never)


class DoneIsDone(PPO):
    """It has one flag for both kinds of ending."""

    def collect(self) -> Rollout:
        rollout = super().collect()
        done = rollout.terminated | rollout.truncated
        return replace(rollout, terminated=done)


class ReadsTheNextRow(PPO):
    """A step's outcome is taken to be the next step's observation."""

    def collect(self) -> Rollout:
        rollout = super().collect()
        next_obs = torch.cat([rollout.obs[1:], rollout.next_obs[-1:]])
        return replace(rollout, next_obs=next_obs)


class TruncationWins(A2C):
    """Any truncated step bootstraps, even if it terminated too."""

    def collect(self) -> Rollout:
        rollout = super().collect()
        terminated = rollout.terminated & ~rollout.truncated
        return replace(rollout, terminated=terminated)


class LateReset(gym.Wrapper):
    """What a loop sees if it ignores Gymnasium's ``NEXT_STEP`` mode."""

    last_obs: Any = None

    def reset(self, **keywords: Any) -> Any:
        if self.last_obs is None:
            return self.env.reset(**keywords)
        return self.last_obs, {}

    def step(self, action: Any) -> Any:
        if self.last_obs is not None:
            self.last_obs = None
            return self.env.reset()[0], 0.0, False, False, {}
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.last_obs = obs if terminated or truncated else None
        return obs, reward, terminated, truncated, info


class StoresTheReset(A2C):
    """The step that only resets an environment is learned from."""

    def __init__(self, env: Any, **settings: Any):
        def make() -> gym.Env:
            made: Any = open_env(env)
            return LateReset(made)

        super().__init__(make, **settings)


class BroadcastCritic(PPO):
    """The critic's errors are ``[B, 1]`` less ``[B]``."""

    def loss(self, batch: Rollout) -> tuple[Tensor, Tensor]:
        fixed = batch.extras
        policy, outputs = self.network.along(batch)
        log_ratios = policy.log_prob(batch.action) - fixed["old_log_prob"]
        values = outputs.view(-1, 1)
        targets = self.network.critic.scale(fixed["target"]).view(-1)
        critic_loss = (values - targets).square().mean()
        policy_loss = self.policy_loss(log_ratios, fixed["advantage"])
        return policy_loss + 0.5 * critic_loss, torch.zeros(())


class Transposed(VPG):
    """Observations are flattened by step, and targets by environment."""

    def critic_loss(self, batch: Rollout) -> Tensor:
        outputs = self.network.critic_along(batch).flatten()
        targets = self.critic.scale(batch.extras["target"]).T.flatten()
        return value_loss(outputs, targets)


class OffByOne(A2C):
    """It bootstraps from the last step's state, and not from its outcome."""

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Rollout:
        values, gamma = self.network.value(rollout.obs), self.config.gamma
        ends = rollout.terminated, rollout.truncated
        targets = n_step_returns(rollout.reward, values, *ends, gamma, n=1)
        return rollout.with_extras(
            old_value=values, advantage=targets - values, target=targets
        )


class BroadcastPolicy(VPG):
    """The log-probabilities are ``[B, 1]``, and the advantages ``[B]``."""

    def policy_loss(self, rollout: Rollout) -> Tensor:
        policy = self.network.policy_along(rollout)
        log_probs = policy.log_prob(rollout.action).view(-1, 1)
        advantages = normalize_advantages(rollout.extras["advantage"]).view(-1)
        self.log(entropy=policy.entropy().mean())
        return -(log_probs * advantages).mean()


class BroadcastRatios(PPO):
    """The ratios are ``[B, 1]``, and the advantages ``[B]``."""

    def policy_loss(self, log_ratios: Tensor, advantages: Tensor) -> Tensor:
        ratios = log_ratios.exp().view(-1, 1)
        advantages = advantages.view(-1)
        clipped = ratios.clamp(0.8, 1.2)
        return -torch.min(ratios * advantages, clipped * advantages).mean()


class Descends(PPO):
    """The objective is handed to the optimiser as a loss."""

    def policy_loss(self, log_ratios: Tensor, advantages: Tensor) -> Tensor:
        ratios = log_ratios.exp()
        return clipped_objective(ratios, advantages, self.config.clip).mean()


class Myopic(VPG):
    """The policy is weighted by each step's reward, and not by its return."""

    def policy_loss(self, rollout: Rollout) -> Tensor:
        extras = {"advantage": rollout.reward}
        return super().policy_loss(replace(rollout, extras=extras))


class NoEpsilon(VPG):
    """Advantages are divided by their spread, even when that is 0."""

    def policy_loss(self, rollout: Rollout) -> Tensor:
        advantages = rollout.extras["advantage"]
        advantages = (advantages - advantages.mean()) / advantages.std()
        policy = self.network.policy_along(rollout)
        return -(policy.log_prob(rollout.action) * advantages).mean()


class NeverWipes(A2C):
    """In training, the memory runs on from one episode into the next."""

    def loss(self, rollout: Rollout) -> Tensor:
        never = torch.zeros_like(rollout.terminated)
        rollout = replace(rollout, terminated=never, truncated=never)
        return super().loss(rollout)


class BackwardsKL(PPO):
    """The KL that should end an update early is new less old."""

    def loss(self, batch: Rollout) -> tuple[Tensor, Tensor]:
        loss, _ = super().loss(batch)
        new = self.network.policy_along(batch).log_prob(batch.action)
        return loss, (new - batch.extras["old_log_prob"]).mean().detach()


class FewRows(PPO):
    """A rollout has T × N steps, and only T of them are shuffled."""

    def minibatches(
        self, rollout: Rollout, size: int, epochs: int = 1
    ) -> Iterator[Rollout]:
        rows = len(rollout.reward)
        flat = rollout.map(lambda x: x.flatten(0, 1)[None, :rows])
        return super().minibatches(flat, size, epochs)
