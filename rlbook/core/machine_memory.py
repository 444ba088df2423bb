"""How much memory this process could have, and refusing to need more."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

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
