"""Loading an agent with other settings than those that it was saved with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import torch


def changed_config(config: Any, changes: dict[str, Any], steps: int) -> Any:
    """``config`` with the changes that a trained agent can take."""
    kept = {"seed", "auxiliary", "bonus"} - asdict(config).keys()
    for name in changes.keys() & kept:
        raise ValueError(f"load cannot change the {name} of a saved agent")
    new = type(config).from_keywords(asdict(config) | changes)
    for name in changes:
        was = getattr(config, name)
        if config.is_fixed(name) and getattr(new, name) != was:
            raise ValueError(
                f"load cannot change {name}, on which the saved state "
                f"depends; it is {was!r}"
            )
    has_annealed = 0 < getattr(new, "anneal_steps", 0) <= steps
    if has_annealed and new.anneal_steps != config.anneal_steps:
        raise ValueError(
            "anneal_steps counts from the start of the run, so it must be "
            f"above the {steps:,} steps that were taken"
        )
    if has_annealed and new.lr != config.lr and "final_lr" not in changes:
        raise ValueError(
            f"lr would have no effect: it has moved to final_lr over the "
            f"first {new.anneal_steps:,} steps. Add anneal_steps=0"
        )
    if "num_envs" in changes and "rollout_steps" not in changes:
        return replace(new, num_envs=config.num_envs).with_num_envs(
            new.num_envs
        )
    return new


@contextmanager
def keeping_changes(agent: Any, unchanged: Any) -> Iterator[None]:
    """Let a checkpoint restore all but what the changed settings decide.

    ``agent`` and ``unchanged`` are newly built, with the new settings and with
    the saved ones. A number in which they differ comes from a changed setting.
    """
    old, new = (x._networks().state_dict() for x in (unchanged, agent))
    if old.keys() != new.keys() or any(
        torch.is_tensor(x) and x.shape != new[name].shape
        for name, x in old.items()
    ):
        raise ValueError("load cannot make changes that alter the networks")
    attributes = {
        name: value
        for name, value in vars(agent).items()
        if isinstance(value, int | float | str)
        and vars(unchanged).get(name) != value
    }
    rates = {
        name: optimizer.lr
        for name, optimizer in agent._optimizers().items()
        if optimizer.lr != getattr(vars(unchanged).get(name), "lr", None)
    }
    yield
    vars(agent).update(attributes)
    for name, optimizer in agent._optimizers().items():
        optimizer.lr = rates.get(name, optimizer.lr)
        optimizer.follow_schedule(agent.steps)
