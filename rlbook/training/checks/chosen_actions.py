"""Refusing what a user's ``choose`` returned, if it holds no legal actions."""

import math
from typing import Any

import torch
from gymnasium import spaces

from rlbook.core.spaces import action_leaves, follow, leaf_spaces


def check_chosen(actions: Any, obs: Any, mask: Any, agent: Any) -> None:
    """Raise an error that says what ``choose`` must return."""
    space, (route, _) = (
        agent.action_space,
        leaf_spaces(agent.observation_space)[0],
    )
    shape = [len(follow(obs, route))]
    if not (is_discrete := isinstance(space, spaces.Discrete)):
        shape.append(sum(math.prod(x.shape) for x in action_leaves(space)))
    if not torch.is_tensor(actions):
        wanted = f"a tensor, not a {type(actions).__name__}"
    elif list(actions.shape) != shape:
        wanted = f"shape {shape}, not {list(actions.shape)}"
    elif not actions.isfinite().all():
        wanted = "finite numbers, not NaN or infinity"
    elif not is_discrete:
        return
    elif actions.is_floating_point() or (actions != actions % space.n).any():
        wanted = f"integers from 0 to {space.n - 1}, not {actions.tolist()}"
    elif (
        mask is not None and not mask.gather(1, actions[:, None].long()).all()
    ):
        wanted = "only actions that its mask allows"
    else:
        return
    raise ValueError(f"{type(agent).__name__}.choose must return {wanted}")
