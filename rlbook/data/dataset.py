"""Fetching a batch by its indices."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rlbook.core.checks import checked_indices
from rlbook.core.spaces import Tree, tree_map
from rlbook.data.batches import Rollout


class BatchDataset(Dataset):
    """Items that are fetched many at a time, by one lookup in each tensor.

    ``dataset[indices]`` has the form of ``data``, and its leading axes are
    those of ``indices``.

    Args:
        data: a :class:`Rollout`, whose step t of environment n becomes item
            t × N + n; or dicts and tuples of tensors, with an item a row.
    """

    def __init__(self, data: Rollout | Tree):
        self._is_rollout = isinstance(data, Rollout)
        if self._is_rollout:
            parts = {k: v for k, v in vars(data).items() if v is not None}
            data = tree_map(lambda leaf: leaf.flatten(0, 1), parts)
        self._data = tree_map(_with_rows, data)
        leaves: list[Tensor] = []
        tree_map(leaves.append, self._data)
        lengths = sorted({len(leaf) for leaf in leaves})
        if len(lengths) != 1:
            raise ValueError(
                f"all parts of the data must have one length, not {lengths}"
            )
        self._length = lengths[0]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, indices: ArrayLike) -> Any:
        rows = torch.tensor(checked_indices(indices, self._length))
        batch = tree_map(lambda leaf: _rows_of(leaf, rows), self._data)
        return Rollout(**batch) if self._is_rollout else batch

    def loader(self, sampler: Iterable[list[int]], **options: Any) -> Any:
        """A ``DataLoader`` that fetches each of a sampler's batches whole.

        ``options`` are the loader's own, such as ``num_workers``.
        """
        # Or each epoch would take a number from torch's global stream.
        defaults: Any = {
            "generator": torch.Generator(),
            "collate_fn": _as_it_is,
        }
        return DataLoader(self, None, sampler=sampler, **defaults | options)


def _with_rows(leaf: Any) -> Tensor:
    if not (isinstance(leaf, Tensor | np.ndarray) and leaf.ndim):
        raise TypeError(
            "data must be a Rollout, or dicts and tuples of tensors or arrays "
            f"with an axis or more, but holds a {type(leaf).__name__}"
        )
    return torch.as_tensor(leaf)


def _rows_of(leaf: Tensor, rows: Tensor) -> Tensor:
    found = leaf.index_select(0, rows.flatten().to(leaf.device))
    return found.reshape(rows.shape + leaf.shape[1:])


def _as_it_is(batch: Any) -> Any:
    return batch
