from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.sisl.pursuit import pursuit
from pettingzoo.test import parallel_api_test

import rlbook
from rlbook.data import Collector
from rlbook.data.collect import collector as collector_module
from rlbook.envs import SharedPolicyEnv


class Relay(ParallelEnv):
    """Each agent plays from one step to another, and is paid 1 for each.

    It sees its name and its age. Only the action of its age's parity is legal.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    seen, actions = spaces.MultiDiscrete([4, 9]), spaces.Discrete(2)

    def __init__(self, spans=((0, 1), (0, 5), (2, 4))):
        self.spans = dict(enumerate(spans))
        self.possible_agents = list(self.spans)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, []
        return self._advance()

    def step(self, actions):
        assert sorted(actions) == self.agents
        assert all(a == self._age(k) % 2 for k, a in actions.items())
        self.time += 1
        obs, infos = self._advance()
        paid = {agent: float(agent in actions) for agent in obs}
        ended = {agent: agent not in self.agents for agent in obs}
        return obs, paid, ended, dict.fromkeys(obs, False), infos

    def _age(self, agent):
        return self.time - self.spans[agent][0]

    def _advance(self):
        before = self.agents
        self.agents = [
            k for k, (a, b) in self.spans.items() if a <= self.time < b
        ]
        obs = {k: np.array([k, self._age(k)]) for k in {*before, *self.agents}}
        masks = np.eye(2, dtype=np.int8)
        return obs, {k: {"action_mask": masks[self._age(k) % 2]} for k in obs}


def test_the_game_is_a_true_pettingzoo_game():
    parallel_api_test(Relay(), 20)


class Unmasked(Relay):
    def _advance(self):
        obs, self.infos = super()._advance()
        return obs, {agent: {} for agent in obs}


class AskedForOne(Unmasked):
    def action_masks(self, agent):
        return self.infos[agent]["action_mask"]


class AskedForAll(Unmasked):
    def action_masks(self):
        return {k: info["action_mask"] for k, info in self.infos.items()}


class Observed(Unmasked):
    """An agent that has left is shown a mask that forbids everything."""

    seen = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def _advance(self):
        obs, infos = super()._advance()
        return {
            k: {
                "action_mask": self.infos[k]["action_mask"]
                * (k in self.agents)
            }
            for k in obs
        }, infos


@pytest.mark.parametrize("game", [AskedForOne, AskedForAll, Observed])
def test_a_mask_may_come_from_a_method_or_the_observation(game):
    agent = rlbook.PPO(
        partial(SharedPolicyEnv, game), num_envs=3, rollout_steps=8
    )
    assert agent.learn(1, progress=False)["episodes"][0] > 0
    returns = rlbook.evaluate(agent, episodes=3, deterministic=False)
    assert sorted(returns) == [1, 2, 5]


def legal(obs, mask, memory=None):
    actions = obs[:, 1] % 2
    return (
        actions if memory is None else (actions, {"next_memory": memory + 1})
    )


@pytest.mark.parametrize("memory", [0, 1])
def test_only_true_transitions_are_handed_on(memory):
    collector = Collector(SharedPolicyEnv(Relay, 2), memory_size=memory)
    for _ in range(3):
        rollout = collector.collect(legal, 7)
        obs, following = rollout.obs, rollout.next_obs
        assert obs.shape == (7, 6, 2) and rollout.reward.all()
        assert torch.equal(following, obs + torch.tensor([0, 1]))
        lives = torch.tensor([1, 5, 2])[obs[..., 0]]
        assert torch.equal(rollout.terminated, following[..., 1] == lives)
        goes_on = ~(rollout.terminated | rollout.truncated)[:-1]
        assert torch.equal(following[:-1][goes_on], obs[1:][goes_on])
        if memory:
            assert torch.equal(rollout.memory[..., 0].long(), obs[..., 1])
    assert set(collector.take_tally().returns) == {1, 5, 2}


def test_pooling_loses_no_more_than_a_part_of_one_step():
    real = np.random.default_rng(0).random((12, 5)) < 0.6
    ids, never = np.arange(60).reshape(12, 5), np.zeros((12, 5), bool)
    arrays = {"id": ids, "terminated": never, "truncated": never}
    kept = collector_module.packed(arrays, real, 6)["id"]
    assert sorted(kept.flat) == ids[real][:30].tolist()
    collector = Collector(SharedPolicyEnv(Relay, 2))
    collector.collect(legal, 50)
    assert 300 <= collector.take_tally().steps < 306


@pytest.mark.long
@pytest.mark.parametrize("recurrent", [False, True])
def test_one_policy_learns_every_agents_values(recurrent):
    make = partial(SharedPolicyEnv, Relay, 4)
    settings = {"rollout_steps": 8, "lr": 0.01, "anneal_steps": 12_000}
    agent = rlbook.PPO(
        make, gamma=1, recurrent=recurrent, epochs=3, **settings
    )
    agent.learn(12_000, progress=False)
    values = [agent.value([name, 0]) for name in range(3)]
    assert values == pytest.approx([1, 5, 2], abs=0.15)
    assert Counter(rlbook.evaluate(agent, episodes=24)) == {1: 8, 5: 8, 2: 8}


def test_an_agent_that_never_appears(monkeypatch):
    monkeypatch.setattr("rlbook.data.collect.collector._LONGEST_WAIT", 100)
    make = partial(SharedPolicyEnv, partial(Relay, [(0, 5), (7, 8)]))
    agent = rlbook.PPO(make, num_envs=2, rollout_steps=4)
    assert agent.learn(1, progress=False)["episode_return"] == [5]
    assert rlbook.evaluate(agent, episodes=2).tolist() == [5, 5]
    with pytest.raises(ValueError, match="agent 1 has been idle"):
        Collector(make(), memory_size=1).collect(legal, 4)


def test_evaluation_is_fair_to_every_agent():
    spans = [(0, 1), (0, 1), (0, 4)]
    agent = rlbook.PPO(partial(SharedPolicyEnv, partial(Relay, spans)))
    means = [rlbook.evaluate(agent, None, 2, k).mean() for k in range(100)]
    assert np.mean(means) == pytest.approx(2, abs=0.2)


def test_max_steps_counts_an_agents_own_steps():
    game = partial(Relay, [(0, 7), (5, 7)])
    agent = rlbook.PPO(partial(SharedPolicyEnv, game))
    assert sorted(rlbook.evaluate(agent, episodes=2, max_steps=3)) == [2, 3]


class Edited(Relay):
    """Two agents, and a function that changes what each step returns."""

    def __init__(self, edit):
        super().__init__([(0, 3), (0, 3)])
        self.edit = edit

    def step(self, actions):
        result = super().step(actions)
        self.edit(self, *result)
        return result


def one_iteration(edit, **settings):
    make = partial(SharedPolicyEnv, partial(Edited, edit))
    agent = rlbook.PPO(make, num_envs=2, rollout_steps=6, **settings)
    return agent.learn(1, progress=False)[0]


@pytest.mark.parametrize("zero", [0, False, np.int64(0)])
def test_one_agents_info_does_not_set_the_type_of_anothers(zero):
    def edit(game, obs, paid, ended, cut, infos):
        infos[0] |= {"cost": zero, "near": np.arange(1), "aim": 3}
        infos[1] |= {"cost": 0.5, "near": np.arange(3), "aim": "home"}

    assert one_iteration(edit, extras=("cost",))["mean_cost"] == 0.25


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda game, *_: game.agents.append("zz"), "must list {'zz'}"),
        (lambda _, obs, paid, *r: paid.pop(1), "1 acted"),
        (lambda _, obs, paid, *r: paid.update({0: [1, 2]}), "one number"),
        (lambda _, obs, *r: obs.update({1: np.ones(3, int)}), "do not fit"),
        (lambda _, o, p, ended, *r: ended.update({0: True}), "take it out"),
    ],
)
def test_a_game_that_breaks_the_rules(edit, message):
    with pytest.raises(ValueError, match=message):
        one_iteration(edit)


def test_one_of_pettingzoos_own_games():
    game = partial(pursuit.parallel_env, max_cycles=5, n_evaders=2)
    agent = rlbook.PPO(SharedPolicyEnv(game), rollout_steps=10)
    row = agent.learn(1, progress=False)[0]
    assert (row["episodes"], row["episode_length"]) == (16, 5)


class Unequal(Relay):
    def action_space(self, agent):
        return spaces.Discrete(2 + agent)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Unequal, "one policy needs one action_space"),
        (Relay(), "must be a function"),
        (pursuit.env, "ParallelEnv"),
        (lambda one=Relay(): one, "a new game"),  # noqa: B008
    ],
)
def test_bad_games(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SharedPolicyEnv(make, 2)


def test_a_game_given_directly_names_the_remedy():
    with pytest.raises(TypeError, match="SharedPolicyEnv"):
        rlbook.PPO(Relay)
