from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rlbook
from rlbook.training.experiments import evaluation
from tests.support.agents import quick
from tests.support.envs import Counter, Sabotaged
from tests.support.vectors import vector


class Still:
    """The least that evaluate needs of an agent."""

    resets = 0

    def act(self, obs, deterministic):
        return 0

    def reset(self):
        self.resets += 1


def unit_rewards(length):
    return gym.wrappers.TransformReward(Counter(length), lambda reward: 1)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("agent", [Still(), quick("VPG", Counter)])
def test_short_episodes_are_not_favoured(mode, agent):
    makers = [partial(unit_rewards, length) for length in (1, 10)]
    envs = VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))
    assert rlbook.evaluate(agent, envs, episodes=2).mean() == 5.5
    assert rlbook.evaluate(agent, envs, episodes=3).tolist() == [1, 10, 1]


def test_the_agent_is_reset_for_each_episode():
    agent = Still()
    assert rlbook.evaluate(agent, Counter(3), episodes=4).tolist() == [6] * 4
    assert agent.resets == 4


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_seed_decides_the_returns(deterministic):
    agent = quick("VPG", "Pendulum-v1")
    first, again, other = (
        rlbook.evaluate(agent, None, 2, seed, deterministic).tolist()
        for seed in (0, 0, 1)
    )
    assert first == again
    assert len({*first, *other}) == 4


def test_an_endless_episode_is_cut_with_a_warning():
    with pytest.warns(UserWarning, match="1 of 1 episodes had not ended"):
        (total,) = rlbook.evaluate(Still(), "CliffWalking-v1", episodes=1)
    assert total == -10_000
    assert rlbook.evaluate(Still(), "CliffWalking-v1", 1, max_steps=7) == -7


def test_an_instance_or_a_vector_wrapper_needs_env():
    wrapped = VectorWrapper(SyncVectorEnv([Counter]))
    for env in (Counter(), wrapped):
        with pytest.raises(ValueError, match="pass one as env="):
            rlbook.evaluate(rlbook.VPG(env))


def test_a_native_vector_environments_settings_carry_over():
    envs = gym.make_vec(
        "CartPole-v1", 2, max_episode_steps=3, sutton_barto_reward=False
    )
    assert set(rlbook.evaluate(rlbook.VPG(envs))) == {3}


def test_evaluating_in_the_training_instance_corrupts_nothing():
    env = Counter(5)
    agent = rlbook.VPG(env, rollout_steps=7)
    agent.learn(7, progress=False)
    rlbook.evaluate(agent, env, episodes=1)
    with pytest.warns(UserWarning, match="had to start anew"):
        history = agent.learn(7, progress=False)
    assert history["episode_return"].tolist() == [15, 15]


def test_only_environments_that_were_made_here_are_closed():
    made, given = [], Counter()

    def make():
        made.append(Counter())
        return made[-1]

    with closing(quick("VPG", make)) as agent, closing(rlbook.VPG(given)):
        rlbook.evaluate(agent, episodes=1)
        rlbook.evaluate(agent, given, episodes=1)
        assert [env.closed for env in made] == [False, False, True]
    assert all(env.closed for env in made)
    assert not given.closed


def test_bad_input():
    with pytest.raises(ValueError, match="episodes must be"):
        rlbook.evaluate(Still(), Counter(), episodes=0)
    with pytest.raises(TypeError, match="must have an act method"):
        rlbook.evaluate("agent.pt")
    env = Sabotaged(Counter(), 1, lambda obs, _, *rest: (obs, np.nan, *rest))
    with pytest.raises(rlbook.NonFiniteError, match="reward"):
        rlbook.evaluate(Still(), env)


def test_every_member_of_a_mixed_vector_environment_is_played():
    envs = SyncVectorEnv([partial(unit_rewards, length) for length in (1, 10)])
    assert rlbook.evaluate(rlbook.VPG(envs)).mean() == 5.5


def test_other_spaces_are_refused():
    with pytest.raises(ValueError, match="trained on observations"):
        rlbook.evaluate(quick("VPG", "FrozenLake8x8-v1"), "FrozenLake-v1")


@pytest.mark.parametrize("kind", [None, "wrapped"])
def test_a_long_time_limit_is_played_to_its_end(kind):
    def make():
        limited = gym.wrappers.TimeLimit(Counter(10**6), 12_000)
        return gym.wrappers.TransformReward(limited, lambda reward: 1)

    env = vector(kind, [make]) if kind else make
    assert rlbook.evaluate(Still(), env, episodes=1) == 12_000
    assert rlbook.evaluate(Still(), env, episodes=1, max_steps=7) == 7


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_only_copies_without_a_time_limit_are_cut(kind, monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_MAX_STEPS", 10)
    endless = partial(unit_rewards, 99)
    makers = [endless, lambda: gym.wrappers.TimeLimit(endless(), 25)]
    with (
        closing(vector(kind, makers)) as envs,
        pytest.warns(UserWarning, match="1 of 2 episodes had not ended"),
    ):
        assert rlbook.evaluate(Still(), envs, 2).tolist() == [10, 25]


def test_evaluate_leaves_the_draws_of_act_alone():
    def draws(evaluates):
        agent, drawn = quick("VPG", Counter), []
        for _ in range(2):
            if evaluates:
                rlbook.evaluate(agent, episodes=1, deterministic=False)
            drawn.append([agent.act([0], False) for _ in range(20)])
        return drawn

    first, second = draws(evaluates=True)
    assert first != second
    assert [first, second] == draws(evaluates=False)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_an_agent_with_memory_follows_one_episode_at_a_time(mode):
    class Counting:
        """Picks the one legal action by counting, without looking."""

        def reset(self):
            self.count = 0

        def act(self, obs, deterministic, mask):
            self.count += 1
            return (self.count - 1) % 3

    makers = [partial(Counter, length, masks=True) for length in (2, 5)]
    envs = VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))
    assert rlbook.evaluate(Counting(), envs, 3).tolist() == [3, 15, 3]
