"""Thousands of whole episodes of a tabular MDP at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlbook.core.checks import whole_number
from rlbook.core.mdp import TabularMDP, checked_policy


class Episodes(NamedTuple):
    """``N`` episodes side by side, padded to the longest: ``[T, N]``.

    Attributes:
        states: sₜ.
        actions: aₜ.
        rewards: rₜ; 0 in the padding.
        next_states: sₜ₊₁.
        terminated: true on the step that reaches a terminal state.
        alive: false in the padding.
    """

    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    terminated: Tensor
    alive: Tensor


def sample_episodes(
    mdp: TabularMDP,
    policy: Tensor,
    episodes: int,
    seed: int = 0,
    max_steps: int | None = None,
) -> Episodes:
    """Follow ``policy``, a table ``[S, A]``, until every episode ends.

    ``max_steps`` truncates them. Without it, an episode that passes
    10,000 steps is an error, so that no estimate is biased in silence.
    """
    policy = checked_policy(mdp, policy).detach()
    episodes = whole_number("episodes", episodes, 1)
    generator = torch.Generator().manual_seed(whole_number("seed", seed))
    limit = 10_000 if max_steps is None else max_steps

    def draw(probabilities: Tensor) -> Tensor:
        totals = probabilities.cumsum(-1)
        level = torch.rand(
            len(totals), 1, generator=generator, dtype=totals.dtype
        )
        return (totals <= level * totals[:, -1:]).sum(-1)

    states = draw(mdp.start.expand(episodes, -1))
    alive, rows = ~mdp.terminal[states], []
    for _ in range(whole_number("max_steps", limit, 1)):
        actions, following = torch.zeros_like(states), states.clone()
        actions[alive] = draw(policy[states[alive]])
        following[alive] = draw(mdp.transitions[states[alive], actions[alive]])
        rewards = mdp.rewards[states, actions, following] * alive
        terminated = alive & mdp.terminal[following]
        rows.append((states, actions, rewards, following, terminated, alive))
        states, alive = following, alive & ~terminated
        if not alive.any():
            break
    if alive.any() and max_steps is None:
        raise ValueError(
            f"an episode passed {limit:,} steps; give max_steps to cut it"
        )
    return Episodes(*map(torch.stack, zip(*rows, strict=True)))
