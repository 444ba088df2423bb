"""Hashes of values and of the user's code, the same in every process.

A pickle will not do. It names an importable function without its code, and
holds a notebook's with a file name that differs in every kernel.
"""

import dis
import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.util import resolve_name
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.utils import EzPickle

from rlbook.training.experiments.file_reads import digest_of
from rlbook.training.experiments.user_code import (
    closure_cells,
    code_in,
    is_own,
    is_own_function,
    named_globals,
)

UNKNOWN = "unknown"  # in place of the hash of what cannot be hashed
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_CODE = (FunctionType, type, ModuleType)
# What Python itself puts in a class, and may vary while the code does not.
_NOT_CODE = {"__dict__", "__doc__", "__firstlineno__", "__slotnames__"}
_NOT_CODE |= {"__annotations__", "__module__", "__weakref__", "_abc_impl"}


def fingerprint(value: Any) -> str:
    """Sixteen hex digits for a value. Code in it counts only by its name."""
    return Fingerprints({}).of(value)


class Fingerprints:
    """A hash for each piece of code, and each value, that the roots lead to.

    The user's functions, classes and modules are followed to all that they
    refer to. Installed code counts by its version and its module's file.

    Attributes:
        hashes: by names such as ``"Maze#1.step"``.
        files: the existing files that strings among the values name.
    """

    def __init__(self, roots: dict[str, Any]):
        self.hashes: dict[str, str] = {}
        self.files: set[str] = set()
        self._code: dict[int, str] = {}
        self._queue = list(roots.items())
        # Each value is kept too, or a later one could be given its id.
        self._known: dict[int, tuple[str, Any]] = {}
        self._follows = bool(roots)
        self._uses: Counter[str] = Counter()
        self.hashes["(names)"] = self.of(list(roots))
        for name, value in self._queue:  # the queue grows
            self.hashes[name] = self.of(value)
            # Apart too, so that a counter does not hide a setting beside it.
            for key, item in _fields_of(value).items():
                self.hashes[f"{name}[{self._digest(key)}]"] = self.of(item)

    def of(self, value: Any) -> str:
        """The hash of one value."""
        try:
            return _hash(self._digest(value))
        except Exception:  # such as a structure that is too deep
            return UNKNOWN

    def _digest(self, value: Any) -> str:
        if self._follows and issubclass(type(value), str | PurePath):
            return self._text(str(value))
        if type(value) in _PLAIN:
            return repr(value)
        if issubclass(type(value), _CODE):
            return self._name(value)
        if id(value) not in self._known:
            self._known[id(value)] = "a cycle", value
            parts = [type(value).__name__, *map(self._digest, self._of(value))]
            self._known[id(value)] = _hash("\0".join(parts)), value
        return self._known[id(value)][0]

    def _text(self, text: str) -> str:
        """A string may name a file, or an environment variable."""
        if os.path.isfile(text):  # noqa: PTH113 (it takes any string)
            self.files.add(text)
        is_variable = text.isascii() and text.isupper()
        return repr((text, os.environ.get(text) if is_variable else None))

    def _name(self, code: Any) -> str:
        if id(code) not in self._code:
            name = getattr(code, "__qualname__", code.__name__)
            self._uses[name] += 1  # many functions are called <lambda>
            self._code[id(code)] = name = f"{name}#{self._uses[name]}"
            self._known[id(code)] = name, code
            if self._follows:
                members = _members(code)
                members["(names)"] = repr(list(members))
                self._queue += [(f"{name}.{k}", members[k]) for k in members]
        return self._code[id(code)]

    def _of(self, value: Any) -> Any:
        """The parts that decide a value."""
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return [sorted(value, key=fingerprint)]
        if issubclass(kind, torch.Tensor):
            data = value.detach().cpu().to_dense().contiguous().view(-1)
            return (
                str(value.dtype),
                value.shape,
                data.view(torch.uint8).numpy(),
            )
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            total = hashlib.sha256(value.tobytes()).digest()
            return str(value.dtype), value.shape, total
        if kind is CodeType:
            names = value.co_names, value.co_varnames, value.co_freevars
            body = value.co_code, value.co_exceptiontable, value.co_argcount
            return body, value.co_consts, repr(names)
        return _state_of(value)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _fields_of(value: Any) -> dict[Any, Any]:
    """The items of a small dict, or the attributes of a plain object."""
    kind = type(value)
    if kind.__getstate__ is object.__getstate__ and is_own(kind.__module__):
        value = getattr(value, "__dict__", None)
    is_small = isinstance(value, dict) and len(value) <= 100
    return dict(value) if is_small else {}


def _members(code: Any) -> dict[str, Any]:
    """What decides how a function, a class or a module behaves."""
    if isinstance(code, FunctionType):
        # Even an installed function may wrap one of the user's.
        cells = closure_cells(code).items()
        found = {name: cell.cell_contents for name, cell in cells}
        if not is_own_function(code):
            return found | _release(code.__module__)
        defaults = code.__defaults__, code.__kwdefaults__
        own = {"(code)": code.__code__, "(defaults)": defaults}
        own |= {f"({k})": v for k, v in vars(code).items()}
        return own | found | named_globals(code) | dict(_imports(code))
    module = code.__name__
    if isinstance(code, type):  # one that is written in C may have none
        module = getattr(code, "__module__", "builtins")
    if not is_own(module):
        return _release(module)
    members = dict(sorted(vars(code).items()))
    if isinstance(code, type):
        members = {k: v for k, v in members.items() if k not in _NOT_CODE}
        return members | {"(bases)": (code.__bases__,)}
    return {k: v for k, v in members.items() if not k.startswith("__")}


def _release(module: str | None) -> dict[str, Any]:
    name = module or "builtins"
    package = sys.modules.get(name.partition(".")[0])
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    version = str(getattr(package, "__version__", ""))
    source = digest_of(file) if file.endswith(".py") else None
    return {"(release)": f"{name} {version} {source}"}


def _imports(function: FunctionType) -> Iterator[tuple[str, ModuleType]]:
    """The modules that the import statements inside a function bring."""
    package = function.__globals__.get("__package__")
    for code in code_in(function.__code__):
        steps = [
            x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"
        ]
        for level, names, step in zip(
            steps, steps[1:], steps[2:], strict=False
        ):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):  # perhaps only workers have it
                    name = "." * level.argval + step.argval
                    name = resolve_name(name, package)
                    __import__(name, fromlist=names.argval or ())
                    yield f"(import {name})", import_module(name)


def _state_of(value: Any) -> Any:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is property:
        return value.fget, value.fset
    if kind is cached_property:
        return (value.func,)
    if hasattr(kind, "__func__"):  # a bound method
        return value.__self__, value.__func__
    if issubclass(kind, Space):  # its generator is unseeded, and unused
        unused = np.random.Generator | None
        return kind, {
            k: x for k, x in vars(value).items() if not isinstance(x, unused)
        }
    if issubclass(kind, EzPickle):  # its pickle holds only its arguments
        return kind, vars(value)
    if value is os.environ:  # only the variables that are named count
        return ()
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as a lock, or an open file
        return kind, getattr(value, "__dict__", None)
    if isinstance(reduced, str):  # a global, such as a cached function
        return reduced, getattr(value, "__wrapped__", None)
    return [list(x) if isinstance(x, Iterator) else x for x in reduced]
