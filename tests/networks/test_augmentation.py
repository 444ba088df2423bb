import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlbook.networks import (
    CompactEncoder,
    ImageEncoder,
    random_intensity,
    random_shift,
)
from rlbook.networks.encoders.augmentation import augment


@pytest.mark.parametrize(
    ("shape", "last"),
    [
        ((5, 6), False),
        ((4, 5, 6), False),
        ((5, 6, 3), True),
        ((2, 5, 6, 3), True),
    ],
)
def test_each_image_gets_its_own_padded_crop(shape, last):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=shape, dtype=np.uint8)
    rows = len(shape) - 2 - last
    margins = [(int(axis - rows in (0, 1)),) * 2 for axis in range(len(shape))]
    padded = np.pad(image, margins, "edge")
    crops = {
        padded.take(range(i, i + 5), rows)
        .take(range(j, j + 6), rows + 1)
        .tobytes()
        for i, j in itertools.product(range(3), repeat=2)
    }
    batch = torch.from_numpy(image).expand(200, *shape)
    moved = random_shift(batch, 1, rng, last)
    assert {x.numpy().tobytes() for x in moved} == crops


def test_each_image_gets_one_brightness_and_never_wraps():
    images = torch.tensor([100, 100, 250], dtype=torch.uint8).expand(2000, 3)
    changed = random_intensity(images, 0.1, np.random.default_rng(0))
    assert changed.dtype == torch.uint8
    assert torch.equal(changed[:, 0], changed[:, 1])
    assert changed.amin(0).tolist() == [80, 80, 200]
    assert changed.amax(0).tolist() == [120, 120, 255]
    assert changed[:, 0].float().std() == pytest.approx(9.6, abs=0.5)


def test_only_the_images_of_an_observation_change():
    image = spaces.Box(0, 255, (8, 8), np.uint8)
    space = spaces.Dict(image=image, table=spaces.Box(0, 255, (8, 8)))
    numbers = torch.arange(64).view(8, 8).expand(9, 8, 8)
    obs = {"image": numbers.byte(), "table": numbers.float()}
    changed = augment(obs, space, 1, 0.1, np.random.default_rng(0))
    assert changed["table"] is obs["table"]
    assert not torch.equal(changed["image"], obs["image"])


@pytest.mark.parametrize("kind", [ImageEncoder, CompactEncoder])
def test_the_head_of_the_feature_map_is_the_encoder(kind):
    encoder = kind(spaces.Box(0, 255, (16, 16, 3), np.uint8), 64)
    images = torch.randint(256, (5, 16, 16, 3), dtype=torch.uint8)
    maps = encoder.feature_map(images)
    assert maps.shape == (5, 32, 4, 4)
    assert torch.equal(encoder.head(maps), encoder(images))
    assert (encoder(images).min() < 0) == (kind is CompactEncoder)


@pytest.mark.parametrize(
    "shape", [(8, 100), (15, 60), (240, 60, 3), (64, 900)]
)
def test_a_compact_encoder_takes_a_thin_image(shape):
    encoder = CompactEncoder(spaces.Box(0, 255, shape, np.uint8))
    assert encoder(torch.zeros(2, *shape)).shape == (2, 32)
