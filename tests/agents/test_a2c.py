from functools import partial

import gymnasium as gym
import pytest
import torch

import rlbook
from tests.support.agents import gradient, quick
from tests.support.envs import Counter


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, [3.25, 4.5, 5, 4]),
        ({"n_step": 1}, [1, 2, 3, 4]),
        ({"n_step": 2}, [2, 3.5, 5, 4]),
        ({"gae_lambda": 0.5}, [1.75, 3, 4, 4]),
    ],
    ids=str,
)
def test_the_settings_choose_the_targets(keywords, expected):
    settings = {"gamma": 0.5, "rollout_steps": 4, **keywords}
    agent = quick("A2C", partial(Counter, 9), **settings)
    # The critic starts at 0.
    targets = agent.estimate(agent.collect()).extras["target"]
    assert targets[:, 0].tolist() == expected


def test_the_gradient_is_clipped_to_the_limit_and_keeps_its_direction():
    free, clipped = (
        quick("A2C", "CartPole-v1", max_grad_norm=limit) for limit in (0, 0.01)
    )
    rollout = free.collect()
    norms = [
        x.descend(x.network_optimizer, x.loss(x.estimate(rollout)))
        for x in (free, clipped)
    ]
    norm = gradient(free).norm()
    assert norm > 0.1
    assert norms == [pytest.approx(norm)] * 2
    assert torch.allclose(gradient(clipped), 0.01 * gradient(free) / norm)


class Bandit(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay(action, self.np_random), True, False, {}


@pytest.mark.long
@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_the_bonus_leads_to_a_softmax_of_the_standardised_rewards(size):
    agent = rlbook.A2C(
        partial(Bandit, lambda action, _: size * action),
        entropy_coef=2,
        hidden=(),
    )
    agent.learn(60_000, progress=False)
    logits = agent.network.policy(torch.ones(1)).logits
    gap = size / agent.network.critic.scale.std.item() / 2
    assert (logits[1] - logits[0]).item() == pytest.approx(gap, rel=0.1)


def test_the_bonus_widens_a_gaussian():
    agent = quick("A2C", "Pendulum-v1", entropy_coef=100)
    entropy = agent.learn(160, progress=False)["entropy"]
    assert (entropy[1:] > entropy[:-1]).all()


# Returns of 10 one time in ten have a spread of 3, which is Huber's κ here.
@pytest.mark.long
@pytest.mark.parametrize(("loss", "value"), [("squared", 1), ("huber", 1 / 3)])
def test_what_each_critic_fits(loss, value):
    lottery = partial(Bandit, lambda _, rng: 10 * (rng.random() < 0.1))
    agent = rlbook.A2C(lottery, critic_loss=loss, hidden=(), lr=0.003)
    agent.learn(30_000, progress=False)
    assert agent.value(0) == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n_step": 3, "gae_lambda": 0.9}, "different estimators"),
        ({"n_step": -1}, "n_step must be"),
        ({"critic_loss": "l1"}, "critic_loss must be squared or huber"),
        ({"entropy_coef": -0.1}, "entropy_coef must be"),
        ({"previous_probs": True}, "needs recurrent=True"),
        ({"previous_probs": True, "recurrent": True}, "needs Discrete"),
        ({"lstm_units": 0, "recurrent": True}, "lstm_units must be"),
    ],
    ids=str,
)
def test_bad_settings(keywords, message):
    with pytest.raises(ValueError, match=message):
        rlbook.A2C("Pendulum-v1", **keywords)
