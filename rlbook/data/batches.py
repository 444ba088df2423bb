"""Experience, as it is collected and as it is learned from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, Self

import numpy as np
from torch import Tensor

from rlbook.core.checks import whole_number
from rlbook.core.spaces import Tree, to_tensors, tree_map


class _Batch:
    def parts(self) -> dict[str, Tree]:
        """The fields that are not None, by name."""
        return {k: v for k, v in vars(self).items() if v is not None}

    def replace(self, **changes: Any) -> Self:
        """The same batch, with some fields changed."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"a batch has no field {min(unknown)!r}")
        clone = object.__new__(type(self))  # a third of __init__'s time
        vars(clone).update(vars(self), **changes)
        return clone

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The same kind of batch, with ``function`` applied to each array."""
        mapped = {
            name: function(x) if type(x) is Tensor else tree_map(function, x)
            for name, x in self.parts().items()
        }
        return self.replace(**mapped)


@dataclass(frozen=True, kw_only=True)
class Rollout(_Batch):
    """``T`` consecutive transitions of ``N`` environments, ``[T, N, ...]``.

    Attributes:
        obs: what the policy saw; nested if the space is.
        action: what the policy returned, before any scaling or clipping.
        reward: the reward for that action.
        terminated: the task ended, so nothing follows.
        truncated: the episode was cut short, though the task goes on.
        next_obs: where the step led, never a new episode's start.
        mask: the legal actions in ``obs``; None if no mask was given.
        extras: by name, whatever else the policy returned, and the chosen
            entries of each step's info.
        memory: the policy's hidden state before the step; None if it has none.
        next_memory: its hidden state after the step, before any reset.
        next_mask: the legal actions in ``next_obs``. All are, where an
            episode ended and its last mask allowed none.
        after_gap: true at a step that does not follow on from the one before,
            in this rollout or the last, because steps were left out or the
            collector began anew. None if there is no such step.
    """

    obs: Tree
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    next_obs: Tree
    mask: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    memory: Tensor | None = None
    next_memory: Tensor | None = None
    next_mask: Tensor | None = None
    after_gap: Tensor | None = None

    @property
    def ended(self) -> Tensor:
        """True at the last step of an episode, however it ended."""
        return self.terminated | self.truncated

    def with_extras(self, **extras: Tensor) -> Self:
        """The same rollout with more extras, each ``[T, N, ...]``."""
        for name, extra in extras.items():
            if name in self.extras:
                raise ValueError(
                    f"the rollout already has an extra named {name!r}; "
                    "rename one of the two"
                )
            if extra.shape[: self.terminated.dim()] != self.terminated.shape:
                raise ValueError(
                    f"the extra {name!r} must begin with the axes "
                    f"{list(self.terminated.shape)}, not {list(extra.shape)}"
                )
        return self.replace(extras=self.extras | extras)


@dataclass(frozen=True, kw_only=True)
class Transitions(_Batch):
    """``B`` n-step transitions. Each spans k steps, where k is at most n.

    The target for each is ``reward + discount * V(next_obs)``.

    Attributes:
        obs: the first observation.
        action: the first action.
        reward: the discounted sum of its k rewards.
        discount: γᵏ, or 0 after a termination.
        next_obs: where the last step led.
        index: the slot of the first step, as a NumPy array.
        mask: the legal actions in ``obs``; None if no mask was given.
        next_mask: those in ``next_obs``.
        extras: those of the first step.
        weight: each transition's importance weight; None if drawn uniformly.
    """

    obs: Tree
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tree
    index: np.ndarray
    mask: Tensor | None = None
    next_mask: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    weight: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Snippets:
    """``B`` sequences of up to k steps, each within one episode.

    Attributes:
        obs: ``[k + 1, B, ...]``: the first observation, and where each step
            led. A sequence that ends early repeats its last.
        action: ``[k, B, ...]``, padded in the same way.
        valid: ``[k, B]``, true at the steps that happened.
    """

    obs: Tree
    action: Tensor
    valid: Tensor


def minibatches(
    rollout: Rollout, size: int, rng: np.random.Generator
) -> Iterator[Rollout]:
    """One epoch: each step once, shuffled, in batches of near-equal size.

    A batch is ``[1, B, ...]``, with B at most ``size``. A rollout with a
    memory is divided into whole sequences, ``[T, B, ...]``, with T × B at
    most ``size`` unless one sequence is longer.
    """
    size = whole_number("size", size, 1)
    if rollout.memory is None:
        rollout = rollout.map(lambda x: x.flatten(0, 1)[None])
    length, count = rollout.terminated.shape
    order = to_tensors(rng.permutation(count), rollout.reward.device)
    for columns in order.tensor_split(
        math.ceil(count / max(size // length, 1))
    ):
        yield rollout.map(methodcaller("index_select", 1, columns))
