"""An object's attributes as plain data, which opens without running code.

None, a Python number or a string is stored as it is. Any other value becomes
a node: a list of its kind, the name of its type, and its contents. A value
that is held in two places becomes one node, so it is one value after loading.
"""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping
from enum import Enum
from functools import partial
from inspect import isroutine
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlbook.training.config import Settings
from rlbook.training.optimizer import Adam

Node = list[Any]
Optimizer = Adam | torch.optim.Optimizer
DICTS = dict, OrderedDict, Counter, defaultdict
SEQUENCES = list, tuple, set, frozenset, deque, torch.Size
_ENVS = gym.Env, gym.vector.VectorEnv
# These describe a run and do not change in it, so the class makes them again.
_MADE_BY_CODE = (
    *(type, partial, range, slice, np.dtype, torch.dtype, torch.device),
    *(Settings, gym.Space, *_ENVS),
)


class AttributeWriter:
    """Makes the nodes for ``attributes``, apart from those in ``skip``.

    Attributes:
        unsaved: the type of each value so far that could not be stored.
    """

    def __init__(self, attributes: Mapping[str, Any], skip: Collection[str]):
        self._attributes = attributes
        self._device = getattr(attributes.get("device"), "type", "cpu")
        self.unsaved: list[str] = []
        # By id. Each value is kept too, so that its id is not used again.
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self._unfinished: set[int] = set()
        self._envs_met = 0
        self._skipped = {id(attributes.get(name)) for name in skip}
        own = [v for k, v in attributes.items() if k not in skip]
        self._named = set(map(id, own))
        self._inside = {
            id(item): (module, name)
            for module in own
            if isinstance(module, nn.Module)
            for name, item in members(module).items()
        }

    def node(self, value: Any) -> Any:
        """``value`` as plain data."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        key = id(value)
        self._envs_met += isinstance(value, _ENVS)
        if key in self._unfinished:  # it contains itself
            return self._unsaved(value)
        if key not in self._nodes:
            self._unfinished.add(key)
            kind, *contents = self._contents(value)
            self._nodes[key] = value, [kind, type_name(value), *contents]
            self._unfinished.remove(key)
        return self._nodes[key][1]

    def _contents(self, value: Any) -> Node:
        if id(value) in self._inside:
            module, name = self._inside[id(value)]
            return ["member", self.node(module), name]
        if isinstance(value, nn.Module | Optimizer):
            return self._trained(value)
        if type(value) in DICTS:
            pairs = [(self.node(k), self.node(v)) for k, v in value.items()]
            factory = getattr(value, "default_factory", None)
            return ["dict", pairs, factory and type_name(factory)]
        if type(value) in SEQUENCES or is_named_tuple(type(value)):
            items = list(map(self.node, value))
            return ["sequence", items, getattr(value, "maxlen", None)]
        return self._numbers(value) or self._stream(value) or self._rest(value)

    def _trained(self, value: nn.Module | Optimizer) -> Node:
        # The state of an attribute is stored under the attribute's name.
        is_named = id(value) in self._named
        state = None if is_named else plain(value.state_dict())
        trains = [weight.requires_grad for weight in weights_of(value)]
        if isinstance(value, Optimizer):
            return ["optimizer", state, trains]
        modes = [module.training for module in value.modules()]
        return ["module", state, trains, modes, repr(value)]

    def _numbers(self, value: Any) -> Node | None:
        if isinstance(value, Tensor):
            trains = value.requires_grad and value.is_leaf
            on_device = value.device.type == self._device
            is_weight = isinstance(value, nn.Parameter)
            data = value.detach().cpu()
            return ["tensor", data, trains, on_device, is_weight]
        if type(value) is np.ndarray and value.dtype == object:
            return ["objects", self.node(list(value.flat)), value.shape]
        is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
        if is_numpy and value.dtype.kind in "biufcmMSU":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            array = np.asarray(value)
            data = torch.from_numpy(array.flatten().view(np.uint8))
            return [kind, data, array.dtype.str, array.shape]
        if type(value) is complex:
            return ["complex", value.real, value.imag]
        return ["bytes", value.hex()] if type(value) is bytes else None

    def _stream(self, value: Any) -> Node | None:
        if isinstance(value, np.random.Generator):
            return ["numpy_generator", plain(value.bit_generator.state)]
        if isinstance(value, np.random.RandomState):
            return ["random_state", plain(value.get_state(legacy=False))]
        if isinstance(value, torch.Generator):
            return ["torch_generator", value.get_state(), value.device.type]
        if type(value) is random.Random:
            return ["random", value.getstate()]
        return None

    def _rest(self, value: Any) -> Node:
        if isinstance(value, Enum):
            return ["enum", self.node(value.value)]
        if isinstance(value, Path):
            return ["path", str(value)]
        is_owner = getattr(value, "__dict__", None) is self._attributes
        is_code = isroutine(value) or isinstance(value, _MADE_BY_CODE)
        if is_code or is_owner or id(value) in self._skipped:
            return ["not_stored"]
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return ["state", self.node(value.state_dict())]
        if _is_only_attributes(value):
            # All or nothing. One that holds an environment, as a collector
            # does, would no longer agree with it after loading.
            unsaved, envs = len(self.unsaved), self._envs_met
            fields = {k: self.node(v) for k, v in vars(value).items()}
            if (len(self.unsaved), self._envs_met) == (unsaved, envs):
                return ["object", fields]
            del self.unsaved[unsaved:]
        return self._unsaved(value)[:1]

    def _unsaved(self, value: Any) -> Node:
        self.unsaved.append(type(value).__name__)
        return ["not_stored", type_name(value)]


def plain(state: Any) -> Any:
    """A ``state_dict`` on the CPU, with Python's numbers for NumPy's."""
    if isinstance(state, dict):
        return {key: plain(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(plain, state))
    if isinstance(state, np.ndarray | np.generic):
        return state.tolist()
    return state.cpu() if torch.is_tensor(state) else state


def type_name(value: Any) -> str:
    """The full name of a class or function, or else of the value's class."""
    is_named = isinstance(value, type) or isroutine(value)
    named = value if is_named else type(value)
    module = getattr(named, "__module__", None)
    return f"{module}:{getattr(named, '__qualname__', '')}"


def members(module: nn.Module) -> dict[str, Any]:
    """The layers, parameters and buffers inside ``module``, by name."""
    found: dict[str, Any] = dict(module.named_modules())
    del found[""]
    return (
        found | dict(module.named_parameters()) | dict(module.named_buffers())
    )


def weights_of(part: nn.Module | Optimizer) -> list[Tensor]:
    """The parameters of a module, or those that an optimiser moves."""
    if isinstance(part, nn.Module):
        return list(part.parameters())
    if isinstance(part, Adam):
        return list(part.weights)
    return [p for group in part.param_groups for p in group["params"]]


def is_named_tuple(kind: type) -> bool:
    """Whether ``kind`` was made by ``namedtuple`` or ``NamedTuple``."""
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_only_attributes(value: Any) -> bool:
    """Whether ``vars`` shows all that ``value`` holds."""
    kind = type(value)
    return kind is SimpleNamespace or (
        kind.__new__ is object.__new__
        and hasattr(value, "__dict__")
        and not getattr(kind, "__slots__", ())
    )
