"""The one-page RND, PETS and VariBAD, against the package's."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.testing import assert_close

import rlbook
from rlbook.envs import DeepSea, HiddenGoal
from rlbook.exploration import RND
from tests.support.agents import QUICK
from tests.support.one_page_scripts import (
    check_seeding,
    check_stand_in_gpu,
    load,
    run_alone,
)

SHORT = {
    "rnd": ({"SIZE": 3, "EPOCHS": 1}, [2]),
    "pets": ({"UPDATES": 2, "HORIZON": 1, "ROUNDS": 1}, ["Pendulum-v1", 2]),
    "varibad": ({"TRIALS": 2, "EPOCHS": 1, "VAE_STEPS": 1}, [1]),
}


def test_the_pages_sea_is_the_packages():
    page, sea = load("rnd", SIZE=3), DeepSea(3)
    obs, actions, rewards = page.play(page.mlp(2), torch.tensor(sea.right))
    for n in range(page.EPISODES):
        sea.reset()
        cells, own, *_ = zip(
            *map(sea.step, actions[:, n].tolist()), strict=True
        )
        assert obs[1:, n].argmax(1).tolist() == list(cells)
        assert rewards[:, n].tolist() == pytest.approx(own)


def copy_weights(source, target):
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.data.copy_(new)


def gradient(loss, *modules):
    weights = [x for module in modules for x in module.parameters()]
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, weights)])


def test_the_pages_bonus_is_the_packages():
    page = load("rnd", SIZE=3)
    agent = rlbook.PPO(partial(DeepSea, 3), bonus=RND(), **QUICK)
    ours, theirs = page.RND("cpu"), agent.bonus
    copy_weights(theirs.target, ours.target)
    copy_weights(theirs.predictor, ours.predictor)
    cells = torch.arange(10).view(5, 2)
    obs = one_hot(cells).float()
    assert_close(
        gradient(ours.errors(obs).mean(), ours.predictor),
        gradient(theirs.errors(cells).mean(), theirs.predictor),
    )
    for _ in range(3):  # the later bonuses show the predictor's updates
        expected = theirs(SimpleNamespace(next_obs=cells))
        assert_close(ours.bonuses(obs), expected, atol=1e-4, rtol=0)


def test_the_pages_elbo_is_the_packages():
    page = load("varibad")
    agent = rlbook.VariBAD(
        HiddenGoal,
        decoder="goal",
        kl_coef=page.KL_COEF,
        decoded_steps=page.TRIAL,
        normalize_obs=False,
        num_envs=8,
        rollout_steps=page.TRIAL,
    )
    agent.collect()
    trials, trunk = agent.sample_trials(), agent.network.trunk
    assert (trials.obs["reward"] > 0).any()
    ours = page.Agent("cpu")
    own = nn.ModuleList([ours.embedding, ours.gru, ours.output, ours.decoder])
    theirs = nn.ModuleList([trunk.belief, agent.decoder])
    copy_weights(theirs, own)
    # The page has the same features, in another order.
    cell, action, reward, first, progress = torch.arange(24).split(
        [16, 5, 1, 1, 1]
    )
    order = torch.cat([action, first, cell, progress, reward])
    features = trunk.encoder(trials.obs)[..., order]
    ours.embedding.register_forward_pre_hook(
        lambda _, x: x[0][..., order.argsort()]
    )
    # The package samples the steps to predict. Here it draws each one once.
    steps = (np.arange(page.TRIAL)[:, None, None] + 0.5) / page.TRIAL
    agent.training_rng = SimpleNamespace(
        random=partial(np.broadcast_to, steps),
        standard_normal=lambda shape: torch.randn(shape).numpy(),
    )
    torch.manual_seed(0)
    expected = agent.vae_loss(trials)
    torch.manual_seed(0)
    loss = ours.vae_loss(features)
    assert_close(loss, expected)
    assert_close(gradient(loss, own), gradient(expected, theirs))


def test_the_pages_model_loss_is_the_packages():
    page = load("pets")
    hidden = page.HIDDEN, page.HIDDEN
    agent = rlbook.PETS("Pendulum-v1", hidden=hidden, members=page.MEMBERS)
    agent.store(agent.collect())
    ours, theirs = page.Ensemble(4, 4), agent.model
    # The package has one more output, the logit of a termination.
    theirs.weights[-1].data[..., -1] = 0
    pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
    for own, other in pairs:
        own.data.copy_(other[..., : own.shape[-1]])
    ours.in_mean, ours.in_std = theirs.input_scale.mean, theirs.input_scale.std
    ours.out_mean = theirs.output_scale.mean
    ours.out_std = theirs.output_scale.std
    batch = agent.buffer.sample(8 * page.MEMBERS, gamma=1)
    states, actions, outputs = (
        x.unflatten(0, (page.MEMBERS, -1))
        for x in agent.inputs_and_outcomes(batch)
    )
    loss = page.model_loss(ours, torch.cat([states, actions], -1), outputs)
    expected = agent.loss(batch)
    assert_close(loss + math.log(2), expected)  # the cost of that logit
    (loss + expected).backward()
    for own, other in pairs:
        assert_close(own.grad, other.grad[..., : own.shape[-1]])


def test_the_pages_grid_is_the_packages():
    page, moves = load("varibad"), torch.tensor(HiddenGoal().moves)
    inputs, actions, _ = page.play(page.Agent("cpu"), "cpu")
    cells = inputs[..., 6:22].argmax(-1)
    expected = moves[cells[:-1], actions]
    expected[[7, 15]] = 0
    assert torch.equal(cells[1:], expected)


@pytest.mark.parametrize("check", [check_seeding, check_stand_in_gpu])
@pytest.mark.parametrize("name", SHORT)
def test_seeds_and_devices(name, check):
    constants, arguments = SHORT[name]
    check(load(name, **constants), *arguments)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("rnd", 0.1, 0.8), ("pets", -800, -300), ("varibad", 1, 8.5)],
)
def test_it_learns(name, low, high, tmp_path):
    (first,), *later = run_alone(name, tmp_path)
    assert first < low and max(later[-3:])[0] > high
