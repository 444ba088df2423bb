"""Context managers for torch's threads and seed, and for Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import torch


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Fix the thread count, on which the rounding of sums depends."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's global CPU stream, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. A second one acts at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = signal.default_int_handler
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return
    interrupted = False

    def hold_back(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold_back)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        # The same key press may have broken the block, by ending a worker.
        if interrupted and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt
