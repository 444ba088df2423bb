"""The device that a run uses, torch's threads and seed, and Ctrl-C."""

import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import torch
from gymnasium import spaces

from rlbook.core.spaces import leaf_spaces
from rlbook.training.config import AgentConfig


def resolve_device(device: str | torch.device, is_heavy: bool) -> torch.device:
    """The device asked for; ``"auto"`` is a GPU only for heavy work."""
    name = "device"
    if device == "auto" and os.environ.get("RLBOOK_DEVICE"):
        name, device = "RLBOOK_DEVICE", os.environ["RLBOOK_DEVICE"]
    if device == "auto":
        return torch.device("cuda" if is_heavy and _gpu_works() else "cpu")
    if cause := _failure(device):
        raise ValueError(
            f"{name} {device!r} is not available ({cause}); use 'cpu', or "
            "install a PyTorch build for that device"
        )
    return torch.device(device)


def _gpu_works() -> bool:
    if not torch.cuda.is_available():
        return False
    if cause := _failure("cuda"):
        warnings.warn(
            f"using the CPU, because PyTorch cannot use this GPU ({cause}); "
            "install a build that supports it, or pass device='cpu'",
            stacklevel=1,
        )
    return not cause


def _failure(device: str | torch.device) -> str | None:
    """Why ``device`` cannot compute, or None if it can."""
    try:
        # The sum runs a kernel, which a card that is too old does not have.
        (torch.zeros(1, device=torch.device(device)) + 1).cpu()
    # Each back end has its own way of being absent.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        return str(error).split(". ")[0].partition("\n")[0] or repr(error)
    return None


def is_heavy_work(space: spaces.Space, config: AgentConfig) -> bool:
    """Whether the networks are large enough to gain from a GPU."""
    shapes = [leaf.shape for _, leaf in leaf_spaces(space)]
    has_image = any(len(s) >= 3 and math.prod(s) > 100 for s in shapes)
    is_wide = max(config.hidden, default=0) >= 512
    return has_image or is_wide or config.num_envs >= 1024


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
