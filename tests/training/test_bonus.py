"""Exploration bonuses, and how they join an agent."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import rlbook
from rlbook.agents import VectorPPO
from rlbook.cli import main
from rlbook.core.seeds import derive_seed
from rlbook.envs import DeepSea
from rlbook.exploration import RND, Bonus, Counts
from rlbook.exploration.features import FixedFeatures
from rlbook.networks import parameter_vector
from rlbook.teaching import StandIn
from rlbook.training import setting
from tests.agents.test_contract_learning import ACTIONS, OBSERVATIONS
from tests.agents.test_ppo import in_terms
from tests.support.agents import QUICK, brief, same_weights
from tests.support.envs import AnySpaces

SEA = "rlbook/DeepSea-v0"
both = pytest.mark.parametrize(
    "bonus", [Counts(), RND()], ids=["counts", "rnd"]
)


def test_the_nth_visit_earns_the_scale_over_the_root_of_n():
    agent = brief("PPO", partial(DeepSea, 1), bonus=Counts(scale=2))
    rollouts = [agent.collect() for _ in range(2)]
    rewards = torch.cat([x.reward for x in rollouts]).flatten()
    went_right = torch.cat([x.action for x in rollouts]).flatten()
    own = 0.99 * (went_right == DeepSea(1).right.item())
    torch.testing.assert_close(rewards - own, 2 / torch.arange(1, 33).sqrt())


@both
@pytest.mark.parametrize(
    "name", ["VPG", "A2C-recurrent", "TRPO", "DQN", "SAC", "PETS", "GAIL"]
)
def test_it_changes_learning_but_no_reported_return(name, bonus):
    env = "Pendulum-v1" if name in ("SAC", "PETS") else "CartPole-v1"
    plain, curious = brief(name, env), brief(name, env, bonus=bonus)
    for agent in plain, curious:
        agent.learn(96, progress=False)
    history = curious.history
    assert (history["bonus"] > 0).all()
    assert not same_weights(plain, curious)
    if env == "CartPole-v1":  # each step has a reward of 1
        np.testing.assert_equal(
            history["episode_return"], history["episode_length"]
        )


@both
@pytest.mark.parametrize("env", [SEA, "Pendulum-v1"])
def test_a_loaded_agent_remembers_what_it_has_seen(bonus, env, tmp_path):
    original = brief("PPO", env, bonus=bonus)
    original.learn(64, progress=False)
    original.save(tmp_path / "agent.pt")
    copy = rlbook.load(tmp_path / "agent.pt")
    original._restart_episodes()
    assert copy.learn(48, progress=False) == original.learn(48, progress=False)
    assert same_weights(copy, original)


@both
def test_a3cs_workers_go_on_from_what_the_agent_has_seen(bonus):
    a2c, a3c = (brief(name, SEA, bonus=bonus) for name in ("A2C", "A3C"))
    for _ in range(2):  # each call starts a new worker
        a2c._restart_episodes()
        a2c.training_rng = np.random.default_rng(
            derive_seed(0, "training", a2c.steps)
        )
        ours, theirs = (x.learn(64, progress=False) for x in (a3c, a2c))
    assert np.array_equal(ours["bonus"], theirs["bonus"])
    assert same_weights(a2c, a3c, only="network")


def test_a3c_counts_the_steps_of_all_its_workers():
    agent = brief("A3C", SEA, bonus=Counts(), workers=2)
    agent.learn(96, progress=False)
    assert agent.bonus.counts.total() == agent.steps


def test_vector_ppo_learns_its_value_as_one_more_term(tmp_path):
    terms, bonus = ("pay", "fee"), Counts()
    agent = VectorPPO(in_terms, terms=terms, bonus=bonus, **QUICK)
    first = agent.reward_terms(agent.collect())[0, 0]
    assert first[-1] == pytest.approx(bonus.scale)
    agent.learn(32, progress=False)
    agent.save(tmp_path / "agent.pt")
    values = rlbook.load(tmp_path / "agent.pt", in_terms).values([0])
    assert list(values) == [*terms, "exploration"]
    assert values == agent.values([0])


class Corridor(gym.Env):
    """A task is the end with the reward. Either end stops the episode."""

    observation_space, action_space = Discrete(5), Discrete(2)
    task = 0

    def sample_tasks(self, n):
        return self.np_random.integers(2, size=n).tolist()

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.time = 2, 0
        return self.cell, {}

    def step(self, action):
        self.cell, self.time = self.cell + 2 * int(action) - 1, self.time + 1
        reward = float(self.cell == 4 * self.task)
        return self.cell, reward, self.cell in (0, 4), self.time == 9, {}


def small_maml(**keywords):
    return rlbook.MAML(Corridor, num_tasks=3, num_envs=4, **keywords)


def test_each_query_step_of_maml_gets_its_own_bonus():
    agent = small_maml(bonus=Counts(scale=2))
    thetas = parameter_vector(agent.policy).expand(3, -1)
    tasks, rng = agent.sample_tasks(3), np.random.default_rng(0)
    query = agent.play_query(tasks, thetas, rng)
    alive = query.extras["alive"]
    assert not alive.all()
    added = query.reward - query.extras["task_reward"]
    assert not added[~alive].any()
    visits = Counter()
    for task, episode, t in alive.movedim(0, 2).nonzero().tolist():
        cell = query.next_obs[t, task, episode].item()
        visits[cell] += 1
        expected = 2 / visits[cell] ** 0.5
        assert added[t, task, episode] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("tasks", "low", "high"), [([1, 9], 1e-6, 1e-2), ([9, 9], 0.999, 1.001)]
)
def test_maml_follows_a_small_bonus_only_until_it_finds_a_reward(
    tasks, low, high
):
    agent = rlbook.MAML(Corridor, num_envs=20, bonus=Counts(scale=1e-3))
    thetas = parameter_vector(agent.policy).expand(2, -1)
    query = agent.play_query(tasks, thetas, np.random.default_rng(0))
    batch = agent.estimate(query, thetas)
    assert not batch.returns[1].any()  # task 9 has no reward
    assert low < batch.mean(batch.advantage.square())[1].sqrt() < high


@both
def test_maml_adapts_and_reports_without_it(bonus, tmp_path):
    plain, curious = small_maml(), small_maml(bonus=bonus)
    assert same_weights(plain.adapt(1), curious.adapt(1))
    ours, theirs = (x.learn(1, progress=False) for x in (curious, plain))
    for column in "episode_return", "return_before", "return_after":
        assert ours[column] == theirs[column]
    assert ours["bonus"] > 0 and not same_weights(plain, curious)

    curious.save(tmp_path / "agent.pt")
    copy = rlbook.load(tmp_path / "agent.pt", Corridor)
    curious.adapt(1).learn(1, progress=False)  # must not count for curious
    assert copy.learn(1, progress=False) == curious.learn(1, progress=False)


@both
@pytest.mark.parametrize(
    ("offset", "dtype"), [(1.7e9, np.float64), (2**60, np.int64)]
)
def test_a_large_offset_changes_no_bonus(bonus, offset, dtype):
    def bonuses(offset):
        def make():
            return gym.wrappers.TransformObservation(
                DeepSea(4),
                lambda cell: np.array([offset + 3 * int(cell)], dtype),
                Box(0, 2**62, (1,), dtype),
            )

        agent = brief("VPG", make, bonus=bonus)
        return agent.learn(48, progress=False)["bonus"]

    np.testing.assert_allclose(bonuses(offset), bonuses(0), rtol=1e-4)


@pytest.mark.parametrize("error", [2e-15, 1e-13, 1e-6])
def test_a_constants_last_digits_are_not_magnified(error):
    features = FixedFeatures(Box(-np.inf, np.inf, (1,), np.float64))
    rows = torch.tensor([[9.81 + error], [9.81]], dtype=torch.float64)
    features.fit(rows)
    assert features(rows).abs().max() < 1e-5


def test_an_integer_is_scaled_when_it_first_varies():
    features = FixedFeatures(Box(-1000, 1000, (1,), np.int64))
    late = torch.tensor([[-100], [100]])
    features.fit(0 * late)
    features.fit(late)
    assert features(late).flatten().tolist() == [-1, 1]


@dataclass(frozen=True, kw_only=True)
class Echo(Bonus):
    """Pays the highest reward so far, or else makes one of some mistakes."""

    mistake: str = setting("none", "which", choices=("none", "shape", "nan"))

    def build(self, observation_space, device):
        return Highest(self.mistake)


class Highest:
    def __init__(self, mistake):
        self.mistake, self.reward = mistake, np.zeros(())

    def __call__(self, rollout):
        self.reward = np.maximum(self.reward, rollout.reward.max().item())
        value = np.nan if self.mistake == "nan" else float(self.reward)
        bonuses = torch.full_like(rollout.reward, value)
        return bonuses[0] if self.mistake == "shape" else bonuses

    def state_dict(self):
        return {"reward": self.reward}

    def load_state_dict(self, state):
        self.reward = state["reward"]


@pytest.mark.parametrize("name", ["PPO", "A3C"])
def test_a_bonus_of_your_own_sees_the_tasks_rewards(name):
    agent = brief(name, "CartPole-v1", bonus=Echo())
    for _ in range(2):
        assert set(agent.learn(32, progress=False)["bonus"]) == {1}
    assert agent.bonus.reward == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("shape", r"bonus must be .* \[8, 2\]"), ("nan", "bonus is NaN")],
)
def test_a_wrong_bonus_is_named(mistake, message):
    agent = brief("PPO", "CartPole-v1", bonus=Echo(mistake=mistake))
    with pytest.raises(ValueError, match=message):
        agent.learn(1, progress=False)


@both
@pytest.mark.parametrize("space", OBSERVATIONS, ids=str)
def test_every_kind_of_observation(bonus, space):
    env = partial(AnySpaces, space, ACTIONS["discrete"][0])
    history = brief("VPG", env, bonus=bonus).learn(32, progress=False)
    assert np.isfinite(history["bonus"]).all() and history["bonus"][0] > 0


@both
def test_on_a_stand_in_device(bonus):
    with StandIn():
        agent = brief("PPO", "CartPole-v1", bonus=bonus, device=StandIn.device)
        assert (agent.learn(32, progress=False)["bonus"] > 0).all()
        maml = small_maml(bonus=bonus, device=StandIn.device)
        assert maml.learn(1, progress=False)["bonus"] > 0


def test_rnd_fades_where_the_agent_has_been():
    agent = brief("VPG", partial(DeepSea, 3), bonus=RND(updates=20))
    bonuses = agent.learn(160, progress=False)["bonus"]
    assert bonuses[0] == pytest.approx(0.1) and bonuses[-1] < 0.01
    unreachable, first_move = agent.bonus.errors(torch.tensor([2, 3]))
    assert unreachable > 10 * first_move


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_an_entry_is_scaled_when_it_first_varies(size):
    features = FixedFeatures(Box(-np.inf, np.inf, (2,)))
    early = torch.tensor([[1.0, 0], [3, 0]])
    late = torch.tensor([[9, size], [9, -size]])
    features.fit(early)
    before = features(early)
    features.fit(late)
    assert torch.equal(features(early), before)
    expected = torch.tensor([[7.0, 1], [7, -1]])
    torch.testing.assert_close(features(late), expected)


def test_what_is_refused():
    with pytest.raises(TypeError, match="given as its settings"):
        rlbook.PPO(SEA, bonus=RND)
    with pytest.raises(TypeError, match="IQL collects no steps"):
        brief("IQL", SEA, bonus=RND())
    with pytest.raises(ValueError, match="term named 'exploration'"):
        VectorPPO(in_terms, terms=("pay", "exploration"), bonus=RND())
    with pytest.raises(ValueError, match="scale must be"):
        Counts(scale=-1)


@dataclass(frozen=True, kw_only=True)
class OwnConfig(rlbook.VPG.config_class):
    bonus: float = setting(0.0, "a user's own setting")


class Own(rlbook.VPG):
    config_class = OwnConfig


def test_an_agents_own_setting_keeps_the_name(tmp_path):
    assert Own(SEA, bonus=2.0).config.bonus == 2
    (file := tmp_path / "settings.toml").write_text("bonus = 3.0")
    for i, flags in enumerate([["--bonus", "3"], ["--config", str(file)]]):
        run = tmp_path / str(i)
        main(
            [
                "train",
                f"{__name__}:Own",
                SEA,
                "--steps",
                "1",
                "--out",
                str(run),
                *flags,
            ]
        )
        config = json.loads((run / "config.json").read_text())
        assert config["settings"]["bonus"] == 3


def test_from_the_command_line(tmp_path):
    run = tmp_path / "run"
    main(
        [
            "train",
            "vpg",
            SEA,
            "--steps",
            "64",
            "--bonus",
            "rnd",
            "--out",
            str(run),
        ]
    )
    config = json.loads((run / "config.json").read_text())
    assert config["bonus"]["name"] == "RND"
    main(["resume", str(run), "--steps", "1000"])
    assert "bonus" in (run / "metrics.csv").read_text()


@both
@pytest.mark.long
def test_it_solves_a_sea_that_noise_cannot(bonus):
    settings = rlbook.preset("ppo", SEA) | {"rollout_steps": 16}
    agent = rlbook.PPO(partial(DeepSea, 16), bonus=bonus, **settings)
    agent.learn(16 * 3000, progress=False)
    assert rlbook.evaluate(agent, episodes=1)[0] == pytest.approx(0.99)
