"""Every pairing of a loss and an agent."""

from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import rlbook
from rlbook.auxiliary import ATC, SPR, STDIM, Auxiliary, Objective, frozen
from rlbook.envs import Blobs
from rlbook.networks import CompactEncoder
from rlbook.teaching import StandIn
from tests.support.agents import quick, same_weights
from tests.support.pixels import METHODS, Clock, weights

each_agent = pytest.mark.parametrize("kind", ["PPO", "DQN", "SAC"])
each_method = pytest.mark.parametrize("name", METHODS)
each_way = pytest.mark.parametrize("ratio", [0, 0.25])


def task(kind):
    """Every step pays, so that even a short run has something to learn."""
    make = partial(Blobs, continuous=kind == "SAC", size=8)
    return lambda: gym.wrappers.TransformReward(make(), lambda r: r + 1)


def trained(kind, method, steps=48, env=None, **settings):
    settings |= {"epochs": 2} if kind == "PPO" else {}
    agent = quick(kind, env or task(kind), auxiliary=method, **settings)
    agent.learn(steps, progress=False)
    return agent


def encoder_of(agent):
    is_ppo = isinstance(agent, rlbook.PPO)
    return (agent.network.trunks[0] if is_ppo else agent.critic).encoder


def small_encoder(space):
    return CompactEncoder(space, 8)


@dataclass(frozen=True, kw_only=True)
class Slope(Auxiliary):
    """A reader's own loss, whose gradient is ``slope`` in every weight."""

    slope: float = 0.0

    def build(self, encoder, space, actions):
        return SlopeObjective(self, encoder, space)


class SlopeObjective(Objective):
    def forward(self, snippets, rng):
        self.seen = snippets
        total = sum(p.sum() for p in self.encoder.parameters())
        return {"loss": self.method.slope * total}


@each_way
@each_method
@each_agent
def test_it_trains_saves_and_loads(kind, name, ratio, tmp_path):
    method = replace(METHODS[name], update_ratio=ratio, detach=True)
    agent = trained(kind, method, 0)
    first = {
        k: x.clone() for k, x in agent._add_on.objective.state_dict().items()
    }
    last = agent.learn(48, progress=False)[-1]
    for column in ("aux_loss", "aux_grad_norm", "aux_updates"):
        assert 0 < last[column] < np.inf
    assert 0 <= last["aux_accuracy"] <= 1
    for key, tensor in agent._add_on.objective.state_dict().items():
        if not key.endswith(("divisor", "brightest")):  # the pixels' scale
            assert not torch.equal(tensor, first[key]), key

    agent.save(tmp_path / "agent.pt")
    twin = rlbook.load(tmp_path / "agent.pt", task(kind))
    assert twin._add_on.method == method
    agent._restart_episodes()
    assert agent.learn(32, progress=False) == twin.learn(32, progress=False)
    assert same_weights(agent, twin)


def check_placement(kind, name, ratio, device, path):
    method = replace(METHODS[name], update_ratio=ratio)
    extras = {} if kind == "PPO" else {"shift": 1, "intensity": 0.05}
    trained(kind, method, 16, device=device, **extras).save(path)
    agent = rlbook.load(path, task(kind), device)
    assert agent.learn(16, progress=False)[-1]["aux_updates"]
    places = {p.device.type for p in agent._add_on.objective.parameters()}
    assert places == {torch.device(device).type}
    assert rlbook.load(path, task(kind), "cpu").steps == 16


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta")
@pytest.mark.parametrize(
    ("kind", "name"),
    # Each loss on rollouts, and on the replay that DQN and SAC share.
    [
        *(("PPO", name) for name in METHODS),
        ("DQN", "ATC"),
        ("DQN", "STDIM"),
        ("SAC", "SPR"),
    ],
)
def test_placement_on_a_stand_in_device(kind, name, tmp_path):
    with StandIn():
        ratio = 0.1 * (name == "ATC")
        check_placement(
            kind, name, ratio, StandIn.device, tmp_path / "agent.pt"
        )


@pytest.mark.gpu
@each_way
@each_method
@each_agent
def test_placement_on_a_gpu(kind, name, ratio, tmp_path):
    check_placement(kind, name, ratio, "cuda", tmp_path / "agent.pt")


@pytest.mark.parametrize("kind", ["PPO", "DQN", "DDPG", "SAC"])
def test_a_joint_gradient_is_the_weighted_sum(kind):
    settings = {"env": task("SAC" if kind == "DDPG" else kind), "steps": 0}
    if kind == "PPO":
        settings |= {"shared": True, "batch_size": 16}
    gradients = []
    for method in (None, Slope(slope=3, weight=0.5, max_grad_norm=0)):
        # So slow that both agents stay the same, yet their heads leave 0.
        agent = trained(kind, method, lr=1e-7, **settings)
        agent.learn(32, progress=False)
        bias = list(encoder_of(agent).parameters())[-1]
        gradients.append(bias.grad.double())
    assert gradients[0].any()
    assert torch.allclose(gradients[1], gradients[0] + 1.5, atol=1e-4)


@each_way
@pytest.mark.parametrize("encoder", [None, small_encoder])
@each_agent
def test_detach_keeps_the_agents_gradient_out(kind, encoder, ratio):
    for detach in (True, False):
        method = Slope(detach=detach, update_ratio=ratio)
        agent = trained(kind, method, 0, encoder=encoder)
        before = weights(encoder_of(agent))
        agent.learn(48, progress=False)
        assert torch.equal(weights(encoder_of(agent)), before) == detach


@each_agent
def test_a_frozen_encoder_does_not_change_and_another_is_tuned(kind, tmp_path):
    given = small_encoder(task(kind)().observation_space)
    before = weights(given)
    trained(kind, None, encoder=frozen(given)).save(tmp_path / "agent.pt")
    agent = rlbook.load(
        tmp_path / "agent.pt", task(kind), encoder=frozen(given)
    )
    agent.learn(32, progress=False)
    assert torch.equal(weights(encoder_of(agent)), before)
    tuned = trained(kind, None, encoder=given)
    assert not torch.equal(weights(encoder_of(tuned)), before)
    assert torch.equal(weights(given), before)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("PPO", {}), ("PPO", {"recurrent": True}), ("DQN", {"n_step": 2})],
)
def test_an_agent_hands_over_frames_of_one_episode(kind, settings, k):
    agent = trained(kind, Slope(k=k), 0, Clock, **settings)
    for _ in agent.iterations(160, progress=False):
        times = agent._add_on.objective.seen.obs[..., 0, 0].long()
        assert len(times) == k + 1
        assert (times.diff(dim=0) == 1).all()


def test_the_agents_own_batch_is_reused(monkeypatch):
    agent, batches = trained("DQN", Slope()), []
    update = agent.update
    monkeypatch.setattr(
        agent, "update", lambda x: batches.append(x) or update(x)
    )
    agent.learn(16, progress=False)
    frames = torch.stack([batches[-1].obs, batches[-1].next_obs])
    assert torch.equal(agent._add_on.objective.seen.obs, frames)


def test_its_own_updates_follow_their_schedule():
    method = Slope(update_ratio=0.5, anneal_steps=64, lr=0.5, final_lr=0.1)
    history = trained(
        "PPO", replace(method, final_update_ratio=1 / 32), 96
    ).history
    # 8, 6⅛, 4¼, 2⅜, ½ and ½, with the fractions carried over.
    assert history["aux_updates"].tolist() == [8, 6, 4, 2, 1, 0]
    assert history["aux_lr"] == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])


def test_an_off_policy_agent_shifts_both_observations(monkeypatch):
    agent, batches = trained("DQN", None, shift=1), []
    update = agent.update
    monkeypatch.setattr(
        agent, "update", lambda x: batches.append(x) or update(x)
    )
    agent.learn(16, progress=False)
    stored = agent.buffer.windows(batches[-1].index)
    assert not torch.equal(batches[-1].obs, stored.obs)
    assert not torch.equal(batches[-1].next_obs, stored.next_obs)


def with_a_compass():
    env = Blobs(size=8)
    space = gym.spaces.Dict(a=gym.spaces.Discrete(2), b=env.observation_space)
    return gym.wrappers.TransformObservation(
        env, lambda x: {"a": 1, "b": x}, space
    )


def stacked():
    grey = gym.wrappers.GrayscaleObservation(Blobs(size=84))
    return gym.wrappers.FrameStackObservation(grey, 4)


@each_method
@pytest.mark.parametrize(
    ("kind", "env"), [("PPO", with_a_compass), ("DQN", stacked)]
)
def test_other_observations(name, kind, env):
    settings = {"buffer_size": 50} if kind == "DQN" else {}
    agent = trained(kind, METHODS[name], 16, env, **settings)
    assert agent.history[-1]["aux_grad_norm"] > 0


class Flat(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(8 * 8 * 3, 4)

    def forward(self, images):
        return self.layer(images.flatten(1) / 255)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (ATC(), {"env": "CartPole-v1"}, "needs one image"),
        (SPR(k=7), {"env": Clock}, "no stored episode has 7 steps"),
        (ATC(k=7), {"env": Clock}, "no stored episode has 7 steps"),
        (ATC, {}, r"such as rlbook.auxiliary.ATC\(\)"),
        (STDIM(), {"encoder": Flat}, "feature_map"),
        (ATC(), {"encoder": frozen(Flat(None))}, "frozen"),
    ],
)
@pytest.mark.parametrize("kind", ["PPO", "DQN"])
def test_mistakes_are_named(kind, method, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trained(kind, method, **settings)


def test_a_shift_needs_an_image():
    with pytest.raises(ValueError, match="change images"):
        rlbook.DQN("CartPole-v1", shift=1)


@pytest.mark.parametrize("source", [None, small_encoder])
def test_a_detached_encoder_trains_in_its_next_home(source):
    given = encoder_of(trained("DQN", ATC(detach=True), 0, encoder=source))
    tuned = encoder_of(trained("DQN", None, encoder=given))
    assert not torch.equal(weights(tuned), weights(given))


def test_it_waits_while_a_loaded_agent_refills_its_buffer(tmp_path):
    method = Slope(update_ratio=0.5)
    trained("DQN", method, learning_starts=32).save(tmp_path / "a.pt", False)
    agent = rlbook.load(tmp_path / "a.pt", task("DQN"))
    with pytest.warns(UserWarning, match="no replay"):
        history = agent.learn(48, progress=False)
    assert history["aux_updates"].tolist() == [0, 0, 8] * 2
