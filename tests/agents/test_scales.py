"""No scale of observations, rewards or returns changes what they mean."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlbook
from rlbook.diagnostics.probes.catalogue import GAMMA, PROBES
from rlbook.networks import Critic, ImageEncoder, ObservationEncoder
from rlbook.networks.normalizer import RewardScale
from tests.support.agents import maker, quick

ON_POLICY = ["VPG", "A2C", "A3C", "PPO", "TRPO"]
BOX_ACTIONS = spaces.Box(-1, 1, (1,))


class OneStep(gym.Env):
    """``draw(rng)`` gives a state, which is seen, and pays for an action."""

    def __init__(self, space, draw, see, pay, actions=None):
        self.observation_space = space
        self.action_space = actions or spaces.Discrete(2)
        self.draw, self.see, self.pay = draw, see, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.draw(self.np_random)
        return self.see(self.state), {}

    def step(self, action):
        reward = self.pay(self.state, action)
        return self.see(self.state), reward, True, False, {}


def coin(rng):
    return int(rng.integers(2))


def matches(state, action):
    choice = action if np.ndim(action) == 0 else action[0] > 0
    return float(choice == state)


def cue_task(kind, space, see):
    actions = BOX_ACTIONS if kind in ("DDPG", "TD3", "SAC") else None
    return partial(OneStep, space, coin, see, matches, actions)


def score(agent, steps):
    agent.learn(steps, progress=False)
    return rlbook.evaluate(agent, episodes=50).mean()


def one_large_reward(pay, actions=None):
    """State 1 pays 0, but 10,000 the first time after step 2,550."""
    clock = {"steps": 0, "paid": False}

    def pay_once(state, action):
        clock["steps"] += 1
        if state and clock["steps"] >= 2550 and not clock["paid"]:
            clock["paid"] = True
            return 10_000.0
        return 0.0 if state else pay(action)

    space, see = (
        spaces.Box(0, 1, (2,)),
        np.eye(2, dtype=np.float32).__getitem__,
    )
    return partial(OneStep, space, coin, see, pay_once, actions)


@pytest.mark.long
def test_one_large_reward_leaves_dqns_other_values():
    agent = rlbook.DQN(one_large_reward(lambda action: 1.0 + action))
    agent.learn(2500, progress=False)
    for _ in agent.iterations(2000, progress=False):
        assert agent.q_values([1, 0]) == pytest.approx([1, 2], abs=0.3)


@pytest.mark.long
def test_one_large_reward_leaves_sacs_best_action():
    task = one_large_reward(lambda a: 1 - (a[0] - 0.5) ** 2, BOX_ACTIONS)
    agent = rlbook.SAC(task)
    agent.learn(2500, progress=False)
    for _ in agent.iterations(1500, progress=False):
        assert agent.act([1, 0]) == pytest.approx(0.5, abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["VPG", "A2C", "PPO", "TRPO"])
def test_one_large_reward_leaves_a_critics_other_values(kind):
    agent = maker(kind)(one_large_reward(lambda action: 1.0))
    agent.learn(2500, progress=False)
    for _ in agent.iterations(4000, progress=False):
        assert agent.value([1, 0]) == pytest.approx(1, abs=0.5)


@pytest.mark.long
def test_rare_values_stay_distinct():
    def draw(rng):
        return rng.choice([0, 0.8, 1.0], p=[0.994, 0.003, 0.003])

    def pay(state, action):
        return float(state > 0 and action == (state == 1))

    see = partial(np.full, 1, dtype=np.float32)
    agent = rlbook.DQN(partial(OneStep, spaces.Box(0, 1), draw, see, pay))
    agent.learn(20_000, progress=False)
    assert agent.q_values([0.8]) == pytest.approx([1, 0], abs=0.25)
    assert agent.q_values([1.0]) == pytest.approx([0, 1], abs=0.25)


def linear(space):
    return nn.Linear(space.shape[0], 4)


@pytest.mark.parametrize(
    ("kind", "code"),
    [("VPG", {}), ("PPO", {}), ("PPO", {"encoder": linear}), ("DQN", {})],
)
def test_a_constant_that_moves_changes_nothing(kind, code):
    space = spaces.Box(-np.inf, np.inf, (3,))
    task = cue_task(kind, space, lambda state: np.float32([state, 9.8, 0]))
    agent = quick(kind, task, **code)
    agent.learn(160, progress=False)
    assert agent.value([1, 9.8, 0]) != agent.value([0, 9.8, 0])
    assert agent.value([1, 9.81, 1e-6]) == agent.value([1, 9.8, 0])


@pytest.mark.parametrize("kind", ["PPO", "DQN"])
@pytest.mark.parametrize(
    ("offset", "dtype", "declared"),
    [
        (1.7e9, np.float64, np.float64),
        (1.7e9, np.float64, np.float32),
        (2**25, np.int64, np.int64),
        (1_700_000_000_123_456_789, np.int64, np.int64),
    ],
)
def test_large_values_keep_their_precision(kind, offset, dtype, declared):
    def see(state):
        return np.array([offset + state], dtype)

    task = cue_task(kind, spaces.Box(0, 2 * offset, (1,), declared), see)
    assert score(quick(kind, task, lr=0.02), 320) == 1


def test_the_space_and_not_the_values_type_decides_the_scale():
    def trained(dtype):
        space = spaces.Box(0, 255, (6, 7), np.uint8)
        task = cue_task("SAC", space, lambda s: np.full((6, 7), 9 * s, dtype))
        agent = quick("SAC", task)
        agent.learn(48, progress=False)
        return agent.value(np.full((6, 7), 9, dtype))

    assert trained(np.float64) == trained(np.uint8)


def codes(state, brightest):
    grid = np.ones((9, 9, 3), np.uint8)
    grid[4, 8 * state] = 8
    return grid * (brightest // 8)


@pytest.mark.parametrize("kind", ["PPO", "DQN"])
def test_small_codes_in_a_box_of_bytes_are_not_made_tiny(kind):
    def features(brightest):
        see = partial(codes, brightest=brightest)
        space = spaces.Box(0, 255, (9, 9, 3), np.uint8)
        agent = quick(kind, cue_task(kind, space, see))
        agent.learn(1, progress=False)
        owner = agent.network.trunks[0] if kind == "PPO" else agent.critic
        return owner.encoder(torch.from_numpy(see(0))).norm().item()

    assert features(8) == pytest.approx(features(248), rel=0.2)


@pytest.mark.parametrize("kind", ["PPO", "DQN"])
@pytest.mark.parametrize(
    ("space", "is_picture"),
    [
        (spaces.Box(0, 1, (3, 64, 64)), True),
        (spaces.Box(0, 255, (8, 8, 3), np.float64), True),
        (spaces.Box(0, 255, (8, 8, 3), np.int64), True),
        (spaces.Box(-1, 1, (32, 32)), True),
        (spaces.Box(0, 1, (8, 16)), False),
        (spaces.Box(-np.inf, np.inf, (3, 8, 8)), False),
    ],
    ids=str,
)
def test_a_picture_of_floats_gets_a_convolution(kind, space, is_picture):
    def see(state):
        return np.full(space.shape, state, space.dtype)

    agent = quick(kind, cue_task(kind, space, see))
    agent.learn(16, progress=False)
    network = agent.network if kind == "PPO" else agent.critic
    found = any(isinstance(x, ImageEncoder) for x in network.modules())
    assert found == is_picture


class Drifting(gym.Env):
    """Its observations and rewards grow tenfold in every 20 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = BOX_ACTIONS
    size = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.size *= 10 ** (1 / 20)
        return self.observe(), self.size * float(action[0]), True, False, {}

    def observe(self):
        return self.size * self.np_random.normal(3, 1, 2).astype(np.float32)


def standing_still(kind, env, **keywords):
    """An agent whose own steps are too small to matter."""
    still = {"lr": 1e-12} | {
        "VPG": {"critic_lr": 1e-12},
        "TRPO": {"max_kl": 1e-16},
        "SAC": {"temperature_lr": 0},
    }.get(kind, {})
    return quick(kind, env, **still, **keywords)


@torch.no_grad()
def train_by_hand(agent):
    """Stands for cloning an expert: the weights change before ``learn``."""
    generator = torch.Generator().manual_seed(0)
    for part in vars(agent).values():
        for weight in part.parameters() if isinstance(part, nn.Module) else ():
            if weight.dim() > 1:
                weight += 0.2 * torch.randn(weight.shape, generator=generator)


def answers(agent):
    states = np.float32([[3, 2], [-1, 4], [0.5, 0.5]])
    return [x for s in states for x in (agent.act(s)[0], agent.value(s))]


@pytest.mark.parametrize(
    ("kind", "code"),
    [(kind, {}) for kind in (*ON_POLICY, "PPO-recurrent", "TD3", "SAC")]
    + [("PPO", {"encoder": linear}), ("SAC", {"encoder": linear})],
)
def test_no_scale_moves_a_network_that_was_trained_by_hand(kind, code):
    agent = standing_still(kind, Drifting, **code)
    train_by_hand(agent)
    before = answers(agent)
    agent.reset()
    agent.learn(80, progress=False)
    assert answers(agent) == pytest.approx(before, abs=2e-3)


def test_a_change_of_unit_leaves_sacs_temperature_in_reward_units():
    agent = standing_still("SAC", Drifting)
    agent.learn(32, progress=False)
    unit = agent.reward_scale.unit.item()
    before = unit * agent.temperature.item()
    agent.learn(48, progress=False)
    assert agent.reward_scale.unit > 3 * unit
    after = agent.reward_scale.unit * agent.temperature
    assert after.item() == pytest.approx(before, rel=1e-4)


def test_ppos_kl_counts_the_move_of_the_scales():
    agent = standing_still("PPO", Drifting)
    kl = agent.learn(32, progress=False)["kl"]
    assert kl[0] > 1e-6  # a new network's scales are set by its first rollout
    assert kl[1] < 1e-10


@pytest.mark.long
@pytest.mark.parametrize("kind", ["A2C", "PPO"])
def test_a_memory_bootstraps_rightly_at_a_fixed_time_limit(kind):
    probe = next(probe for probe in PROBES if probe.name == "time limit")
    agent = maker(kind)(probe.make, gamma=GAMMA, recurrent=True)
    # The values gain one step of discounting an iteration, and PPO's are long.
    agent.learn(24_000 if kind == "PPO" else 10_000, progress=False)
    for _ in agent.iterations(3000, progress=False):
        assert agent.value(probe.observe(0)) == pytest.approx(10, abs=1)


def near_one_half(state, action):
    return float(np.exp(-8 * (action[0] - 0.5) ** 2))


def wide_bounds():
    see, actions = partial(np.full, 1, dtype=np.float32), spaces.Box(-100, 100)
    return OneStep(spaces.Box(0, 1), coin, see, near_one_half, actions)


@pytest.mark.long
@pytest.mark.parametrize(("kind", "steps"), [("PPO", 10_000), ("TD3", 2500)])
def test_a_unit_for_the_actions_learns_within_wide_bounds(kind, steps):
    assert score(maker(kind)(wide_bounds, action_unit=1), steps) > 0.9


def test_rewards_that_hardly_vary_point_to_the_actions_unit():
    agent = rlbook.VPG(wide_bounds, hidden=(), critic_epochs=0)
    with pytest.warns(UserWarning, match="hardly vary.*set action_unit"):
        agent.learn(5000, progress=False)


def test_rewards_that_never_vary_are_explained_once():
    task = partial(OneStep, spaces.Discrete(2), coin, int, lambda *_: 0.0)
    agent = rlbook.VPG(task, hidden=(), critic_epochs=0)
    with pytest.warns(UserWarning, match="never vary.*may not reach") as found:
        agent.learn(6000, progress=False)
    assert len(found) == 1


def test_trpos_kl_counts_the_move_of_the_scales():
    row = standing_still("TRPO", Drifting).learn(1, progress=False)[0]
    assert row["kl"] > 1e-6 > row["kl_after"]


@pytest.mark.parametrize("terms", [0, 2])
def test_a_change_of_scale_leaves_a_critics_values(terms):
    critic = Critic(3, (4,), terms=terms)
    nn.init.ones_(critic.scale.last_layer.weight)
    features, shape = torch.eye(3), (50, terms) if terms else (50,)
    before = critic(features)
    for size in (1, 30, 1000):
        critic.scale.update(size * torch.ones(shape).cumsum(0))
        assert torch.allclose(critic(features), before, atol=0.02)
    assert (critic.scale.std > 1000).all()


def test_one_outlier_hardly_moves_an_observations_scale():
    values = torch.linspace(-1, 1, 1000)[:, None]
    spoiled = values.clone()
    spoiled[500] = 1e6
    for batches in ([spoiled, values], [values, spoiled]):
        encoder = ObservationEncoder(spaces.Box(-np.inf, np.inf))
        for batch in batches:
            encoder.update(batch)
        assert encoder(torch.ones(1)).item() == pytest.approx(3**0.5, rel=0.05)


def test_a_large_reward_that_recurs_sets_the_unit():
    scale = RewardScale()
    for _ in range(30):
        scale.update(torch.tensor([-0.01] * 99 + [100.0]))
    assert scale.unit.item() == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("kind", ["VPG", "PPO", "DQN"])
def test_act_refuses_values_far_outside_the_trained_space(kind):
    agent = quick(kind, cue_task(kind, spaces.Box(-1, 1), np.atleast_1d))
    agent.learn(32, progress=False)
    agent.act([1.2])
    with pytest.raises(ValueError, match=r"Box\(-1.0, 1.0.*from 57 to 57"):
        agent.act([57.0])


def test_act_takes_such_values_if_training_saw_the_bounds_broken():
    task = cue_task("PPO", spaces.Box(-1, 1), lambda state: [9.0 * state])
    agent = quick("PPO", task)
    agent.learn(32, progress=False)
    assert agent.act([57.0]) in agent.action_space


def test_maml_standardises_observations_that_are_large():
    def far_away(high):
        env, space = (
            gym.make("rlbook/Navigation-v0"),
            spaces.Box(0, high, (2,)),
        )
        return gym.wrappers.TransformObservation(env, lambda x: x + 5e3, space)

    small = {"num_tasks": 2, "num_envs": 2}
    with pytest.raises(ValueError, match=r"reach 500.*normalize_obs=True"):
        rlbook.MAML(partial(far_away, np.inf), **small).learn(1, False)
    maml = rlbook.MAML(partial(far_away, 6000), **small)
    maml.learn(1, progress=False)
    assert maml.encoder(torch.full([2], 5000.0)).abs().max() < 3


def test_a3c_refuses_statistics_that_its_workers_would_lose():
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))

    with pytest.raises(ValueError, match="NormalizeObservation"):
        quick("A3C", make).learn(1, progress=False)


def test_a_reward_that_recurs_counts_however_tiny_the_others_are():
    scale = RewardScale()
    scale.update(torch.full([100], 1e-20))
    scale.update(torch.tensor([1e-20] * 99 + [1.0]))
    assert scale.unit.item() == pytest.approx(1e-6)
    scale.update(torch.tensor([1e-20] * 99 + [1.0]))
    assert scale.unit.item() == pytest.approx(300**-0.5, rel=0.01)


def test_a_glitch_in_a_constant_does_not_hide_its_later_values():
    encoder = ObservationEncoder(spaces.Box(-np.inf, np.inf))
    encoder.update(torch.zeros(100, 1))
    encoder.update(1e6 * torch.eye(100)[:, :1])
    encoder.update(torch.linspace(-1, 1, 1000)[:, None])
    assert 1 < encoder(torch.ones(1)).item() < 2


def test_rounding_noise_in_float64_leaves_a_constant_constant():
    angles = torch.linspace(0, 3, 100, dtype=torch.float64)[:, None]
    gravity = 9.8 * (angles.sin() ** 2 + angles.cos() ** 2)
    encoder = ObservationEncoder(spaces.Box(0, 99, dtype=np.float64))
    encoder.update(gravity)
    assert gravity.std() > 0 and encoder(gravity[0] + 0.01) == 0


def test_a_feature_moves_no_faster_than_its_speed():
    encoder = ObservationEncoder(spaces.Box(-np.inf, np.inf))
    values = torch.linspace(0.99, 1.01, 100)[:, None]
    for _ in range(300):
        before = encoder(values)
        encoder.update(values, speed=0.03)
        assert (encoder(values) - before).abs().max() < 0.1
    assert encoder(values).std().item() == pytest.approx(1, rel=0.1)


def test_values_that_grow_into_the_clip_are_soon_distinct_again():
    encoder = ObservationEncoder(spaces.Box(0, 1))
    values = torch.linspace(0, 1, 100)[:, None]
    encoder.update(1e-4 * values)
    for _ in range(35):
        encoder.update(values, speed=0.025)
    assert encoder(values).unique().numel() == 100


def test_a_rare_marker_does_not_drown_an_entrys_usual_values():
    values = (torch.arange(1000.0) % 2)[:, None]
    values[::333] = 100
    encoder = ObservationEncoder(spaces.Box(-np.inf, np.inf))
    encoder.update(values)
    assert (encoder(values[1]) - encoder(values[2])).item() > 0.1


def test_a_picture_far_beyond_its_bounds_is_scaled_and_questioned():
    encoder = ObservationEncoder(spaces.Box(0, 1, (8, 8, 3)), convolve=True)
    picture = torch.rand(2, 8, 8, 3).round()
    expected = encoder(picture)
    with pytest.warns(UserWarning, match="float_images=False"):
        encoder.update(255 * picture)
    assert torch.allclose(encoder(255 * picture), expected)


def test_act_follows_a_value_that_drifts_out_of_its_bounds():
    agent = quick("PPO", cue_task("PPO", spaces.Box(-1, 1), np.atleast_1d))
    agent.learn(32, progress=False)
    assert all(agent.act([x]) in (0, 1) for x in np.arange(0, 9, 0.5))


@pytest.mark.parametrize(("kind", "limit"), [("PPO", 10), ("DQN", 40)])
def test_a_far_observation_is_clipped_to_clip_obs(kind, limit):
    agent = maker(kind)("CartPole-v1", num_envs=1)
    network = agent.critic if kind == "DQN" else agent.network.trunks[0]
    assert network.encoder(torch.full([4], 1e3)).tolist() == [limit] * 4
