"""What is particular to PETS, VariBAD and LearnedLoss."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import rlbook
from rlbook.envs import HiddenGoal, RotatedControls, Trial
from tests.support.agents import brief

GRID, ROTATED = "rlbook/HiddenGoal-v0", "rlbook/RotatedControls-v0"


class Ledge(gym.Env):
    """A step pays its action, but one above the edge ends the episode."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(10, 20, (1,))

    def __init__(self, edge):
        self.edge = edge

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        falls = action[0] > self.edge
        return np.zeros(1, np.float32), action[0], falls, False, {}


@pytest.mark.parametrize(("edge", "low"), [(14, 10), (20, 18)])
def test_pets_plans_around_an_ending_in_the_actions_own_units(edge, low):
    settings = {"hidden": (16,), "members": 2, "horizon": 4, "rounds": 5}
    agent = rlbook.PETS(partial(Ledge, edge), **settings)
    agent.learn(200, progress=False)
    assert low < agent.act([0])[0] <= edge


class Slider(gym.Env):
    """A step pays for nearness to 0, which is seen as ``offset``."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, offset, dtype):
        self.offset, self.dtype = offset, dtype
        self.observation_space = Box(offset - 1000, offset + 1000, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(-20, 20))
        return np.array([self.offset + self.place], self.dtype), {}

    def step(self, action):
        self.place += round(5 * float(action[0]))
        obs = np.array([self.offset + self.place], self.dtype)
        return obs, -abs(self.place), False, abs(self.place) > 30, {}


@pytest.mark.parametrize(
    ("offset", "dtype"), [(1.7e9, np.float64), (2**60, np.int64)]
)
def test_pets_is_not_changed_by_a_large_offset(offset, dtype, tmp_path):
    near, far = (
        brief("PETS", partial(Slider, x, dtype)) for x in (0 * offset, offset)
    )
    for agent in near, far:
        agent.learn(48, progress=False)
    far.save(tmp_path / "agent.pt")
    far = rlbook.load(tmp_path / "agent.pt")
    values = [far.value(np.array([offset + x], dtype)) for x in (0, 3)]
    assert values[0] != values[1]
    assert values == pytest.approx([near.value([0]), near.value([3])], 1e-4)


def test_pets_plans_alike_alone_and_in_a_batch():
    agent = brief("PETS", "Pendulum-v1")
    agent.learn(32, progress=False)
    obs = np.float32([1, 0, 0])
    actions = agent.act_batch(np.stack([obs] * 3))
    np.testing.assert_allclose(actions, [agent.act(obs)] * 3, atol=1e-5)


def test_pets_predicts_states_beyond_a_wrong_observation_space():
    def too_narrow():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(env, lambda x: x + 20, None)

    agent = brief("PETS", too_narrow)
    agent.learn(16, progress=False)
    assert (agent.model.bounds[1] > 12).all()


@pytest.mark.parametrize("kind", ["VariBAD", "LearnedLoss"])
def test_evaluation_draws_tasks(kind):
    tasks = set()

    class Family(RotatedControls):
        def set_task(self, task):
            tasks.add(task)
            super().set_task(task)

    rlbook.evaluate(brief(kind, ROTATED), Family, 10)
    assert len(tasks) > 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("activation", "relu"),
        ("normalize_obs", False),
        ("clip_obs", 2),
        ("batch_size", 10_000_001),
    ],
)
def test_pets_refuses_a_setting_that_it_cannot_follow(key, value):
    with pytest.raises(ValueError, match=key):
        rlbook.PETS("Pendulum-v1", **{key: value})


def test_pets_needs_boxes():
    with pytest.raises(ValueError, match="PETS needs a Box"):
        rlbook.PETS("CartPole-v1")


@pytest.mark.parametrize("kind", [rlbook.VariBAD, rlbook.LearnedLoss])
def test_a_single_task_is_refused(kind):
    with pytest.raises((TypeError, ValueError), match="sample_tasks"):
        kind("CartPole-v1")


@pytest.mark.parametrize("updates", [0, 1])
def test_only_the_vae_trains_the_belief(updates):
    agent = brief("VariBAD", GRID, vae_updates=updates)
    encoder = agent.network.trunk.belief
    before = [x.clone() for x in encoder.parameters()]
    agent.learn(64, progress=False)
    assert all(map(torch.equal, before, encoder.parameters())) != updates


def test_reading_a_belief_changes_nothing():
    agent = brief("VariBAD", GRID, decoder="goal")
    obs, _ = Trial(HiddenGoal(), 3).reset(seed=0)
    first, again = agent.belief(obs), agent.belief(obs)
    assert np.array_equal(first, again) and (first[1] > 0).all()
    assert agent.goal_probabilities(obs).sum() == pytest.approx(1)
    agent.act(obs)
    assert not np.array_equal(first, agent.belief(obs))
    agent.reset()
    assert np.array_equal(first, agent.belief(obs))


@pytest.mark.parametrize("inner_lr", [0, 1])
def test_the_loss_learns_only_through_the_inner_steps(inner_lr):
    agent = brief("LearnedLoss", ROTATED, inner_lr=inner_lr)
    agent.loss(agent.collect()).backward()
    gradient = next(agent.loss_network.parameters()).grad
    assert gradient.any() == inner_lr


@pytest.mark.long
def test_the_learned_loss_finds_the_rotation():
    settings = rlbook.preset("learnedloss", ROTATED)
    agent = rlbook.LearnedLoss(partial(RotatedControls, True), **settings)
    agent.learn(220_000, progress=False)
    assert rlbook.evaluate(agent, ROTATED, 100).mean() > -7
