"""Generative adversarial imitation: PPO on a discriminator's reward."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlbook.agents.on_policy.ppo import PPO, PPOConfig
from rlbook.core.deferred_reads import batched_reads
from rlbook.data import Experience, Rollout, Transitions
from rlbook.data.collect.sources import EnvSource
from rlbook.equations import discriminator_loss, imitation_rewards
from rlbook.equations.offline import REWARD_FORMS
from rlbook.networks import Discriminator
from rlbook.training import Adam, redefault, setting
from rlbook.training.recorded_data import DataAgent


@dataclass(frozen=True, kw_only=True)
class GAILConfig(PPOConfig):
    """The settings of :class:`rlbook.GAIL`."""

    gamma: float = redefault(PPOConfig, "gamma", 0.97)
    state_pairs: bool = setting(
        False,
        "judge (s, s') and not (s, a); the default if the data have no action",
        fixed=True,
    )
    discriminator_updates: int = setting(
        10, "updates of the discriminator in one iteration", low=1
    )
    discriminator_lr: float = setting(1e-3, "its learning rate", positive=True)
    reward_form: str = setting(
        "positive",
        "positive is -log(1 - D), negative is log D, and logit is their sum",
        choices=REWARD_FORMS,
    )
    absorbing: bool = setting(
        True, "learn a reward for the time after a termination too"
    )
    save_replay: bool = setting(True, "save the data with each checkpoint")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.absorbing and self.gamma == 1:
            raise ValueError("with absorbing, gamma must be below 1")


class GAIL(DataAgent, PPO):
    """Learns to visit what an expert visits. It never uses the task's reward.

    Ho and Ermon (2016); from state pairs, Torabi et al. (2018). The history
    reports the task's own returns, and ``value`` is of the learned reward.

    Args:
        env: as for any agent.
        data: the expert's :class:`~rlbook.data.Experience`.

    Attributes:
        discriminator: gives the logit of D, the chance of "expert".
    """

    config_class = GAILConfig
    config: GAILConfig

    def __init__(
        self,
        env: EnvSource,
        data: Experience,
        seed: int = 0,
        device: str | torch.device = "auto",
        **keywords: Any,
    ):
        self._take_data(data)
        keywords.setdefault("state_pairs", "action" not in data.fields)
        data.require(
            "GAIL", "next_obs" if keywords["state_pairs"] else "action"
        )
        super().__init__(env, seed, device, **keywords)
        self._returns_check.switch_off()  # the task may have no reward at all

    def build(self, terms: int = 0) -> None:
        super().build(terms)
        config = self.config
        actions = None if config.state_pairs else self.action_space
        self.discriminator = Discriminator(
            self.new_encoder(), actions, config.hidden
        ).to(self.device)
        self.discriminator_optimizer = Adam(
            self.discriminator, config.discriminator_lr
        )
        with batched_reads(self.device):
            for batch in self._batches_for_statistics():
                self.discriminator.encoder.update(batch.obs)

    def estimate(self, rollout: Rollout) -> Rollout:
        """Train the discriminator, and then estimate from its rewards."""
        config = self.config
        if config.absorbing and rollout.terminated.any():
            self.data.require("GAIL, in a task that ends,", "terminated")
        own = rollout.map(lambda x: x.flatten(0, 1))
        count = config.discriminator_updates
        for expert in self.draw(count, len(own.reward)):
            self.update_discriminator(expert, own)
        rewards = self.rewards(own).view_as(rollout.reward)
        return super().estimate(rollout.replace(reward=rewards))

    def update_discriminator(self, expert: Transitions, own: Rollout) -> None:
        """One step of logistic regression: the expert's steps, or ours?"""
        expert_logits = self.logits(expert, expert.discount == 0)
        own_logits = self.logits(own, own.terminated)
        loss = discriminator_loss(expert_logits, own_logits)
        self.descend(self.discriminator_optimizer, loss)
        right = (expert_logits > 0).float().mean()
        right += (own_logits < 0).float().mean()
        self.log(discriminator_loss=loss, discriminator_accuracy=right / 2)

    def logits(self, steps: Any, terminated: Tensor) -> Tensor:
        """One for each step, and one for each absorbing state it led to."""
        logits, after = self.discriminator(steps)
        if not self.config.absorbing:
            return logits
        return torch.cat([logits, after[terminated]])

    @torch.no_grad()
    def rewards(self, steps: Rollout) -> Tensor:
        """Each step's reward. A termination gets its absorbing state's too."""
        config = self.config
        rewards, after = (
            imitation_rewards(logits, config.reward_form)
            for logits in self.discriminator(steps)
        )
        self.log(learned_reward=rewards.mean())
        if config.absorbing:
            forever = config.gamma / (1 - config.gamma)
            rewards = rewards + steps.terminated * forever * after
        return rewards

    def advantages_and_targets(
        self, rollout: Rollout, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        if "added_reward" in rollout.extras:
            added = rollout.extras["added_reward"]
            rollout = super()._add_to_rewards(rollout, added)
        return super().advantages_and_targets(rollout, values)

    def _add_to_rewards(self, rollout: Rollout, added: Tensor) -> Rollout:
        # The learned reward will replace the task's, so this is added later.
        return rollout.with_extras(added_reward=added)
