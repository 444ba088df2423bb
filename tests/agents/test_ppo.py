from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlbook
from rlbook.agents import PenaltyPPO, VectorPPO
from rlbook.diagnostics.probes.catalogue import GAMMA, MEMORY_PROBES, PROBES
from rlbook.envs import RewardTerms
from rlbook.equations import policy_gradient_loss
from rlbook.teaching import StandIn
from tests.support.agents import QUICK, gradient, quick, same_weights
from tests.support.envs import Counter

SMALL = {"num_envs": 4, "rollout_steps": 32, "batch_size": 32}


def history(kind=rlbook.PPO, steps=512, **settings):
    agent = kind("CartPole-v1", **SMALL | settings)
    return agent.learn(steps, progress=False)


def test_the_first_step_follows_the_policy_gradient():
    agent = quick("PPO", "CartPole-v1", value_coef=0)
    rollout = agent.estimate(agent.collect())
    loss, kl = agent.loss(rollout)
    loss.backward()
    ours = gradient(agent)
    agent.network.zero_grad(set_to_none=False)
    log_probs = agent.network.along(rollout)[0].log_prob(rollout.action)
    policy_gradient_loss(log_probs, rollout.extras["advantage"]).backward()
    assert kl == 0 and ours.any()
    assert torch.allclose(ours, gradient(agent), atol=1e-6)


def test_a_lambda_of_one_gives_monte_carlo_returns():
    settings = {"gae_lambda": 1, "gamma": 0.5, "rollout_steps": 3}
    agent = quick("PPO", partial(Counter, 3), **settings)
    agent.learn(60, progress=False)  # so that the critic has opinions
    targets = agent.estimate(agent.collect()).extras["target"]
    assert targets[:, 0].tolist() == pytest.approx([2.75, 3.5, 3])


def test_the_clip_and_early_stopping_each_hold_the_policy_back():
    free = history(clip=0, lr=0.01)
    assert set(free["updates"]) == {32} and not free["clip_fraction"].any()
    clipped = history(lr=0.01)
    assert clipped["kl"].mean() < free["kl"].mean() / 3
    assert clipped["clip_fraction"].all()
    stopped = history(clip=0, lr=0.01, target_kl=0.01)
    assert 1 <= stopped["updates"].min() <= stopped["updates"].max() < 32
    assert stopped["kl"].mean() < free["kl"].mean() / 3


def run_epochs(agent, rollout):
    size, epochs = agent.config.batch_size, agent.config.epochs
    for batch in agent.minibatches(rollout, size, epochs):
        agent.descend(agent.network_optimizer, agent.loss(batch)[0])


def test_the_logged_kl_is_near_the_exact_one():
    agent = rlbook.PPO("CartPole-v1", normalize_obs=False, lr=0.003)
    rollout = agent.estimate(agent.collect())
    before = agent.network.along(rollout)[0].logits
    run_epochs(agent, rollout)
    after = agent.network.along(rollout)[0].logits
    exact = rlbook.equations.categorical_kl(before, after).mean().item()
    assert agent.measure(rollout)["kl"] == pytest.approx(exact, rel=0.15)


def test_the_entropy_bonus_keeps_the_policy_uncertain():
    bold, wary = (history(entropy_coef=c, lr=0.01)[-1] for c in (0, 5))
    assert bold["entropy"] < 0.65 < 0.68 < wary["entropy"]


def test_value_clipping_holds_the_critic_back():
    def movement(clip):
        agent = rlbook.PPO("CartPole-v1", value_clip=clip, lr=0.003, **SMALL)
        rollout = agent.estimate(agent.collect())
        run_epochs(agent, rollout)
        return agent.network.along(rollout)[1].abs().mean()

    assert movement(0.02) < movement(0) / 2


def test_gradients_are_clipped():
    agent = quick("PPO", "CartPole-v1", max_grad_norm=1e-3)
    agent.learn(1, progress=False)
    assert gradient(agent).norm() == pytest.approx(1e-3, rel=1e-2)


def test_annealing_follows_the_agents_steps():
    agent = quick("PPO", "CartPole-v1", lr=0.5, final_lr=0.1, anneal_steps=32)
    for _ in range(4):
        agent.learn(16, progress=False)
    assert agent.history["lr"] == pytest.approx([0.5, 0.3, 0.1, 0.1])
    assert agent.network_optimizer.lr == pytest.approx(0.1)


@pytest.mark.parametrize("normalize", [True, False])
def test_normalised_rewards_have_no_units(normalize):
    def loss(scale):
        agent = quick(
            "PPO",
            lambda: gym.wrappers.TransformReward(
                Counter(3), lambda r: scale * r
            ),
            normalize_reward=normalize,
            normalize_advantages=False,
        )
        return agent.loss(agent.estimate(agent.collect()))[0].item()

    assert (loss(1000) == pytest.approx(loss(1), rel=1e-4)) == normalize


@pytest.mark.parametrize("shared", [True, False])
def test_only_a_shared_trunk_lets_the_critic_move_the_policy(shared):
    agents = [
        quick(
            "PPO", "CartPole-v1", shared=shared, value_coef=c, max_grad_norm=0
        )
        for c in (0, 1)
    ]
    for agent in agents:
        agent.learn(1, progress=False)
    assert same_weights(*agents, only="network.trunks.0") != shared


@pytest.mark.long
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("probe", MEMORY_PROBES, ids=lambda probe: probe.name)
def test_memory_probes(probe, shared):
    agent = rlbook.PPO(
        probe.make,
        gamma=GAMMA,
        recurrent=True,
        shared=shared,
        hidden=(32,),
        lstm_units=16,
        num_envs=64,
        rollout_steps=8,
        epochs=4,
        lr=0.01,
        anneal_steps=20_000,
    )
    agent.learn(20_000, progress=False)
    assert probe.failure(agent) is None


class WithLatent(rlbook.PPO):
    def estimate(self, rollout):
        return super().estimate(rollout.with_extras(latent=-rollout.obs))

    def loss(self, batch):
        assert torch.equal(batch.extras["latent"], -batch.obs)
        assert torch.equal(batch.extras["pay"], batch.reward)
        self.seen += batch.reward.numel()
        return super().loss(batch)


class TwoRewards(gym.Wrapper):
    """The count, and a thousand on the first step."""

    def __init__(self):
        super().__init__(Counter(2))

    def step(self, action):
        obs, count, *rest = self.env.step(action)
        return obs, np.array([count, 1000.0 * (count == 1)]), *rest


def in_terms(weights=(1, -2)):
    return RewardTerms(TwoRewards(), ("pay", "fee"), weights)


@pytest.mark.parametrize("recurrent", [True, False])
def test_extras_reach_every_minibatch(recurrent):
    make = partial(in_terms, (1, 0))
    agent = WithLatent(make, extras=["pay"], recurrent=recurrent, **SMALL)
    agent.seen = 0
    assert agent.learn(1, progress=False)["mean_pay"] == [1.5]
    assert agent.seen == 8 * 128


@pytest.mark.parametrize(("start", "factor"), [(0.002, 2), (1000, 0.5)])
def test_the_penalty_adapts_and_is_saved(start, factor, tmp_path):
    agent = PenaltyPPO("CartPole-v1", kl_coef=start, lr=0.003, **SMALL)
    log = agent.learn(256, progress=False)
    assert log["kl_coef"] == pytest.approx([start, start * factor])
    agent.save(tmp_path / "agent.pt")
    loaded = rlbook.load(tmp_path / "agent.pt")
    assert loaded.network.kl_coef == pytest.approx(start * factor**2)


@pytest.mark.long
def test_the_penalty_brings_the_kl_near_the_desired_one():
    kl = history(PenaltyPPO, 2560, desired_kl=0.003, lr=0.003)["kl"][10:]
    assert 0.001 < np.median(kl) < 0.009


@pytest.mark.long
def test_the_penalty_variant_learns():
    agent = PenaltyPPO(PROBES[-1].make, gamma=GAMMA)
    agent.learn(10_000, progress=False)
    assert PROBES[-1].failure(agent) is None


@pytest.mark.long
def test_each_term_has_its_own_value_at_its_own_scale(tmp_path):
    agent = VectorPPO(in_terms, terms=("pay", "fee"), gamma=0.5)
    log = agent.learn(15_000, progress=False)[-1]
    agent.save(tmp_path / "agent.pt")
    agent = rlbook.load(tmp_path / "agent.pt", in_terms)
    assert agent.values([0]) == pytest.approx({"pay": 2, "fee": -2000}, 0.02)
    assert agent.values([1])["pay"] == pytest.approx(2, 0.02)
    assert agent.value([0]) == pytest.approx(sum(agent.values([0]).values()))
    assert log["explained_variance_fee"] > 0.99 and log["mean_fee"] == -1000


@pytest.mark.parametrize("normalize", [True, False])
def test_the_terms_advantages_add_up_to_the_usual_one(normalize):
    names = "normalize_advantages", "normalize_reward"
    settings = QUICK | dict.fromkeys(names, normalize)
    plain = rlbook.PPO(in_terms, **settings)
    vector = VectorPPO(in_terms, terms=("fee", "pay"), **settings)
    rollout = vector.collect()
    ours = vector.estimate(rollout).extras["advantage"]
    theirs = plain.estimate(replace(rollout, extras={})).extras["advantage"]
    assert torch.allclose(ours, theirs, atol=1e-5)


def test_terms_keep_to_their_device():
    with StandIn():
        agent = VectorPPO(
            in_terms, 0, StandIn.device, terms=("pay", "fee"), **QUICK
        )
        agent.learn(1, progress=False)
        assert agent.values([0])["fee"] < 0


@pytest.mark.parametrize(
    ("make", "terms", "message"),
    [
        (in_terms, (), "name the entries"),
        (in_terms, "pay", "a tuple of names"),
        (in_terms, ("pay", "pay"), "a name twice"),
        (in_terms, ("pay",), "must add up to the reward"),
        (in_terms, ("pay", "fees"), "did you mean 'fee'"),
        (TwoRewards, ("pay",), "RewardTerms"),
        (partial(in_terms, [1]), ("pay",), "a weight for each"),
    ],
)
def test_bad_terms(make, terms, message):
    with pytest.raises((TypeError, ValueError), match=message):
        VectorPPO(make, terms=terms, **QUICK).learn(1, progress=False)


def test_a_term_that_is_named_twice():
    with pytest.raises(ValueError, match="different names"):
        rlbook.envs.RewardTerms(TwoRewards(), ["a", "a", "b"], [1, 1])
