import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import rlbook
from rlbook.data import Collector
from rlbook.data.collect.observation_checks import ObservationChecker
from tests.support.agents import quick
from tests.support.envs import Counter

BYTES = spaces.Box(0, 255, (2,), np.uint8)


def box(dtype):
    return spaces.Box(0, 100, (2,), dtype)


@pytest.mark.parametrize(
    ("space", "given", "dtype"),
    [
        (BYTES, np.array([3.0, 255.0]), np.uint8),
        (BYTES, [3, 255], np.uint8),
        (box(np.float32), np.array([3, 4], np.uint8), np.float32),
        (box(np.float32), np.array([1.7e9, 1.7e9 + 1]), np.float64),
        (box(np.float64), np.array([3, 4], np.float32), np.float64),
        (box(np.int64), np.array([2.0**25, 2.0**25 + 1]), np.int64),
        (spaces.MultiBinary(2), [True, False], np.int8),
        (spaces.MultiDiscrete([3, 3]), [1.0, 2.0], np.int64),
    ],
)
def test_the_space_decides_the_type(space, given, dtype):
    checker = ObservationChecker(spaces.Dict(part=space))
    batch = checker.stack([{"part": given}])["part"]
    assert batch.dtype == dtype
    assert batch.tolist() == [list(given)]


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (BYTES, [0.0, 0.5], r"\[1\] is 0.5.*do not divide it by 255"),
        (BYTES, [3, 256], "is 256, which its space's type, uint8, cannot"),
        (BYTES, [-1, 3], "is -1, which"),
        (BYTES, [np.nan, 3], "must not be NaN"),
        (box(np.int64), [1.5, 2], "declare a Box of floats"),
        (box(np.float16), [1e6, 2], "even as float16"),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(space, given, message):
    with pytest.raises(ValueError, match=message):
        ObservationChecker(space).stack([given])


def test_a_rollout_holds_the_type_of_the_space():
    space = spaces.Box(0, 255, (1,), np.uint8)
    env = gym.wrappers.TransformObservation(Counter(3), np.float64, space)
    collector = Collector(SyncVectorEnv([lambda: env]))
    rollout = collector.collect(lambda obs, _: torch.zeros(1).long(), 4)
    assert rollout.obs.dtype == rollout.next_obs.dtype == torch.uint8
    assert rollout.next_obs.flatten().tolist() == [1, 2, 3, 1]


def test_a_bare_number_serves_for_a_box_of_one():
    def make():
        return gym.wrappers.TransformObservation(
            Counter(3), lambda obs: obs.item() or obs, None
        )

    agent = quick("VPG", make)
    assert agent.learn(1, progress=False)["episode_return"].tolist() == [6]
    assert rlbook.evaluate(agent, episodes=1) == 6
    assert agent.value(2.0) == agent.value([2.0])


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_passing_all_that_reset_or_step_returns_is_named(name):
    agent, env = quick("VPG", name), gym.make(name)
    with pytest.raises(ValueError, match=r"obs, info = env.reset\(\)"):
        agent.act(env.reset(seed=0))
    with pytest.raises(ValueError, match="all that step returns"):
        agent.act(env.step(0))
