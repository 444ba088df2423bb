"""Keeping one run from changing another, or the caller's objects."""

import io
import pickle
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from gymnasium.utils import EzPickle

from rlbook.core.seeds import derive_seed
from rlbook.data.collect.global_streams import GlobalStreams
from rlbook.data.collect.sources import AnyEnv
from rlbook.training.experiments.user_code import (
    closure_cells,
    is_own_function,
    named_globals,
)

_LOCKS = type(threading.Lock()), type(threading.RLock())
_NEVER_COPIED = type, ModuleType, FunctionType, io.TextIOWrapper


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global streams of Python, NumPy and torch, for a while."""
    with ExitStack() as stack:
        if torch.cuda.is_initialized():
            cuda_state = torch.cuda.get_rng_state()
            stack.callback(torch.cuda.set_rng_state, cuda_state)
        else:  # asking for its state would open a context
            stack.callback(torch.cuda.manual_seed, torch.initial_seed())
        streams = GlobalStreams(derive_seed(seed, "run"))
        stack.enter_context(streams.in_use())
        torch.cuda.manual_seed(torch.initial_seed())  # opens no context
        yield


@contextmanager
def own_copy(value: Any) -> Iterator[Any]:
    """A deep copy of a value, and of all that its functions refer to.

    Functions and classes stay themselves, since they may share variables.
    Inside the block the functions' global, closure and default values are
    replaced by copies. Afterwards the originals are put back.
    """
    kept: list[Any] = []
    box = [value]
    variables = [(partial(box.__setitem__, 0), value)]
    copied, seen = [], set()
    for assign, original in variables:  # the list grows
        if type(original) not in _LOCKS and _can_copy(original, kept):
            copied.append((assign, original))
        for function in kept:
            if id(function) not in seen and type(function) is FunctionType:
                seen.add(id(function))
                variables += _variables_of(function)
    # One pickle for all, so that what was one object is still one object.
    stream = io.BytesIO()
    _Copier(stream, kept).dump([original for _, original in copied])
    copies = _Reader(io.BytesIO(stream.getvalue()), kept).load()
    with ExitStack() as stack:
        for (assign, original), copy in zip(copied, copies, strict=True):
            stack.callback(assign, original)
            assign(copy)
        yield box[0]


def _variables_of(function: FunctionType) -> list[tuple[Any, Any]]:
    """How to assign to each variable of a function, and its value."""
    if not is_own_function(function):
        return []
    found = [
        (partial(function.__globals__.__setitem__, name), value)
        for name, value in named_globals(function).items()
    ]
    for cell in closure_cells(function).values():
        assign = partial(setattr, cell, "cell_contents")
        found.append((assign, cell.cell_contents))
    for name in ("__defaults__", "__kwdefaults__"):
        assign = partial(setattr, function, name)
        found.append((assign, getattr(function, name)))
    return found


def _can_copy(value: Any, kept: list[Any]) -> bool:
    copier = _Copier(_Nowhere(), kept)
    try:
        copier.dump(value)
    except Exception as error:  # an object's own pickling may raise anything
        if copier.env is not None:
            warnings.warn(
                f"this {type(copier.env).__name__} cannot be copied "
                f"({error}), so the runs share it, and one may change the "
                "next; pass a function that makes a new one",
                stacklevel=1,
            )
        return False
    return True


@dataclass(frozen=True)
class Portable:
    """Holds a value, and takes it whole to another process."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        # As bytes, which joblib does not turn into read-only shared arrays.
        stream = io.BytesIO()
        _Pickler(stream).dump(self.value)
        return _unpack, (stream.getvalue(),)


def _unpack(pickled: bytes) -> Portable:
    return Portable(pickle.loads(pickled))


class _Pickler(cloudpickle.Pickler):
    """Also takes locks, and the state that ``EzPickle`` leaves out."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            return _new_lock, (type(value) is type(threading.RLock()),)
        if isinstance(value, EzPickle):
            remake = _remake, (type(value), value.__getstate__())
            return *remake, _picklable_state(value), None, None, _update
        return super().reducer_override(value)


class _Copier(_Pickler):
    """Pickles within one process, so code need not be pickled."""

    def __init__(self, file: Any, kept: list[Any]):
        super().__init__(file)
        self.kept = kept
        self.env: Any = None  # the last environment that it met

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if issubclass(kind, _NEVER_COPIED) or kind is object:
            self.kept.append(value)
            return len(self.kept) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, AnyEnv):
            self.env = value
        elif type(getattr(type(value), "__del__", None)) is FunctionType:
            # The end of the copy would close what the original still uses.
            raise TypeError(f"it holds an open {type(value).__name__}")
        return super().reducer_override(value)


class _AttributeTester(_Copier):
    """Stops at the environment, to which an attribute may refer back."""

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, EzPickle):
            return 0
        return super().persistent_id(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any, kept: list[Any]):
        super().__init__(file)
        self.kept = kept

    def persistent_load(self, index: int) -> Any:
        return self.kept[index]


class _Nowhere:
    def write(self, data: Any) -> None:
        """Discard the data."""


def _picklable_state(env: EzPickle) -> dict[str, Any]:
    """Its attributes, less those that only its constructor can make."""
    state = {}
    for name, value in vars(env).items():
        try:
            _AttributeTester(_Nowhere(), []).dump(value)
        except Exception:  # such as the handle of a simulator
            continue
        state[name] = value
    return state


def _new_lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


def _remake(kind: type, arguments: dict[str, Any]) -> Any:
    env: Any = object.__new__(kind)
    env.__setstate__(arguments)
    return env


def _update(env: Any, state: dict[str, Any]) -> None:
    vars(env).update(state)
