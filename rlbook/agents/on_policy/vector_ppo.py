"""PPO whose critic has a head for each term of the reward."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlbook.agents.on_policy.ppo import PPO, PPOConfig
from rlbook.core.spaces import Tree
from rlbook.data import Rollout
from rlbook.equations import explained_variance, gae
from rlbook.training import setting


@dataclass(frozen=True, kw_only=True)
class VectorPPOConfig(PPOConfig):
    """The settings of :class:`VectorPPO`: those of PPO, and one more."""

    terms: tuple[str, ...] = setting(
        (),
        "entries of each step's info that add up to its reward",
        names=True,
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.terms:
            raise ValueError(
                "name the entries of info that add up to the reward, as in "
                'terms=("progress", "collision")'
            )


class VectorPPO(PPO):
    """PPO that learns a value for each term of the reward.

    The policy follows the sum of the terms' advantages. If the reward is
    itself an array, use :class:`rlbook.envs.RewardTerms`. Van Seijen et
    al. (2017).
    """

    config_class = VectorPPOConfig
    config: VectorPPOConfig

    @property
    def term_names(self) -> tuple[str, ...]:
        """The task's terms, and one for any reward that the agent adds."""
        return self.config.terms + self._added_terms

    def build(self, terms: int = 0) -> None:
        config = self.config
        if taken := {*self._added_terms} & {*config.terms, *config.extras}:
            raise ValueError(
                f"the agent adds a term named {min(taken)!r} to the reward, "
                "so rename your own"
            )
        super().build(len(self.term_names))
        self.info_keys = tuple(dict.fromkeys(config.extras + config.terms))

    def advantages_and_targets(
        self, rollout: Rollout, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        rewards = self.reward_terms(rollout)  # like the values, [T, N, terms]
        advantages = gae(
            rewards,
            values,
            self.network.next_values(rollout, values),
            rollout.terminated[..., None].expand_as(rewards),
            rollout.truncated[..., None].expand_as(rewards),
            self.config.gamma,
            self.config.gae_lambda,
        )
        return advantages.sum(-1), values + advantages

    @torch.inference_mode()
    def values(self, obs: Any) -> dict[str, float]:
        """``value``, term by term."""
        batch = self._batch_of_one(obs)
        values = super().state_values(batch)[0].cpu().tolist()
        return dict(zip(self.term_names, values, strict=True))

    def state_values(self, obs: Tree) -> Tensor:
        return super().state_values(obs).sum(-1)

    def measure(self, rollout: Rollout) -> dict[str, Tensor]:
        values, targets = rollout.extras["old_value"], rollout.extras["target"]
        log = super().measure(rollout)
        log |= self.critic_fit(targets.sum(-1), values.sum(-1))
        for k, name in enumerate(self.term_names):
            fit = explained_variance(values[..., k], targets[..., k])
            log[f"explained_variance_{name}"] = fit
        return log

    def reward_terms(self, rollout: Rollout) -> Tensor:
        """Each step's terms, checked to add up to its reward."""
        names = self.term_names
        for name in names:
            if rollout.extras[name].shape != rollout.reward.shape:
                raise ValueError(f"info[{name!r}] must be one number")
        terms = torch.stack([rollout.extras[k].float() for k in names], -1)
        gaps = (terms.sum(-1) - rollout.reward).abs()
        if not (gaps <= 1e-4 * terms.abs().sum(-1) + 1e-12).all():
            raise ValueError(
                f"the terms {self.config.terms} must add up to the reward, "
                f"but miss it by up to {gaps.max().item():g}; name them all, "
                "each with its sign and weight"
            )
        return terms

    def _add_to_rewards(self, rollout: Rollout, added: Tensor) -> Rollout:
        rollout = super()._add_to_rewards(rollout, added)
        return rollout.with_extras(**dict.fromkeys(self._added_terms, added))
