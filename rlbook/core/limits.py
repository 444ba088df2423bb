"""The largest sizes that are accepted, and the memory that a run may need."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

LIMITS = {
    "each width in hidden": 250_000,
    "lstm_units": 100_000,
    "num_critics": 10_000,
    "num_envs": 100_000,
    "num_envs of a vector environment": 10_000_000,
    "num_tasks × num_envs": 100_000,
    "rollout_steps": 10_000_000,
    "batch_size": 10_000_000,
    "n_step": 100_000,
    "workers": 1_024,
    "threads": 1_024,
    "one-hot features": 5_000_000,
    "the policy's outputs": 5_000_000,
    "seeds": 100_000,
    "episodes": 10_000_000,
}
_CONTAINER_LIMITS = (
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)


class Need(NamedTuple):
    """A lower bound on the memory of one part of a run.

    Attributes:
        part: its name, with the settings that decide its size.
        size: in bytes.
    """

    part: str
    size: int

    def __str__(self) -> str:
        return f"{self.part} would need at least {_in_units(self.size)}"


def machine_memory() -> float:
    """In bytes: the machine's, or its container's. Infinite if unknown."""
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):  # Windows has none
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(needs: Iterable[Need]) -> None:
    """Raise if ``needs`` exceed main memory and the GPU's together."""
    needs = list(needs)
    total, memory = sum(need.size for need in needs), machine_memory()
    # Only now, since asking about a GPU is slow.
    if total > memory and torch.cuda.is_available():
        memory += torch.cuda.get_device_properties().total_memory
    if total > memory:
        largest = max(needs, key=lambda need: need.size)
        raise ValueError(
            f"{largest} of memory, and the whole run {_in_units(total)}, but "
            f"this machine has {_in_units(memory)}; use smaller sizes"
        )


def _in_units(size: float) -> str:
    if size < 1e9:
        return f"{size / 1e6:,.1f} MB"
    return f"{size / 1e9:,.1f} GB"


def check_limit(name: str, value: int, need: Need | None = None) -> int:
    """``value``, if it is within the limit of that name.

    The error also gives ``need``, the memory that the value would take.
    """
    if value > LIMITS[name]:
        memory = f" ({need} of memory)" if need else ""
        raise ValueError(
            f"{name} must be at most {LIMITS[name]:,}, not {value:,}{memory}"
        )
    return value
