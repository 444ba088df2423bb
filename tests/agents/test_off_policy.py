"""What the shared loop, and each agent on it, adds to the contract."""

from contextlib import nullcontext
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlbook
from rlbook.data.replay import storage
from rlbook.diagnostics.probes.catalogue import GAMMA, PROBES
from rlbook.networks import parameter_vector
from tests.support.agents import AGENTS, OFF_POLICY, TASKS, quick
from tests.support.envs import AnySpaces, Counter

each_agent = pytest.mark.parametrize("kind", sorted(OFF_POLICY))


def trained(kind, steps=64, env=None, **settings):
    agent = quick(kind, env or TASKS[AGENTS[kind][0]], **settings)
    agent.learn(steps, progress=False)
    return agent


@pytest.mark.parametrize(
    ("ratio", "updates"), [(1, [0, 12, 16, 16]), (0.05, [0, 0, 1, 1])]
)
def test_updates_follow_the_replay_ratio(ratio, updates):
    agent = trained("DQN", replay_ratio=ratio, learning_starts=20)
    assert agent.history["updates"].tolist() == updates
    assert agent.updates == sum(updates)


def test_the_targets_interval_does_not_wait_for_an_iteration():
    agent = trained("DQN", 0, tau=1, target_interval=5, replay_ratio=0.75)
    update, is_equal = agent.update, []

    def watched(batch):
        result = update(batch)
        pair = agent.critic, agent.target_critic.network
        pairs = zip(*(x.parameters() for x in pair), strict=True)
        is_equal.append(all(torch.equal(*pair) for pair in pairs))
        return result

    agent.update = watched
    agent.learn(32, progress=False)
    assert (np.flatnonzero(is_equal) + 1).tolist() == [5, 10, 15]


@each_agent
@pytest.mark.parametrize(("replay", "updates"), [(True, 4), (False, 0)])
def test_only_a_checkpoint_with_replay_skips_the_warm_up(
    kind, replay, updates, tmp_path
):
    agent = trained(kind, learning_starts=32, save_replay=not replay)
    agent.save(tmp_path / "agent.pt", replay=replay)
    copy = rlbook.load(tmp_path / "agent.pt")
    assert (len(copy.buffer), copy.updates) == (64 * replay, 8)
    copy.random_actions = None  # a trained agent refills with its own policy
    with nullcontext() if replay else pytest.warns(match="held no replay"):
        assert copy.learn(16, progress=False)[-1]["updates"] == updates


def test_a_small_machine_can_act_but_not_train(tmp_path, monkeypatch):
    agent = trained("DQN")
    agent.save(tmp_path / "agent.pt", replay=False)
    monkeypatch.setattr(storage, "machine_memory", lambda: 1000)
    copy = rlbook.load(tmp_path / "agent.pt")
    assert copy.value(np.zeros(4)) == agent.value(np.zeros(4))
    with pytest.raises(ValueError, match="100,000 transitions needs at least"):
        copy.learn(16, progress=False)
    assert copy.steps == 64


def test_an_entropy_that_no_policy_has_is_refused():
    with pytest.raises(ValueError, match="target_entropy must be between"):
        quick("SAC", "Pendulum-v1", target_entropy=0.69)


@each_agent
def test_images_in_a_dict_train_the_encoder(kind):
    image = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    space = spaces.Dict(image=image, rest=spaces.Box(-1, 1, (2,)))
    actions = gym.make(TASKS[AGENTS[kind][0]]).action_space
    env = partial(AnySpaces, space, actions)
    agent = trained(kind, 0, env, tau=1e-9, encoder_tau=1)
    first = parameter_vector(agent.critic.encoder)
    agent.learn(32, progress=False)
    assert not torch.equal(first, parameter_vector(agent.critic.encoder))
    assert agent.buffer.sample(1).obs["image"].dtype == torch.uint8
    online, target = agent.critic, agent.target_critic.network
    pairs = zip(online.named_parameters(), target.parameters(), strict=True)
    for (name, ours), theirs in pairs:
        assert torch.equal(ours, theirs) == name.startswith("encoder"), name


@each_agent
def test_a_readers_own_encoder_is_saved(kind, tmp_path):
    def encoder(space):
        return nn.Linear(space.shape[0], 5)

    agent = trained(kind, encoder=encoder)
    agent.save(tmp_path / "agent.pt")
    copy = rlbook.load(tmp_path / "agent.pt", encoder=encoder)
    obs = agent.observation_space.sample().clip(-1, 1)
    assert copy.value(obs) == agent.value(obs)


@each_agent
def test_replay_sets_priorities_and_weights_the_loss(kind):
    plain, weighted = (
        trained(kind, prioritized=True, priority_beta=beta, beta_steps=0)
        for beta in (0, 1)
    )
    assert len(set(plain.buffer.probabilities(range(64)))) > 10
    assert plain.history != weighted.history


@pytest.mark.parametrize(
    ("kind", "task"), [("DQN", "Pendulum-v1"), ("SAC", "CartPole-v1")]
)
def test_the_wrong_kind_of_action_names_the_right_agent(kind, task):
    with pytest.raises(ValueError, match=r"action space must be .* takes"):
        quick(kind, task)


@pytest.mark.parametrize("double", [False, True])
def test_an_illegal_action_is_never_in_a_target(double):
    env = partial(Counter, 3, masks=True)
    agent = trained("DQN", 16, env, double=double, normalize_reward=False)
    networks = (
        (agent.critic, [9.0, 8, 7]),
        (agent.target_critic.network, [100.0, 20, 300]),
    )
    for network, values in networks:
        nn.init.zeros_(network.layers[-1].weight)
        network.layers[-1].bias.data = torch.tensor(values)
    batch = agent.buffer.windows([0, 2, 4], gamma=0.5)
    assert agent.targets(batch).tolist() == [1 + 10, 2 + 150, 3]
    assert (agent.value([0]), agent.value([0], mask=[0, 1, 1])) == (9, 8)


@pytest.mark.parametrize(("double", "value"), [(False, 5), (True, 3)])
def test_double_dqn_lets_the_online_network_choose(double, value):
    agent = trained("DQN", 16, double=double)
    networks = (
        (agent.critic, [1.0, 0]),
        (agent.target_critic.network, [3.0, 5]),
    )
    for network, values in networks:
        nn.init.zeros_(network.layers[-1].weight)
        network.layers[-1].bias.data = torch.tensor(values)
    assert agent.targets(agent.buffer.windows([0], gamma=1)) == 1 + value


def test_epsilon_follows_the_steps_and_sets_the_share_of_random_actions():
    agent = trained("DQN", final_epsilon=0.2, exploration_steps=128)
    assert agent.epsilon == pytest.approx(0.6)
    obs = np.zeros(4)
    others = [agent.act(obs, False) != agent.act(obs) for _ in range(2000)]
    assert np.mean(others) == pytest.approx(0.3, abs=0.04)


def constant_critics(agent, values):
    target = agent.target_critic.network
    nn.init.zeros_(target.weights[-1])
    target.biases[-1].copy_(torch.tensor(values).view(-1, 1, 1))


def test_td3_takes_the_lowest_critic_and_delays_its_actor():
    agent = trained("TD3", num_critics=3, policy_delay=4)
    steps = agent.actor_optimizer.state_dict()["state"][0]["step"]
    assert (agent.updates, steps, agent.target_critic.ticks) == (14, 3, 3)
    constant_critics(agent, [5.0, 2, 9])
    batch = agent.buffer.windows([0], gamma=1)
    assert agent.targets(batch) == batch.reward + 2


def test_td3s_noise_differs_by_row_and_is_in_half_widths():
    env = partial(AnySpaces, spaces.Discrete(1), spaces.Box(0, 200, (1,)))
    agent, seen = trained("TD3", 16, env, target_noise=0.1), []
    agent.target_critic.register_forward_pre_hook(lambda _, x: seen.append(x))
    agent.targets(agent.buffer.windows([0] * 2000))
    actions = agent.to_env(seen[0][1].numpy())
    assert actions.std() == pytest.approx(10, rel=0.1)


def test_sac_takes_the_lowest_of_a_random_pair():
    agent = trained("SAC", num_critics=3, temperature=1e-30)
    constant_critics(agent, [1.0, 2, 3])
    batch = agent.buffer.windows([0], gamma=1)
    lowest = [(agent.targets(batch) - batch.reward).item() for _ in range(300)]
    assert set(np.round(lowest, 3)) == {1, 2}
    assert np.mean(lowest) == pytest.approx(4 / 3, abs=0.1)


@pytest.mark.long
@pytest.mark.parametrize("state_value", [False, True])
def test_sacs_values_hold_the_entropy_of_later_steps(state_value):
    settings = {"temperature": 1, "temperature_lr": 0, "tau": 0.2, "lr": 0.003}
    agent = rlbook.SAC(
        partial(PROBES[2].make, True),
        gamma=GAMMA,
        hidden=(32,),
        normalize_reward=False,
        state_value=state_value,
        **settings,
    )
    agent.learn(2500, progress=False)
    # The best policy is uniform, which a squashed normal nearly is.
    assert agent.value([1, 0, 0]) == pytest.approx(GAMMA * 2.68, abs=0.08)
    assert agent.value([0, 1, 0]) == pytest.approx(2, abs=0.05)


@pytest.mark.long
def test_the_temperature_brings_the_entropy_to_its_target():
    class Bowl(AnySpaces):
        def step(self, action):
            return 0, -np.square(action - 0.2).sum(), True, False, {}

    env = partial(Bowl, spaces.Discrete(1), spaces.Box(-1, 1, (2,)))
    agent = rlbook.SAC(
        env, hidden=(32,), lr=0.003, target_entropy=-0.5, temperature_lr=0.02
    )
    history = agent.learn(4000, progress=False)
    assert history["entropy"][-5:].mean() == pytest.approx(-1, abs=0.15)
    assert agent.act(0) == pytest.approx([0.2, 0.2], abs=0.1)


def test_a_mask_in_the_place_of_deterministic_is_refused():
    agent = quick("DQN", "CartPole-v1")
    for mask in ([1, 0], np.array([1, 0]), ([1], [0, 1])):
        with pytest.raises(TypeError, match="mask="):
            agent.act(np.zeros(4), mask)


def test_another_librarys_name_for_the_learning_rate_leads_to_ours():
    with pytest.raises(TypeError, match="did you mean 'lr'"):
        rlbook.DQN("CartPole-v1", learning_rate=1e-3)
