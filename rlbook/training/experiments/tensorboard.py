"""Rows of a history, as TensorBoard's event files."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from rlbook.core.files import PathLike


class TensorBoard:
    """Writes each metric against ``steps``. It needs that extra.

    Args:
        folder: where the event files go.
        after: the steps of a run that is being resumed. TensorBoard then
            hides whatever the folder held beyond them.
    """

    def __init__(self, folder: PathLike, after: int | None = None):
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise RuntimeError(
                "logging to TensorBoard needs its package: pip install "
                "tensorboard"
            ) from None
        self._writer = SummaryWriter(
            str(Path(folder).expanduser()),
            purge_step=None if after is None else after + 1,
            flush_secs=10,
        )

    def write(self, row: Mapping[str, float]) -> None:
        """Log one row. A NaN, as where no episode ended, is left out."""
        if "steps" not in row:
            raise ValueError("a row needs an entry named 'steps'")
        for name, value in row.items():
            if not hasattr(value, "__float__"):
                raise TypeError(f"{name} must be a number, not {value!r}")
            if name != "steps" and not math.isnan(value):
                self._writer.add_scalar(name, value, int(row["steps"]))

    def close(self) -> None:
        """Write out what is waiting."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
