"""Saving and restoring all the attributes of an agent."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import nn

from rlbook.training.checkpoints.attribute_reader import (
    AttributeReader,
    NotBuiltError,
    load_state,
)
from rlbook.training.checkpoints.attribute_writer import (
    AttributeWriter,
    Optimizer,
    plain,
)
from rlbook.training.checkpoints.migrations import ATTRIBUTES


def part_states(
    parts: Mapping[str, Any], skip: Collection[str] = ()
) -> dict[str, Any]:
    """An object's attributes, apart from those in ``skip``, as plain data.

    The state of each network, optimiser and NumPy generator is under its name.
    """
    states: dict[str, Any] = {ATTRIBUTES: {}}
    writer = AttributeWriter(parts, skip)
    for name, part in parts.items():
        if name in skip:
            continue
        if isinstance(part, np.random.Generator):
            states[name] = plain(part.bit_generator.state)
        elif isinstance(part, nn.Module | Optimizer):
            states[name] = plain(part.state_dict())
        states[ATTRIBUTES][name] = writer.node(part)
        if writer.unsaved:
            warnings.warn(
                f"a checkpoint cannot hold the {writer.unsaved[0]} in "
                f"self.{name}. Give its class state_dict and load_state_dict; "
                f"or, if it need not be saved, add {name!r} to your class's "
                "not_saved",
                stacklevel=1,
            )
            writer.unsaved.clear()
    return states


def restore_parts(
    parts: dict[str, Any], states: dict[str, Any], skip: Collection[str] = ()
) -> None:
    """The inverse of ``part_states``. It sets the entries of ``parts``."""
    nodes = {k: v for k, v in states[ATTRIBUTES].items() if k not in skip}
    reader = AttributeReader(nodes, parts)
    for name, node in nodes.items():
        try:
            parts[name] = reader.value(node)
        except NotBuiltError as error:
            warnings.warn(
                f"self.{name} was not restored: it held a {error}, and a "
                "checkpoint holds no code to make one. Make it in __init__ or "
                "build, and load again",
                stacklevel=1,
            )
    for name, part in parts.items():
        if name in skip:
            continue
        if isinstance(part, np.random.Generator):
            part.bit_generator.state = states[name]
        elif isinstance(part, nn.Module | Optimizer):
            load_state(part, states[name])


def names_not_saved(owner: object) -> set[str]:
    """All that the classes of ``owner`` list in their ``not_saved``."""
    lists = (vars(kind).get("not_saved", ()) for kind in type(owner).__mro__)
    return {x for y in lists for x in ([y] if isinstance(y, str) else y)}
