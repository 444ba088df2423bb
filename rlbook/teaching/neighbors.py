"""A picture of which images an encoder takes to be alike."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from torch import nn

from rlbook.auxiliary import encode, nearest_neighbors
from rlbook.core.checks import to_array
from rlbook.networks.encoders.images import has_channels_last, is_image


def draw_neighbors(
    encoder: nn.Module,
    queries: Any,
    images: Any,
    count: int = 4,
    ax: Axes | None = None,
) -> Axes:
    """A row for each query: itself, and then the nearest of ``images``.

    Both are batches of uint8 images. A stack shows its last frame.
    """
    queries, images = to_array(queries), to_array(images)
    space = spaces.Box(0, 255, images.shape[1:], np.uint8)
    if not is_image(space) or images.dtype != np.uint8:
        raise ValueError(
            "images must be a batch of uint8 pictures, not "
            f"{images.dtype} of shape {list(images.shape)}"
        )
    features = encode(encoder, queries), encode(encoder, images)
    nearest = nearest_neighbors(*features, count).numpy()
    ax = ax or plt.subplots()[1]
    for row, query in enumerate(queries):
        for column, image in enumerate([query, *images[nearest[row]]]):
            left = column + 0.25 * bool(column)
            ax.imshow(
                _drawable(image, space),
                "gray",
                vmin=0,
                vmax=255,
                extent=(left, left + 0.94, row + 0.94, row),
            )
    ax.set(xlim=(0, count + 1.25), ylim=(len(queries), 0))
    ax.set_axis_off()
    return ax


def _drawable(image: np.ndarray, space: spaces.Box) -> np.ndarray:
    if image.ndim == 2:
        return image
    image = image[-1] if image.ndim == 4 else image
    if not has_channels_last(space):
        image = np.moveaxis(image, 0, -1)
    return image if image.shape[-1] == 3 else image[..., -1]
