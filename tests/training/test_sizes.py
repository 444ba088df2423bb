"""What cannot fit is refused before it is allocated."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlbook
from rlbook.agents import GRPO, PPOPopulation, SequencePPO
from rlbook.auxiliary import ATC, SPR
from rlbook.core import limits as memory
from rlbook.envs import Blobs, TensorCartPole
from rlbook.networks import SequenceModel
from tests.support.agents import maker, quick, tensors

TENSORS = "rlbook/TensorCartPole-v0"
BOX, TWO = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)
HUGE = spaces.Discrete(10**7)


class Idle(gym.Env):
    def __init__(self, observations=BOX, actions=TWO):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}

    def sample_tasks(self, n):
        return [0] * n

    def set_task(self, task):
        pass


class Parity(nn.Module):
    def forward(self, cells):
        return (cells[:, None] % 2).float()


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """A function that sets the memory. It starts at 16 GB, with no GPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def set_memory(size):
        monkeypatch.setattr(memory, "machine_memory", lambda: size)

    set_memory(16e9)
    return set_memory


@pytest.mark.parametrize("kind", [GRPO, SequencePPO])
@pytest.mark.parametrize("name", ["sequences", "max_tokens"])
def test_a_tuner_is_refused(kind, name):
    with pytest.raises(ValueError, match=f"{name}=1600000000.* [0-9,.]+ GB"):
        kind(SequenceModel(3), print, **{name: 1_600_000_000})


def test_a_population_is_refused_before_its_members_are_made():
    with pytest.raises(ValueError, match=r"seeds=90,000, .* [0-9,.]+ GB"):
        PPOPopulation(TENSORS, 90_000)


@pytest.mark.parametrize(
    ("kind", "arguments", "settings", "message"),
    [
        ("PPO", (), {"hidden": (10**6,)}, "hidden must be at most 250,000"),
        ("DQN", (), {"hidden": (10**6, 10**6)}, "hidden must be at most"),
        ("VPG", (), {"hidden": (10**5, 10**5)}, r"hidden=\(100000, 100000"),
        ("A2C", (), {"num_envs": 10**6}, "num_envs must be at most 100,000"),
        ("TRPO", (), {"rollout_steps": 10**9}, "rollout_steps must be at"),
        ("DQN", (), {"rollout_steps": 10**9}, "rollout_steps must be at"),
        ("DQN", (), {"batch_size": 10**9}, "batch_size must be at most"),
        ("PPO-recurrent", (), {"lstm_units": 10**5}, "lstm_units=100000"),
        ("SAC", (BOX, BOX), {"num_critics": 10**6}, "num_critics must be"),
        ("A3C", (), {"workers": 10**4}, "workers must be at most"),
        ("MAML", (), {"num_tasks": 10**6}, "num_tasks × num_envs must be"),
        ("PPO", (HUGE,), {}, "one-hot features must be at most"),
        ("DQN", (spaces.Dict(cell=HUGE),), {}, "one-hot features must be"),
        ("DQN", (BOX, HUGE), {}, "outputs must be at most"),
        ("PPO", (BOX, spaces.MultiDiscrete([10**5] * 99)), {}, "outputs must"),
        (
            "PPO",
            (spaces.Box(0, 1, (10**5,)),),
            {"hidden": (10**4,)},
            "100,000 features",
        ),
    ],
)
def test_an_agent_is_refused_before_any_copy_is_made(
    kind, arguments, settings, message
):
    made = []

    def make():
        assert len(made) < 2  # MAML first makes one to inspect
        made.append(Idle(*arguments))
        return made[-1]

    with pytest.raises(ValueError, match=message) as caught:
        maker(kind)(make, **settings)
    caught.match(r"need at least [0-9,.]+ GB of memory")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (TENSORS, {"num_envs": 10**12}, "num_envs of a vector environment"),
        (TensorCartPole, {"num_envs": 10**12}, "num_envs of a vector"),
        (Idle(), {"hidden": (10**6, 10**6)}, "hidden must be at most"),
        (Idle, {"n_step": 10**9}, "n_step must be at most"),
        (Idle, {"threads": 10**6}, "threads must be at most"),
        (Blobs, {"auxiliary": ATC(batch_size=10**9)}, "batch_size=10+,.* GB"),
        (Blobs, {"auxiliary": SPR(k=10**9)}, "k=1000000000.* GB"),
        (Blobs, {"auxiliary": ATC(latent=10**6)}, "latent=1000000.* GB"),
    ],
)
def test_other_sources_and_settings_are_refused(env, settings, message):
    with pytest.raises(ValueError, match=message):
        rlbook.DQN(env, **settings)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("PPO", {"rollout_steps": 10**7}, "rollout_steps=10000000"),
        (
            "DQN",
            {"batch_size": 10**7, "hidden": (999,)},
            "batch_size=10000000",
        ),
        ("DQN", {"buffer_size": 10**12}, "buffer_size=1000000000000"),
        ("A3C", {"workers": 1000}, "workers=1000"),
    ],
)
def test_an_agent_too_large_to_train_can_still_act(kind, settings, message):
    agent = maker(kind)(Idle, **settings)
    with pytest.raises(ValueError, match=f"{message}.* this machine has 16.0"):
        agent.learn(1, progress=False)
    assert agent.act(np.zeros(4)) in TWO


def test_counts_of_runs_and_episodes_have_limits():
    make = partial(quick, "VPG", Idle)
    for seeds in (10**12, range(10**12)):
        with pytest.raises(ValueError, match="seeds must be at most 100,000"):
            rlbook.compare({"VPG": make}, 1, seeds)
    with pytest.raises(ValueError, match="episodes must be at most"):
        rlbook.compare({"VPG": make}, 1, episodes=10**12)
    with pytest.raises(ValueError, match="episodes must be at most"):
        rlbook.evaluate(make(), episodes=10**12)


@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        ("PPO", Idle, {"batch_size": 10**9, "lstm_units": 10**9}),
        ("A2C", Idle, {"n_step": 10**9}),
        ("MAML", Idle, {"rollout_steps": 10**9, "num_tasks": 2}),
        ("A2C", TENSORS, {"num_envs": 120_000, "rollout_steps": 1}),
        (
            "DQN",
            partial(Idle, HUGE),
            {"encoder": Parity()},
        ),
    ],
)
def test_a_large_number_that_costs_little_is_accepted(kind, env, settings):
    assert len(quick(kind, env, **settings).learn(1, progress=False)) == 1


@pytest.mark.parametrize("kind", ["VPG", "PPO-recurrent", "DQN", "TD3"])
def test_the_estimate_of_the_networks_is_a_close_lower_bound(kind, machine):
    env = partial(Idle, BOX, BOX if kind == "TD3" else TWO)
    make = partial(quick, kind, env, hidden=(200, 200))
    sizes = {name: x.nbytes for name, x in tensors(make()).items()}
    # A trained weight has a gradient and two moments, and a target has none.
    true = sum(n * (1 if "target" in name else 4) for name, n in sizes.items())
    machine(1.01 * true)
    make()
    machine(0.7 * true)
    with pytest.raises(ValueError, match="the networks"):
        make()
