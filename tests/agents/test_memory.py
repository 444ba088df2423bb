from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rlbook
from rlbook.diagnostics.probes.catalogue import GAMMA, MEMORY_PROBES, PROBES
from rlbook.envs import PreviousActionReward, TMaze

TASKS = {
    "discrete": (partial(TMaze, 1), {}),
    "previous probabilities": (partial(TMaze, 1), {"previous_probs": True}),
    "continuous, truncated": (partial(gym.make, "Pendulum-v1", 5), {}),
    "masks, dict": (
        lambda: PreviousActionReward(gym.make("Taxi-v4", 5)),
        {"previous_probs": True},
    ),
}


def sensitive(env, **keywords):
    """A recurrent agent whose actions depend strongly on its memory."""
    agent = rlbook.A2C(env, recurrent=True, hidden=(), **keywords)
    stream = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in agent.network.parameters():
            parameter.normal_(0, 0.3, generator=stream)
    return agent


def spied_rollout(agent):
    """A rollout whose extras hold the log-probabilities from acting."""
    network = agent.network

    def policy(obs, mask, memory):
        actions, extras = network.act(obs, mask, memory, agent.training_rng)
        distribution = network.policy(
            network._trunks[0].step(obs, memory)[0], mask
        )
        return actions, extras | {"log_prob": distribution.log_prob(actions)}

    return agent._collector.collect(policy, 12)


def recomputed(network, rollout, ended):
    features = network.unroll(rollout.obs, rollout.memory, ended)
    return network.policy(features, rollout.mask).log_prob(rollout.action)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("case", TASKS)
def test_training_recomputes_the_log_probabilities_of_acting(case, mode):
    make, keywords = TASKS[case]
    envs = VectorWrapper(SyncVectorEnv([make] * 3, autoreset_mode=mode))
    agent, carried = sensitive(envs, rollout_steps=7, **keywords), False
    for _ in range(3):
        agent.learn(1, progress=False)
        rollout = spied_rollout(agent)
        ended = rollout.terminated | rollout.truncated
        acted = rollout.extras["log_prob"]
        again = recomputed(agent.network, rollout, ended)
        assert torch.allclose(again, acted, atol=1e-5)
        unreset = recomputed(agent.network, rollout, torch.zeros_like(ended))
        assert not torch.allclose(unreset, acted, atol=1e-2)
        carried |= bool(rollout.memory[0].any())
    assert carried


def test_gradients_reach_back_to_the_episodes_start_and_no_further():
    lstm = rlbook.networks.LSTMMemory(2, 4)
    features = torch.ones(6, 2, 2, requires_grad=True)
    ended = torch.zeros(6, 2, dtype=torch.bool)
    ended[1, 0] = ended[2, 1] = True
    outputs = lstm.unroll(features, torch.zeros(6, 2, lstm.size), ended)
    outputs[4, 0].sum().backward()
    reached = features.grad.abs().sum(-1).T > 0
    assert reached.tolist() == [[0, 0, 1, 1, 1, 0], [0] * 6]


def test_act_and_value_follow_the_memory_of_training():
    make = partial(gym.make, "CartPole-v1", 4)
    agent = sensitive(make, num_envs=1, previous_probs=True, n_step=1, gamma=1)
    rollout = agent.collect()
    # A longer episode, as if seen before: no step here is then the last ever.
    agent._time_limit_memory._oldest += 1
    agent._restart_episodes()
    rollout = agent.collect()
    extras = agent.estimate(rollout).extras
    values, targets = extras["old_value"].numpy(), extras["target"].numpy()
    for t, obs in enumerate(rollout.obs[:, 0].numpy()):
        if t % 4 == 0:
            agent.reset()
        assert agent.value(obs) == agent.value(obs)
        assert agent.value(obs) == pytest.approx(values[t, 0], abs=1e-5)
        agent.act(obs)
        # At steps 3 and 7 the episode is truncated, and keeps its memory.
        following = agent.value(rollout.next_obs[t, 0].numpy())
        assert 1 + following == pytest.approx(targets[t, 0], abs=1e-5)
    assert rollout.truncated[:, 0].tolist() == [0, 0, 0, 1] * 2


def test_the_notes_are_the_last_probabilities():
    agent = sensitive(TMaze, previous_probs=True)
    rollout = spied_rollout(agent)
    notes = rollout.next_memory[..., -3:]
    taken = notes.gather(-1, rollout.action[..., None])[..., 0]
    assert torch.allclose(taken.log(), rollout.extras["log_prob"], atol=1e-5)
    blind = rollout.memory.clone()
    blind[..., -3:] = 0
    values = [
        agent.network.value(rollout.obs, m) for m in (rollout.memory, blind)
    ]
    assert not torch.allclose(*values, atol=1e-2)


def test_evaluating_leaves_the_readers_episode_alone():
    agent, obs = sensitive(TMaze), np.array([1, 0, 0, 0])
    blank = agent.value(obs)
    agent.act(obs)
    remembering = agent.value(obs)
    rlbook.evaluate(agent, episodes=1)
    assert agent.value(obs) == remembering != blank
    agent.reset()
    assert agent.value(obs) == blank


def settled(kind, probe):
    """At a constant learning rate the values would jitter about the answer."""
    agent = kind(probe.make, recurrent=True, gamma=GAMMA)
    for steps, lr in ((24_000, 2e-3), (12_000, 5e-4), (6_000, 1e-4)):
        agent.network_optimizer.lr = lr
        agent.learn(steps, progress=False)
    return agent


# The limit of 3 or 2 steps is replaced by cuts at random: the memory just
# past a fixed limit is never trained, so nothing fixes its value.
RANDOM_CUTS = [
    replace(probe, limit=50, cut_chance=0.3)
    for probe in PROBES
    if probe.limit < 10
]


@pytest.mark.long
@pytest.mark.parametrize(
    "probe", [*RANDOM_CUTS, *MEMORY_PROBES], ids=lambda probe: probe.name
)
def test_probes(probe):
    assert probe.failure(settled(rlbook.A2C, probe)) is None


class NoResetInTraining(rlbook.A2C):
    def loss(self, rollout, *rest):
        never = torch.zeros_like(rollout.terminated)
        unbroken = replace(rollout, terminated=never, truncated=never)
        return super().loss(unbroken, *rest)


class BootstrapsFromBlank(rlbook.A2C):
    def estimate(self, rollout):
        wiped = rollout.next_memory * ~rollout.truncated[..., None]
        return super().estimate(replace(rollout, next_memory=wiped))


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "title"),
    [(NoResetInTraining, "clean slate"), (BootstrapsFromBlank, "own memory")],
)
def test_each_probe_catches_its_fault(kind, title):
    (probe,) = [probe for probe in MEMORY_PROBES if probe.name == title]
    assert "V(state" in probe.failure(settled(kind, probe))


# No two runs of A3C are alike, and one in four needs over 40,000 steps.
@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "steps"), [("A2C", 50_000), ("A3C", 150_000)]
)
def test_memory_solves_the_maze_in_single_and_vector_evaluation(
    algorithm, steps
):
    settings = rlbook.preset(algorithm, "rlbook/TMaze-v0")
    agent = getattr(rlbook, algorithm)("rlbook/TMaze-v0", **settings)
    agent.learn(steps, progress=False)
    assert rlbook.evaluate(agent, episodes=100).mean() >= 0.95
    envs = gym.make_vec("rlbook/TMaze-v0", 4)
    assert rlbook.evaluate(agent, envs, episodes=40).mean() >= 0.95


@pytest.mark.long
def test_without_memory_the_maze_is_a_coin_toss():
    settings = rlbook.preset("a2c", "rlbook/TMaze-v0") | {"recurrent": False}
    agent = rlbook.A2C("rlbook/TMaze-v0", **settings)
    agent.learn(30_000, progress=False)
    assert 0.4 < rlbook.evaluate(agent, episodes=400).mean() < 0.6


@pytest.mark.parametrize(("count", "steps"), [(128, 8), (4, 32)])
def test_many_environments_do_not_shorten_the_gradients_reach(count, steps):
    agent = rlbook.A2C(gym.make_vec("rlbook/TMaze-v0", count), recurrent=True)
    assert (agent.config.num_envs, agent.config.rollout_steps) == (
        count,
        steps,
    )
