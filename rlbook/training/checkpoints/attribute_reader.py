"""From the nodes of ``attribute_writer`` back to values.

A file names no code to run. So a module, an optimiser or an object of the
user's is restored into the one that the class has just built in its place.
"""

import copy
import random
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from rlbook.training.checkpoints.attribute_writer import (
    DICTS,
    SEQUENCES,
    Node,
    Optimizer,
    is_named_tuple,
    members,
    type_name,
    weights_of,
)

_BUILT_IN: dict[str, Any] = {
    type_name(kind): kind
    for kind in (*DICTS, *SEQUENCES, int, float, str, SimpleNamespace)
}
_BIT_GENERATORS = {
    name: getattr(np.random, name)
    for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


class NotBuiltError(Exception):
    """A stored value needs an object that the class has not built."""


class AttributeReader:
    """Makes the values of ``nodes``, for an object that has ``attributes``."""

    def __init__(self, nodes: dict[str, Any], attributes: Mapping[str, Any]):
        self._device = attributes.get("device", "cpu")
        self._modules = [
            part for part in attributes.values() if isinstance(part, nn.Module)
        ]
        self._values: dict[int, Any] = {}
        # For each node, the objects that now stand where it stood.
        self._candidates: dict[int, dict[int, Any]] = defaultdict(dict)
        for name, node in nodes.items():
            self._match(node, attributes.get(name))
        # Each object serves one node, and those with least choice go first.
        self._built: dict[int, Any] = {}
        taken: set[int] = set()
        by_choice = sorted(self._candidates.items(), key=lambda x: len(x[1]))
        for key, objects in by_choice:
            if free := [x for x in objects if x not in taken]:
                self._built[key] = objects[free[0]]
                taken.add(free[0])

    def value(self, node: Any) -> Any:
        """What ``node`` stands for."""
        if not isinstance(node, list):
            return node
        if id(node) not in self._values:
            kind, name, *contents = node
            read = getattr(self, f"_read_{kind}")
            built = self._built.get(id(node))
            self._values[id(node)] = read(name, built, *contents)
        return self._values[id(node)]

    def _match(self, node: Any, built: Any) -> None:
        if not isinstance(node, list) or node[0] == "member":
            return
        kind, name, *contents = node
        # Any two optimisers or modules may fit the same state.
        families: Any = {"module": nn.Module, "optimizer": Optimizer}
        family = families.get(kind, ())
        if type_name(built) != name and not isinstance(built, family):
            return
        if kind in ("not_stored", "enum"):  # it may stand in many places
            self._candidates[id(node)][id(node)] = built
            return
        self._candidates[id(node)][id(built)] = built
        pairs: Any = ()
        if kind == "sequence":
            pairs = zip(contents[0], built, strict=False)
        elif kind == "dict":
            pairs = self._matched_entries(contents[0], built)
        elif kind == "object":
            pairs = ((v, vars(built).get(k)) for k, v in contents[0].items())
        elif kind == "state":
            pairs = [(contents[0], built.state_dict())]
        for pair in pairs:
            self._match(*pair)

    def _matched_entries(self, pairs: list[Any], built: Any) -> list[Any]:
        """Entries match by key, or by position if the key is not plain."""
        others = [*built.values(), *[None] * len(pairs)]
        matched = []
        for (key, item), other in zip(pairs, others, strict=False):
            is_plain = not isinstance(key, list)
            matched.append((item, built.get(key) if is_plain else other))
        for (key, _), other in zip(pairs, built, strict=False):
            matched.append((key, other))
        return matched

    def _read_not_stored(self, name: str, built: Any) -> Any:
        if built is None:
            raise NotBuiltError(name.rpartition(":")[2])
        return built

    def _read_member(self, name: str, _: Any, parent: Node, key: str) -> Any:
        return members(self.value(parent))[key]

    def _read_module(
        self,
        name: str,
        built: Any,
        state: Any,
        trains: list[bool],
        modes: list[bool],
        layers: str,
    ) -> nn.Module:
        if built is None:  # perhaps a copy of a network, made in training
            known = (x for part in self._modules for x in part.modules())
            alike = (
                x for x in known if type_name(x) == name and repr(x) == layers
            )
            built = copy.deepcopy(next(alike, None))
        module = self._read_optimizer(name, built, state, trains)
        for layer, mode in zip(module.modules(), modes, strict=False):
            layer.training = mode
        return module

    def _read_optimizer(
        self, name: str, built: Any, state: Any, trains: list[bool]
    ) -> Any:
        part = self._read_not_stored(name, built)
        for weight, flag in zip(weights_of(part), trains, strict=True):
            weight.requires_grad_(flag)
        if state is not None:
            load_state(part, state)
        return part

    def _read_dict(
        self, name: str, built: Any, pairs: list[Any], factory: str | None
    ) -> Any:
        mapping = _BUILT_IN[name]()
        if factory is not None:
            mapping.default_factory = _BUILT_IN.get(factory) or (
                self._read_not_stored(name, built).default_factory
            )
        for key, item in pairs:
            try:
                mapping[self.value(key)] = self.value(item)
            except NotBuiltError as error:  # the other entries can be kept
                warnings.warn(
                    f"a dict's entry was not restored: it held a {error}, and "
                    "a checkpoint holds no code to make one",
                    stacklevel=1,
                )
        return mapping

    def _read_sequence(
        self, name: str, built: Any, items: list[Any], maxlen: int | None
    ) -> Any:
        values = map(self.value, items)
        if name not in _BUILT_IN:
            kind = _record_class(name) if built is None else type(built)
            return tuple.__new__(kind, values)
        kind = _BUILT_IN[name]
        return deque(values, maxlen) if kind is deque else kind(values)

    def _read_object(self, name: str, built: Any, fields: dict) -> Any:
        values = {key: self.value(node) for key, node in fields.items()}
        if _BUILT_IN.get(name) is SimpleNamespace and built is None:
            built = SimpleNamespace()
        elif built is None:
            built = object.__new__(_record_class(name))
        elif type(built).__setattr__ is not object.__setattr__:
            built = copy.copy(built)  # a frozen one may be a shared constant
        vars(built).update(values)
        return built

    def _read_state(self, name: str, built: Any, state: Node) -> Any:
        part = self._read_not_stored(name, built)
        # It moves its own tensors to where they belong.
        device, self._device = self._device, "cpu"
        try:
            part.load_state_dict(self.value(state))
        finally:
            self._device = device
        return part

    def _read_tensor(
        self,
        name: str,
        built: Any,
        data: torch.Tensor,
        trains: bool,
        on_device: bool,
        is_weight: bool,
    ) -> torch.Tensor:
        if built is None:
            data = data.to(self._device if on_device else "cpu")
        else:
            data = data.to(built.device)
        if built is not None and (is_weight or trains) and built.is_leaf:
            # In place, since an optimiser may hold it.
            if (built.shape, built.dtype) == (data.shape, data.dtype):
                built.detach().copy_(data)
            else:
                built.data = data
            return built.requires_grad_(trains)
        if is_weight:
            return nn.Parameter(data, trains)
        return data.requires_grad_(trains)

    def _read_array(
        self, name: str, _: Any, data: Any, kind: str, shape: Any
    ) -> np.ndarray:
        return np.frombuffer(data.numpy(), kind).reshape(shape).copy()

    def _read_scalar(self, *node: Any) -> Any:
        return self._read_array(*node)[()]

    def _read_objects(self, name: str, _: Any, items: Node, shape: Any) -> Any:
        return np.fromiter(self.value(items), object).reshape(shape)

    def _read_complex(self, name: str, _: Any, *parts: float) -> complex:
        return complex(*parts)

    def _read_bytes(self, name: str, _: Any, digits: str) -> bytes:
        return bytes.fromhex(digits)

    def _read_path(self, name: str, _: Any, text: str) -> Path:
        return Path(text)

    def _read_enum(self, name: str, built: Any, value: Any) -> Enum:
        kind = type(self._read_not_stored(name, built))
        return kind(self.value(value))

    def _read_numpy_generator(self, name: str, built: Any, state: Any) -> Any:
        if built is None:
            kind = _BIT_GENERATORS[state["bit_generator"]]
            built = np.random.Generator(kind())
        built.bit_generator.state = state
        return built

    def _read_random_state(self, name: str, built: Any, state: Any) -> Any:
        kind = _BIT_GENERATORS[state["bit_generator"]]
        generator = built or np.random.RandomState(kind())
        generator.set_state(state)
        return generator

    def _read_random(self, name: str, built: Any, state: Any) -> Any:
        generator = built or random.Random()
        generator.setstate(state)
        return generator

    def _read_torch_generator(
        self, name: str, built: Any, state: Any, device: str
    ) -> torch.Generator:
        if built is None:
            built = torch.Generator("cpu" if device == "cpu" else self._device)
        if built.device.type != device:  # each device has its own algorithm
            raise NotBuiltError(f"Generator on {device}")
        return built.set_state(state)


def load_state(part: nn.Module | Optimizer, state: dict[str, Any]) -> None:
    """Load a ``state_dict`` onto the part's own device."""
    if isinstance(part, torch.optim.Optimizer):
        # Whether Adam is fused belongs to the device, not to the run.
        for group in state["param_groups"]:
            group["fused"] = part.defaults.get("fused")
    part.load_state_dict(state)


def _record_class(name: str) -> Any:
    """A dataclass or named tuple, from a module that is imported already."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_class = isinstance(found, type)
    if not (is_class and (is_dataclass(found) or is_named_tuple(found))):
        raise NotBuiltError(path)
    return found
