import math
from functools import partial

import numpy as np
import pytest
import torch

import rlbook
from tests.support.agents import quick
from tests.support.envs import Counter


@pytest.mark.long
def test_the_defaults_solve_cartpole():
    results = rlbook.compare(
        {"VPG": partial(rlbook.VPG, "CartPole-v1")},
        steps=100_000,
        episodes=5,
        progress=False,
    )
    assert np.median(results.scores("VPG")) >= 475


def test_the_update_scores_the_sample_and_not_the_clipped_action():
    agent = quick("VPG", "Pendulum-v1", initial_std=5, rollout_steps=1000)
    rollout = agent.collect()
    assert rollout.action.abs().max() > 1
    policy = agent.policy(agent.encoder(rollout.obs))
    # Only for the policy's own samples is the mean log-density −entropy.
    log_density = policy.log_prob(rollout.action).mean().item()
    assert log_density == pytest.approx(
        -policy.entropy().mean().item(), abs=0.1
    )


def test_the_update_uses_the_masks_that_acting_used():
    agent = quick("VPG", partial(Counter, 5, masks=True))
    (row,) = agent.learn(1, progress=False)
    assert row["entropy"] == row["policy_loss"] == 0


def test_the_first_loss_with_no_critic_and_no_normalization():
    agent = quick(
        "VPG",
        Counter,
        gamma=0.5,
        gae_lambda=1,
        critic_epochs=0,
        normalize_advantages=False,
    )
    (row,) = agent.learn(1, progress=False)
    # Every return is 2, and the policy is nearly uniform over 3 actions.
    assert row["policy_loss"] == pytest.approx(2 * math.log(3), rel=0.02)
    assert row["value_loss"] == 4
    assert agent.value([1]) == 0


@pytest.mark.parametrize("normalize_obs", [True, False])
def test_observation_moments_are_learned_only_on_request(normalize_obs):
    agent = quick("VPG", Counter, normalize_obs=normalize_obs)
    agent.learn(1, progress=False)
    feature = agent.encoder(torch.zeros(1)).item()
    assert feature == pytest.approx(-1 if normalize_obs else 0)
