"""Each loss alone: what it sees, what it trains, and what it computes."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy

from rlbook.auxiliary import ATC, SPR, STDIM, record
from rlbook.data import Collector, ReplayBuffer
from rlbook.envs import Blobs, BlobsBatch
from rlbook.equations import renormalize
from rlbook.networks import CompactEncoder, ImageEncoder
from tests.support.pixels import METHODS, Clock, weights

RNG = np.random.default_rng(0)


def built(method, continuous=False):
    torch.manual_seed(0)
    envs = BlobsBatch(4, continuous=continuous)
    space = envs.single_observation_space
    encoder = CompactEncoder(space, 16)
    objective = method.build(encoder, space, envs.single_action_space)
    return objective, record(envs, 200).sample_snippets(6, method.k)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("k", [1, 2, 4])
def test_no_snippet_crosses_an_ending_or_the_write_position(k, whole):
    collector = Collector(gym.vector.SyncVectorEnv([Clock] * 3))
    buffer = ReplayBuffer(50, Clock.observation_space)
    for _ in range(9):
        buffer.add(collector.collect(lambda *_: RNG.integers(5, 8, 3), 7))
        slots = np.arange(len(buffer))
        drawn = buffer.snippets(slots, k, whole)
        times = drawn.obs[..., 0, 0].long()
        assert torch.equal(times.diff(dim=0), drawn.valid.long())
        # With γ = 1, a window's reward counts the steps that really follow.
        windows = buffer.windows(slots, 1, k)
        kept = windows.reward == k if whole else windows.reward > 0
        assert torch.equal(drawn.valid.sum(0)[kept], windows.reward[kept])
        assert torch.equal(drawn.obs[-1, kept], windows.next_obs[kept])
        assert torch.equal(drawn.action[0, kept], windows.action[kept])
        assert drawn.valid.all() == (whole or k == 1)


def test_a_snippets_later_actions_are_those_that_were_taken():
    drawn = record(BlobsBatch(3, distractors=0, noise=0), 300).sample_snippets(
        50, 3
    )
    rows = drawn.obs[..., 0].flatten(2).argmax(2) // 16
    assert (rows.diff(dim=0)[drawn.action == 0] <= 0).all()
    assert (rows.diff(dim=0)[drawn.action == 1] >= 0).all()
    assert (rows.diff(dim=0)[drawn.action > 1].abs() <= 1).all()


@pytest.mark.parametrize("whole", [False, True])
def test_a_k_longer_than_any_episode_is_refused(whole):
    with pytest.raises(ValueError, match=r"has 7 steps in a row.* has 6"):
        record(Clock, 500).sample_snippets(8, 7, whole)


def test_what_lies_beyond_an_ending_cannot_reach_spr():
    objective, drawn = built(replace(METHODS["SPR"], shift=0))
    valid = torch.arange(3)[:, None] < torch.tensor([3, 1, 2, 3, 1, 3])
    obs, action = drawn.obs.clone(), drawn.action.clone()
    obs[1:][~valid], action[~valid] = 255, (action[~valid] + 1) % 4
    spoilt = replace(drawn, obs=obs, action=action)
    losses = [
        objective(snippets, RNG)["loss"].item()
        for snippets in (
            replace(drawn, valid=valid),
            replace(spoilt, valid=valid),
            spoilt,
        )
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)
    assert losses[0] != pytest.approx(losses[2], abs=1e-3)


@pytest.mark.parametrize(
    ("method", "reaches_later"),
    [
        (ATC(), False),
        (SPR(local_head=True), False),
        (SPR(tau=1), False),
        (SPR(tau=1, stop_gradient=False), True),
        (STDIM(), True),
    ],
)
def test_no_gradient_passes_through_a_target(method, reaches_later):
    objective, drawn = built(replace(method, shift=0))
    frames = drawn.obs.float().requires_grad_()
    objective(replace(drawn, obs=frames), RNG)["loss"].backward()
    assert frames.grad[0].any()
    assert frames.grad[1].any() == reaches_later
    for name, parameter in objective.named_parameters():
        assert (parameter.grad is None) == name.startswith("target.")


def test_the_momentum_encoder_has_its_own_rate_and_interval():
    objective, _ = built(ATC(tau=0.25, target_interval=2))
    before = weights(objective.target)
    with torch.no_grad():
        for parameter in objective.online.parameters():
            parameter += 1
    moves = []
    for _ in range(3):
        objective.follow()
        moves.append((weights(objective.target) - before).mean().item())
    assert moves == pytest.approx([0, 0.25, 0.25], abs=1e-5)


def test_atc_is_the_papers_loss():
    objective, drawn = built(ATC(k=3, shift=0))
    codes, keys = (
        objective.online(drawn.obs[0]),
        objective.target(drawn.obs[3]),
    )
    guesses, matrix = (
        codes + objective.predictor(codes),
        objective.bilinear.weight,
    )
    scores = torch.tensor(
        [[(z @ matrix @ p).item() for z in keys] for p in guesses]
    )
    expected = cross_entropy(scores, torch.arange(6)).item()
    assert objective(drawn, RNG)["loss"].item() == pytest.approx(
        expected, 1e-4
    )


def test_stdim_is_a_classification_at_each_place():
    objective, drawn = built(METHODS["STDIM"])
    now, later = map(objective.encoder.feature_map, drawn.obs)
    whole, later_whole = map(objective.encoder, drawn.obs)
    places = list(np.ndindex(4, 4))
    pairs = {
        "global_global": [(whole, later_whole)],
        "global_local": [(whole, later[..., i, j]) for i, j in places],
        "local_local": [(now[..., i, j], later[..., i, j]) for i, j in places],
    }
    log, total = objective(drawn, RNG), 0.1 * whole.square().mean().item()
    for term, group in pairs.items():
        scores = torch.cat(
            [objective.bilinear[term](a) @ b.T for a, b in group]
        )
        labels = torch.arange(6).repeat(len(group))
        loss = cross_entropy(scores, labels).item()
        accuracy = (scores.argmax(1) == labels).float().mean()
        assert log[f"{term}_loss"].item() == pytest.approx(loss, 1e-4)
        assert log[f"{term}_accuracy"] == pytest.approx(accuracy)
        total += loss
    assert log["loss"].item() == pytest.approx(total, 1e-4)


@pytest.mark.parametrize("continuous", [False, True])
def test_sprs_second_jump_starts_from_its_first(continuous):
    method = SPR(k=2, shift=0, batch_norm=False, renormalize=True)
    objective, drawn = built(method, continuous)
    target, losses = objective.target.network, []
    latent = renormalize(objective.encoder(drawn.obs[0]))
    for action, frame in zip(drawn.action, drawn.obs[1:], strict=True):
        code = action if continuous else torch.eye(4)[action]
        latent = renormalize(objective.transitions["global"](latent, code))
        projected = objective.online.projectors["global"](latent)
        guess = objective.predictors["global"](projected)
        truth = target.projectors["global"](renormalize(target.encoder(frame)))
        losses.append(2 - 2 * cosine_similarity(guess, truth).mean().item())
    found = objective(drawn, RNG)["loss"].item()
    assert found == pytest.approx(np.mean(losses), 1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(ATC, k=0), "k must be"),
        (partial(ATC, tau=0), "tau must be above 0"),
        (partial(ATC, final_update_ratio=1), "needs an update_ratio"),
        (partial(SPR, stop_gradient=False, tau=0.5), "needs tau=1"),
        (partial(SPR, global_head=False), "switch on"),
        (partial(STDIM, global_local=False, local_local=False), "switch on"),
        (lambda: built(ATC(shift=8)), "under half of the image's 16"),
        (
            lambda: SPR().build(
                ImageEncoder(Blobs().observation_space),
                Blobs().observation_space,
                gym.spaces.MultiBinary(2),
            ),
            "Discrete or Box",
        ),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
