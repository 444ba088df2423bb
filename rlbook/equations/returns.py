"""Sums of discounted rewards."""

import torch
from torch import Tensor

from rlbook.core.checks import check_sequences, real_number


def discounted_return(rewards: Tensor, gamma: float) -> Tensor:
    """The return of whole episodes: G₀ = Σₜ γᵗ rₜ.

    ``rewards`` is ``[T, ...]``, with zeros after an episode's end; the
    result is ``[...]``. Sutton and Barto (2018), chapter 3.
    """
    check_sequences(rewards=rewards)
    never = torch.zeros_like(rewards, dtype=torch.bool)
    return reward_to_go(rewards, never, gamma)[0]


def reward_to_go(rewards: Tensor, ended: Tensor, gamma: float) -> Tensor:
    """The return from every step: Gₜ = rₜ + γ (1 − endedₜ) Gₜ₊₁.

    All are ``[T, ...]``. ``ended`` marks each episode's last step; nothing
    is added beyond it or the last row. Sutton and Barto (2018), chapter 3.
    """
    check_sequences(rewards=rewards, ended=ended)
    gamma = real_number("gamma", gamma, 0, 1)
    continues = ended.logical_not().to(torch.result_type(rewards, gamma))
    discounts = gamma * continues
    returns, future = [], rewards.new_zeros(rewards.shape[1:])
    for t in reversed(range(len(rewards))):
        future = rewards[t] + discounts[t] * future
        returns.append(future)
    return torch.stack(returns[::-1])
