from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from rlbook.data.collect.masks import checked_masks, gymnasium_mask
from tests.support.envs import Counter, random_mask
from tests.support.vectors import collected, vector

HEADS = spaces.Dict(
    bits=spaces.MultiBinary(2),
    force=spaces.Box(-1, 1, (1,)),
    pair=spaces.MultiDiscrete([2, 3]),
)


class Telling(gym.Wrapper):
    def step(self, action):
        obs, reward, *flags, _ = self.env.step(action)
        return obs, reward, *flags, {"twice": 2 * obs, "odd": reward % 2 == 1}


@pytest.mark.parametrize("lengths", [(2, 3), (2, 2)])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_extras_belong_to_their_own_step(mode, lengths):
    makers = [lambda n=n: Telling(Counter(n)) for n in lengths]
    envs = SyncVectorEnv(makers)
    if mode:
        envs = VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))
    rollout = collected(envs, 7, "twice", "odd")
    assert torch.equal(rollout.extras["twice"], 2 * rollout.next_obs)
    assert torch.equal(rollout.extras["odd"], rollout.reward % 2 == 1)
    with pytest.raises(ValueError, match=r"no 'twise'.* mean 'twice'"):
        collected(envs, 7, "twise")


class Saying(Counter):
    def __init__(self, **info):
        super().__init__()
        self.info = info

    def _info(self):
        return dict(self.info)


@pytest.mark.parametrize("kind", ["wrapped", "async"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_first_copy_does_not_set_the_type_for_all(kind, mode):
    makers = [
        lambda: Saying(cost=0, hit=False, n=1, action_mask=np.int8([1, 1, 0])),
        lambda: Saying(cost=0.5, hit=0.5, n=2, action_mask=None),
    ]
    with closing(vector(kind, makers, mode)) as envs:
        rollout = collected(envs, 4, "cost", "hit", "n")
    assert rollout.extras["cost"].mean() == 0.25
    assert rollout.extras["hit"].mean() == 0.25
    assert rollout.extras["n"].dtype == torch.int64
    assert rollout.mask.tolist() == [[[1, 1, 0], [1, 1, 1]]] * 4


def test_a_mask_becomes_one_row():
    mask = {"bits": [1, 2], "pair": (None, [0, 1, 0])}
    rows = checked_masks([mask, None], HEADS).tolist()
    assert rows == [[0, 1, 1, 1, 1, 1, 0, 1, 0], [1] * 9]


@pytest.mark.parametrize(
    "space",
    [HEADS, spaces.Discrete(3), spaces.MultiDiscrete([[2, 3], [4, 1]])],
)
def test_a_row_becomes_a_mask_that_gymnasium_takes(space):
    mask = random_mask(space, np.random.default_rng(0))
    again = gymnasium_mask(checked_masks([mask], space)[0], space)
    assert repr(again) == repr(mask)
    assert space.contains(space.sample(again))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], "must be a dict with keys"),
        ({"pairs": None}, "must be a dict with keys"),
        ({"pair": [1, 1, 1, 1, 1]}, r"\['pair'\] must be a tuple of 2"),
        ({"pair": 1}, "must be a tuple of 2"),
        ({"pair": np.array(1)}, "must be a tuple of 2"),
        ({"pair": ([1, 1], [1, 1])}, r"\['pair'\]\[1\] needs .* the 3"),
        ({"pair": ([1, 1], [0, 0, 0])}, "no legal action in head 3"),
        ({"pair": ([1, 2], None)}, "but holds 2"),
        ({"bits": [3, 0]}, "2 to leave it free"),
        ({"bits": [True, True]}, "2 to leave it free"),
        ({"force": [1]}, "that part is a Box"),
    ],
    ids=str,
)
def test_bad_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        checked_masks([mask], HEADS)
