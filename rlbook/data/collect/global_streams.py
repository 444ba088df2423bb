"""The global random streams, for environments that draw from them.

These are the streams of ``random``, of ``np.random`` and of torch on the CPU.
"""

# ruff: noqa: NPY002

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from rlbook.core.seeds import derive_seed

# NumPy documents these two, but its type stubs leave them out.
_get_generator = np.random.get_bit_generator  # type: ignore[attr-defined]
_set_generator = np.random.set_bit_generator  # type: ignore[attr-defined]


class GlobalStreams:
    """Seeded streams that take the place of the global ones while in use."""

    def __init__(self, seed: int):
        self._seed = seed
        self._states: tuple[Any, ...] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Continue these streams, and put the user's back afterwards."""
        users = _states()
        try:
            if self._states is None:
                _set_generator(np.random.MT19937(0))
                seed_global_streams(self._seed)
            else:
                _install(*self._states)
            yield
        finally:
            self._states = _states()
            _install(*users)


def seed_global_streams(seed: int) -> None:
    """Seed each of the three streams, with unrelated seeds."""
    random.seed(derive_seed(seed, "random"))
    np.random.seed(derive_seed(seed, "np.random"))
    torch.default_generator.manual_seed(derive_seed(seed, "torch"))


def global_streams_position() -> bytes:
    """A value that changes whenever one of the streams is drawn from."""
    states = np.random.get_state(legacy=False), torch.get_rng_state().numpy()
    return pickle.dumps((random.getstate(), *states))


def _states() -> tuple[Any, ...]:
    return (
        random.getstate(),
        _get_generator(),
        np.random.get_state(legacy=False),
        torch.get_rng_state(),
    )


def _install(
    python: Any, generator: Any, numpy: Any, tensor: torch.Tensor
) -> None:
    random.setstate(python)
    # Swapping NumPy's generator is much quicker than setting its state, but
    # forgets the spare normal draw that it sometimes holds.
    _set_generator(generator)
    if numpy["has_gauss"]:
        np.random.set_state(numpy)
    torch.set_rng_state(tensor)
