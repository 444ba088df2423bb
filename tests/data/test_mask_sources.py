import warnings
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorWrapper

import rlbook
from rlbook.data.collect.mask_sources import MaskReader
from rlbook.envs import PreviousActionReward, Trial
from rlbook.teaching.animation import record_episode
from tests.support.agents import quick
from tests.support.envs import AnySpaces, Counter
from tests.support.families import OneTask
from tests.support.vectors import collected, vector


class Strict(Counter):
    """One action in three is legal, and the info does not say which."""

    render_mode = "rgb_array"

    def __init__(self, length=4, truncate=True):
        super().__init__(length, truncate, masks=True)

    def legal(self):
        is_terminal = self.count[0] == self.length and not self.truncate
        return np.arange(3) == (-1 if is_terminal else self.count[0] % 3)

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)

    def _info(self):
        return {}


class ByMethod(Strict):
    def action_masks(self):
        assert self.legal().any(), "asked about a terminal state"
        return self.legal().tolist()


class BySingularMethod(Strict):
    def action_mask(self):
        return self.legal()


class InObservation(Strict):
    key = "action_mask"

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.observation_space = spaces.Dict(
            {
                "count": Counter.observation_space,
                self.key: spaces.Box(0, 1, (3,)),
            }
        )

    def _observe(self):
        return {"count": self.count.copy(), self.key: np.float32(self.legal())}


SOURCES = [ByMethod, BySingularMethod, InObservation]


@pytest.mark.parametrize("source", [ByMethod, InObservation])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("sync", "NextStep"),
        ("wrapped", "NextStep"),
        ("wrapped", "SameStep"),
        ("wrapped", "Disabled"),
        ("async", "NextStep"),
    ],
)
def test_each_mask_goes_with_its_observation(source, kind, mode):
    makers = [lambda n=n: gym.Wrapper(source(n)) for n in (2, 4)]
    with closing(vector(kind, makers, mode)) as envs:
        rollout = collected(envs, 6)
    counts = rollout.reward.long()
    assert rollout.mask.sum(-1).eq(1).all()
    assert rollout.mask.long().argmax(-1).equal((counts - 1) % 3)
    assert rollout.next_mask.sum(-1).eq(1).all()
    assert rollout.next_mask.long().argmax(-1).equal(counts % 3)


def test_a_mask_that_cannot_be_asked_for_is_told():
    with (
        closing(vector("async", [ByMethod], "SameStep")) as envs,
        pytest.warns(UserWarning, match="cannot be asked about a truncated"),
    ):
        assert collected(envs, 6).action.flatten().tolist() == [
            0,
            1,
            2,
            0,
            0,
            1,
        ]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_agents_train_and_play_legally(name, source):
    def make():
        return PreviousActionReward(source(truncate=False))

    agent = quick(name, make)
    assert agent.learn(32, progress=False)["episode_return"][-1] == 10
    assert rlbook.evaluate(agent, None, 2, deterministic=False).mean() == 10
    assert (
        rlbook.evaluate(agent, vector("wrapped", [make] * 2), 2).mean() == 10
    )
    assert record_episode(agent, make, deterministic=False)[2] == 10


@pytest.mark.parametrize("source", [ByMethod, InObservation])
def test_meta_learners_play_legally(source):
    def family():
        return OneTask(source())

    maml = quick("MAML", family, num_tasks=2)
    assert maml.learn(1, progress=False)["episode_return"].tolist() == [10]
    ppo = quick("PPO", lambda: Trial(family(), 2))
    assert ppo.learn(1, progress=False)["episode_return"].tolist() == [20]


def test_a_vector_environment_may_have_the_method():
    class Asking(VectorWrapper):
        def action_masks(self):
            return np.array(self.unwrapped.call("legal"))

    rollout = collected(Asking(vector("sync", [Strict] * 2)), 6)
    assert rollout.action[:, 0].tolist() == [0, 1, 2, 0, 0, 1]


@pytest.mark.parametrize(
    ("actions", "flat", "legal"),
    [
        (spaces.MultiDiscrete([2, 3]), [0, 1, 0, 0, 1], [1, 2]),
        (spaces.MultiBinary(2), [0, 1, 1, 0], [1, 0]),
    ],
)
def test_a_flat_mask_covers_every_head(actions, flat, legal):
    class Flat(AnySpaces):
        def action_masks(self):
            return np.array(flat, dtype=bool)

        def step(self, action):
            return 0, float(action.tolist() == legal), True, False, {}

    agent = quick("VPG", partial(Flat, spaces.Discrete(1), actions))
    assert agent.learn(1, progress=False)["episode_return"].tolist() == [1]
    assert rlbook.evaluate(agent, deterministic=False).mean() == 1


def test_a_helper_that_needs_an_argument_is_not_asked():
    class Helped(Counter):
        def action_mask(self, state):
            raise AssertionError

    assert collected(vector("sync", [Helped]), 2).mask is None


@pytest.mark.parametrize("kind", ["sync", "wrapped"])
@pytest.mark.parametrize("size", [3, 4])
def test_an_entry_that_may_be_a_mask_gets_a_message(kind, size):
    class Doubtful(Counter):
        observation_space = spaces.Dict(mask=spaces.MultiBinary(size))

        def _observe(self):
            return self._info()

        def _info(self):
            return {"mask": np.ones(size, np.int8)}

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert collected(vector(kind, [Doubtful]), 5).mask is None
    places = [str(each.message).split()[0] for each in caught]
    assert places == (["obs['mask']", "info['mask']"] if size == 3 else [])


def test_a_mask_that_would_force_every_bit_is_refused():
    bits = spaces.MultiBinary(2)
    with pytest.raises(ValueError, match="would force every bit"):
        quick("VPG", partial(AnySpaces, spaces.Dict(action_mask=bits), bits))


def test_another_librarys_agent_may_read_the_mask_itself():
    class Reading:
        def act(self, obs, deterministic):
            return obs["action_mask"].argmax()

    for env in (InObservation, vector("sync", [InObservation])):
        assert rlbook.evaluate(Reading(), env, 1) == 10


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_act_honours_the_mask_in_an_observation(name):
    agent = quick(name, InObservation)
    for legal, mask in enumerate(np.eye(3)):
        obs = {"count": [0], "action_mask": mask}
        assert {agent.act(obs, greedy) for greedy in (True, False)} == {legal}
        assert agent.act(obs, mask=[0, 1, 0]) == 1
        if name == "DQN":
            assert agent.value(obs) == agent.q_values(obs)[legal]


def test_a_method_beneath_a_wrapper_of_the_actions_is_not_used():
    class Reversed(gym.ActionWrapper):
        def action(self, action):
            return 2 - action

    env = Reversed(ByMethod())
    first = env.reset()
    with pytest.warns(UserWarning, match="Reversed changes the actions"):
        assert MaskReader(env).read(*first) is None
    env.action_masks = lambda: [0, 0, 1]
    assert MaskReader(env).read(*first) == [0, 0, 1]


def test_a_stack_of_frames_has_the_mask_of_its_last():
    def make():
        return gym.wrappers.FrameStackObservation(InObservation(), 2)

    agent = quick("PPO", make)
    agent.learn(16, progress=False)  # an illegal action would raise
    assert rlbook.evaluate(agent, episodes=1) == [10]


def test_a_mask_that_a_wrapper_flattens_away_is_pointed_out():
    env = gym.wrappers.FlattenObservation(InObservation())
    first = env.reset()
    with pytest.warns(UserWarning, match="hides the action mask"):
        MaskReader(env).read(*first)


def test_a_flag_is_not_a_mask():
    env = Counter()
    env.action_masks = True
    assert MaskReader(env).read(*env.reset()) is None
