"""Images, own encoders and memory, for the agents with an ActorCritic."""

import numpy as np
import pytest
import torch
from torch import nn

import rlbook
from rlbook.auxiliary import ATC
from rlbook.diagnostics.probes.catalogue import GAMMA, MEMORY_PROBES
from tests.support.agents import brief, same_weights
from tests.support.pixels import Clock

kinds = pytest.mark.parametrize("kind", ["VPG", "A2C", "A3C", "TRPO"])


def small(space):
    return nn.Sequential(nn.Linear(space.shape[0], 5), nn.Tanh())


def layers(agent, kind):
    return [x for x in agent.network.modules() if isinstance(x, kind)]


def copies(modules):
    return [next(module.parameters()).clone() for module in modules]


def all_moved(modules, before):
    return modules and not any(map(torch.equal, copies(modules), before))


class PaidClock(Clock):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action == 5), *rest


@kinds
def test_an_image_gets_a_convolution_that_is_trained(kind):
    agent = brief(kind, PaidClock)
    before = copies(convolutions := layers(agent, nn.Conv2d))
    agent.learn(48, progress=False)
    assert all_moved(convolutions, before)
    assert not layers(brief(kind, Clock, convolve=False), nn.Conv2d)


@kinds
def test_an_own_encoder_is_trained_saved_and_loaded(kind, tmp_path):
    agent = brief(kind, "CartPole-v1", encoder=small)
    before = copies(encoders := layers(agent, nn.Sequential))
    agent.learn(48, progress=False)
    assert all_moved(encoders, before)
    agent.save(tmp_path / "agent.pt")
    assert same_weights(
        agent, rlbook.load(tmp_path / "agent.pt", encoder=small)
    )


@pytest.mark.parametrize("keywords", [{}, {"recurrent": True}])
def test_trpos_critic_cannot_move_its_policy(keywords):
    agent = brief("TRPO", PaidClock, normalize_obs=False, lr=0.1, **keywords)
    history = agent.learn(64, progress=False)
    assert history["accepted"].any()
    assert np.allclose(history["kl"], history["kl_after"], atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("kind", [rlbook.VPG, rlbook.TRPO])
def test_a_memory_carries_a_cue(kind):
    probe = MEMORY_PROBES[0]
    settings = {"gamma": GAMMA, "lstm_units": 8, "rollout_steps": 8}
    agent = kind(probe.make, recurrent=True, **settings)
    history = agent.learn(15_000, progress=False)
    assert probe.failure(agent) is None
    assert history["episode_return"][-5:].mean() > 0.8


def test_a2c_takes_an_auxiliary_loss():
    agent = brief("A2C", Clock, auxiliary=ATC(hidden=8))
    assert agent.learn(32, progress=False)["aux_updates"].tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["VPG", "A3C", "TRPO"])
def test_the_others_refuse_one(kind):
    with pytest.raises(TypeError, match=f"{kind} does not take auxiliary="):
        brief(kind, Clock, auxiliary=ATC())


def test_maml_refuses_what_it_would_ignore():
    with pytest.raises(TypeError, match="MAML does not take encoder="):
        rlbook.MAML("rlbook/Navigation-v0", encoder=small)
    with pytest.raises(ValueError, match="leave convolve off"):
        rlbook.MAML("rlbook/Navigation-v0", convolve=True)


def test_trpo_takes_an_encoder_with_attention():
    def attention(space):
        layer = nn.TransformerEncoderLayer(2, 1, 4, batch_first=True)
        return nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten())

    agent = brief("TRPO", "CartPole-v1", encoder=attention)
    assert agent.learn(32, progress=False)["accepted"].any()


def test_an_encoder_that_is_assigned_later_is_the_one_that_acts():
    agent = brief("VPG", "CartPole-v1")
    agent.learn(32, progress=False)
    agent.encoder = nn.Threshold(torch.inf, 0)  # every feature is 0
    obs = np.float32([0, 0, 0.1, 0])
    assert agent.value(obs) == agent.critic(torch.zeros(1, 4)).item()
