from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlbook
from rlbook.data import Experience
from tests.support.agents import brief, random_data
from tests.support.envs import AnySpaces, Counter

SPACES = spaces.Box(-9, 9, (1,)), spaces.Discrete(3, start=1)
ARRAYS = {
    "obs": [[0], [1], [5], [6], [8]],
    "action": [1, 2, 3, 1, 2],
    "reward": [1, 2, 4, 8, 16],
    "next_obs": [[1], [2], [6], [7], [9]],
    "terminated": [0, 1, 0, 0, 0],
    "truncated": [0, 0, 0, 0, 1],
}


def lists(data):
    return {name: array.tolist() for name, array in data.arrays().items()}


def test_it_gives_back_its_arrays_and_finds_their_episodes():
    data = Experience(*SPACES, **ARRAYS)
    assert len(data) == 5 and lists(data) == ARRAYS
    assert data.returns().tolist() == [3, 12, 16]  # 7 is not followed by 8
    batch = data.buffer.windows(range(5), gamma=0.5, n_step=2)
    assert batch.reward.tolist() == [2, 2, 8, 8, 16]
    assert batch.discount.tolist() == [0, 0, 0.25, 0.5, 0.5]


def test_other_forms_of_the_same_arrays_give_the_same_data():
    given = {name: np.array(x, np.float64) for name, x in ARRAYS.items()}
    given["obs"] = given["obs"][:, 0]
    given["action"] = torch.tensor(given["action"][:, None])
    given["reward"] = given["reward"][::-1].copy()[::-1]
    data = Experience(*SPACES, **given)
    given["reward"][:] = 0
    assert lists(data) == ARRAYS


def test_nested_observations_may_be_stacked_or_listed():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)))
    rows = [{"a": 2, "b": [0, 1]}, {"a": 0, "b": [1, 1]}]
    for obs in rows, {"a": [2, 0], "b": [[0, 1], [1, 1]]}:
        found = Experience(space, SPACES[1], obs=obs).arrays()["obs"]
        assert found["a"].tolist() == [2, 0] and found["b"].sum() == 3
    with pytest.raises(ValueError, match=r"obs\['b'\] is missing"):
        Experience(space, SPACES[1], obs={"a": [2, 0]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": [[0], [1, 2], [0], [0], [0]]}, "rows of obs differ"),
        ({"obs": [[0]] * 6}, "obs 6, action 5"),
        ({"obs": [[0, 0]] * 5}, r"shape \[steps, 1\], not \[5, 2\]"),
        ({"obs": []}, "obs is empty"),
        ({"next_obs": [0, 0, np.nan, 0, 0]}, r"next_obs\[2\] is nan"),
        ({"reward": [0, 0, 0, np.inf, 0]}, r"reward\[3\] is inf"),
        ({"reward": [0, 0, None, 0, 0]}, "reward must hold only numbers"),
        ({"action": [1, 1, 0, 1, 1]}, r"action\[2\] is 0; it is outside"),
        ({"action": [1, 1.5, 1, 1, 1]}, r"action\[1\] is 1.5"),
        (
            {"reward": np.ma.masked_equal([0, 0, 0, 0, -9], -9)},
            r"\[4\] is nan",
        ),
        ({"terminated": [0, 0.99, 0, 0, 0]}, "must be 0 or 1"),
        ({"mask": [[1, 1, 0]] * 5}, r"action\[2\] is 3; its mask forbids"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises((ValueError, rlbook.NonFiniteError), match=message):
        Experience(*SPACES, **ARRAYS | change)


def test_a_box_action_may_be_rounded_but_not_outside():
    make = partial(Experience, SPACES[0], spaces.Box(0, 0.3, (1,), np.float64))
    assert len(make(obs=[0], action=np.float32([0.3]))) == 1
    with pytest.raises(ValueError, match="outside Box"):
        make(obs=[0], action=[0.301])


def test_rounding_in_a_log_does_not_split_episodes():
    data = random_data("CartPole-v1", 100)
    rounded = data.replace(next_obs=data.arrays()["next_obs"].round(5))
    assert rounded.returns().tolist() == data.returns().tolist()


def test_the_mask_of_each_head_is_checked_and_tuples_may_be_rows():
    pair = spaces.Tuple([spaces.Discrete(9)] * 2)
    make = partial(
        Experience,
        pair,
        spaces.MultiDiscrete([2, 2]),
        obs=np.array([[1, 2]] * 3),
    )
    assert len(make(action=[[0, 1]] * 3, mask=[[1, 0, 1, 1]] * 3)) == 3
    with pytest.raises(ValueError, match="mask forbids"):
        make(action=[[1, 1]] * 3, mask=[[1, 0, 1, 1]] * 3)


def test_choosing_joining_and_dropping():
    data = Experience(*SPACES, **ARRAYS)
    assert lists(data[:2] + data[[2, 3, 4]]) == ARRAYS
    states = data.replace(action=None, reward=None)
    assert lists(states).keys() == ARRAYS.keys() - {"action", "reward"}
    with pytest.raises(ValueError, match="IQL needs action and reward"):
        rlbook.IQL(states)
    with pytest.raises(ValueError, match="only one of the two has action"):
        data + states


def test_recording_keeps_true_transitions():
    make = partial(gym.make, "Pendulum-v1", max_episode_steps=4)
    data = Experience.record(lambda obs: obs[2] / 8, 10, make, seed=1)
    steps = data.arrays()
    assert steps["truncated"].nonzero()[0].tolist() == [3, 7, 9]
    assert np.allclose(steps["action"][:, 0], steps["obs"][:, 2] / 8)
    env = make().unwrapped
    for obs, action, after in zip(
        *map(steps.get, ["obs", "action", "next_obs"]), strict=True
    ):
        env.state = np.array([np.arctan2(obs[1], obs[0]), obs[2]])
        assert env.step(action)[0] == pytest.approx(after, abs=1e-5)


@pytest.mark.parametrize("name", ["PPO", "PPO-recurrent", "DQN", "BC"])
@pytest.mark.parametrize("copies", [None, 3])
def test_an_agent_is_recorded_as_it_acts_and_is_left_alone(name, copies):
    agent, twin = (brief(name, "CartPole-v1") for _ in range(2))
    env = copies and gym.make_vec("CartPole-v1", copies)
    data = Experience.record(agent, 50, env)
    assert len(data) == 50
    assert lists(data.relabel(twin))["action"] == lists(data)["action"]
    drawn = [Experience.record(agent, 30, None, 2, False) for _ in range(2)]
    assert lists(drawn[0]) == lists(drawn[1])
    assert agent.learn(16, False) == twin.learn(16, False)


def test_masks_are_recorded():
    data = random_data(partial(Counter, 5, masks=True))
    assert {"mask", "next_mask"} <= {*data.fields}
    assert not data.arrays()["mask"].all()


def test_recording_refuses_nested_actions():
    actions = spaces.Dict(move=spaces.Discrete(2))
    env = AnySpaces(spaces.Discrete(2), actions)
    with pytest.raises(ValueError, match="actions must be arrays"):
        Experience.record(lambda obs: {"move": 0}, 4, env)
