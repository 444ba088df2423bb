"""Closing the gaps that resets and waiting agents leave in a recording."""

import numpy as np

from rlbook.core.spaces import Tree, tree_map


def trimmed(arrays: Tree, real: np.ndarray, steps: int) -> Tree:
    """The first ``steps`` real transitions of each environment."""
    rows = np.argsort(~real, axis=0, kind="stable")[:steps]
    envs = np.arange(real.shape[1])
    return tree_map(lambda array: array[rows, envs], arrays)


def packed(arrays: Tree, real: np.ndarray, steps: int) -> Tree:
    """The first ``steps`` × N real transitions, whoever made them.

    The environments' stretches are laid end to end and cut into columns.
    Each stretch ends in a truncation, so no return runs into the next.
    """
    total = steps * real.shape[1]
    rows, envs = (index[:total] for index in real.nonzero())
    order = np.argsort(envs, kind="stable")
    is_last = np.append(np.diff(envs[order]) != 0, True)
    rows, envs, is_last = (
        np.ascontiguousarray(x.reshape(-1, steps).T)
        for x in (rows[order], envs[order], is_last)
    )
    arrays = tree_map(lambda array: array[rows, envs], arrays)
    arrays["truncated"] |= is_last & ~arrays["terminated"]
    return arrays
