"""DQN and TD3, each with one method made wrong."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook.agents import DQN, TD3
from rlbook.data import Transitions
from rlbook.equations import td_targets
from rlbook.networks import TargetNetwork


class NeverEnds(DQN):
    """A target bootstraps from the state after a termination."""

    def targets(self, batch: Transitions) -> Tensor:
        discount = torch.full_like(batch.discount, self.config.gamma)
        return super().targets(replace(batch, discount=discount))


class Undiscounted(DQN):
    """The next value is multiplied by 1 − terminated, and not by γ."""

    def targets(self, batch: Transitions) -> Tensor:
        goes_on = (batch.discount > 0).float()
        return super().targets(replace(batch, discount=goes_on))


class StuckTarget(DQN):
    """The target network is copied once, and never again."""

    def build(self) -> None:
        super().build()
        self.target_critic = TargetNetwork(self.critic, 1, interval=10**9)


class MeanTarget(DQN):
    """A target averages the next values, where it should take the best."""

    @torch.no_grad()
    def targets(self, batch: Transitions) -> Tensor:
        next_values = self.target_critic(batch.next_obs).mean(-1)
        return td_targets(batch.reward, batch.discount, next_values)


class ShiftedTwice(TD3):
    """The middle of the bounds is added by ``to_env``, and then again."""

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self.action_space
        shifted = super().to_env(actions) + (space.low + space.high) / 2
        return shifted.clip(space.low, space.high)
