"""Which code is the user's own, and which values that code refers to."""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from importlib.metadata import distributions
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_LIBRARIES = {"rlbook", "gymnasium", "numpy", "torch"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_modified: dict[str, int] = {}
_edits = 0


def is_own(module: str | None) -> bool:
    """Whether a module is the user's, and not part of an installed package."""
    top = (module or "__main__").partition(".")[0]
    if top in _LIBRARIES or top in sys.builtin_module_names:
        return False
    if top.startswith("namedtuple_"):  # the methods that Python writes
        return False
    # Asking a lazy module for an attribute could make it import more.
    space = getattr(sys.modules.get(top), "__dict__", {})
    place = next(iter(space.get("__path__", ())), space.get("__file__"))
    if place is None or top == "__main__":
        return top not in sys.stdlib_module_names
    return not _is_installed(place)


@cache
def _is_installed(place: str) -> bool:
    path = Path(place)
    return (
        path.is_relative_to(_STANDARD_LIBRARY)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.name in _installed_in(path.parent)
    )


@cache
def _installed_in(folder: Path) -> set[str]:
    """What ``pip install --target`` has put in a folder."""
    packages = distributions(path=[str(folder)])
    records = (package.read_text("RECORD") for package in packages)
    lines = (line for text in records for line in (text or "").splitlines())
    return {line.partition(",")[0].partition("/")[0] for line in lines}


def is_own_function(value: Any) -> bool:
    """Whether the user wrote it, whatever ``functools.wraps`` has set."""
    return type(value) is FunctionType and is_own(
        value.__globals__.get("__name__")
    )


def named_globals(function: FunctionType) -> dict[str, Any]:
    """The global variables that a function may use."""
    space = dict(function.__globals__)
    names = set(_global_names(function.__code__))
    if names & {"eval", "exec", "globals"}:
        names |= {name for name in space if not name.startswith("_")}
    return {name: space[name] for name in sorted(names & space.keys())}


@lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> frozenset[str]:
    """Not ``co_names``, which holds the names of attributes too."""
    return frozenset(
        step.argval
        for inner in code_in(code)
        for step in dis.get_instructions(inner)
        if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")
    )


def closure_cells(function: FunctionType) -> dict[str, Any]:
    """The cells of a function's closure that have a value."""
    cells = zip(
        function.__code__.co_freevars, function.__closure__ or (), strict=True
    )
    return {name: cell for name, cell in cells if cell != type(cell)()}


def code_in(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def patches() -> dict[str, FunctionType]:
    """The user's functions that have been put into rlbook's own code."""
    found = {}
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] != "rlbook":
            continue
        members = dict(vars(module))
        for key, kind in vars(module).items():
            if isinstance(kind, type) and kind.__module__ == name:
                members |= {f"{key}.{k}": v for k, v in vars(kind).items()}
        for key, member in members.items():
            if is_own_function(function := _unwrapped(member)):
                found[f"{name}.{key}"] = function
    return dict(sorted(found.items()))


def _unwrapped(member: Any) -> Any:
    """The function inside a property, a static method or the like."""
    kind = type(member)
    if kind is staticmethod or kind is classmethod:
        return member.__func__
    if kind is property:
        return member.fget
    return member.func if kind is partial else member


def count_edits() -> int:
    """How often the file of one of the user's modules was seen to change."""
    global _edits
    modules = sys.modules.copy()
    own = set(filter(is_own, {name.partition(".")[0] for name in modules}))
    for name, module in modules.items():
        if name.partition(".")[0] in own:
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and Path(file).exists():
                time = Path(file).stat().st_mtime_ns
                _edits += _modified.get(file, time) != time
                _modified[file] = time
    return _edits
