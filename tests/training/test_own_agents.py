"""The base classes, as the manual's page on writing an agent uses them."""

import importlib
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch

import rlbook
from rlbook.cli import main
from rlbook.training import Adam, Agent, AgentConfig, OnPolicyAgent, setting
from tests.support.agents import QUICK, same_weights
from tools.notebooks import ROOT

TASK = "CartPole-v1"
EXTRA = {"TDActorCritic": {}, "SoftQ": {"learning_starts": 8, "batch_size": 8}}


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """The page's classes, as the file mymodule.py in the working folder."""
    page = (ROOT / "book/reference/own_agent.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    code = [re.split(r"\n(?:agent|results) = ", x)[0] for x in blocks]
    (tmp_path / "mymodule.py").write_text("\n".join(code), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    sys.modules.pop("mymodule", None)


@pytest.fixture
def mymodule(manual):
    sys.path.insert(0, str(manual))
    return importlib.import_module("mymodule")


@pytest.mark.parametrize("name", EXTRA)
def test_an_own_agent_is_saved_and_compared(mymodule, name):
    make = partial(getattr(mymodule, name), TASK, **QUICK, **EXTRA[name])
    agent = make(seed=1)
    history = agent.learn(48, progress=False)
    assert not same_weights(agent, make(seed=1))
    agent.save("agent.pt")
    assert same_weights(agent, rlbook.load("agent.pt"))
    results = rlbook.compare({name: make}, 48, [1], episodes=1, n_jobs=1)
    assert results[name][0].history == history


@pytest.mark.long
@pytest.mark.parametrize("name", EXTRA)
def test_the_manuals_agents_get_known_answers_right(mymodule, name):
    report = rlbook.diagnose(getattr(mymodule, name), seconds=None)
    assert report.passed, report


def test_the_command_line_trains_resumes_and_evaluates_it(manual, capsys):
    flags = "--limit 2 --num-envs 2 --steps 16 --out run"
    assert main(f"train mymodule:ClippedA2C {TASK} {flags}".split()) == 0
    for command in "resume run --steps 16", "evaluate run --episodes 1":
        assert main(f"{command} --agent mymodule:ClippedA2C".split()) == 0
    agent = rlbook.load("run/checkpoint.pt")
    assert (agent.steps, agent.config.limit) == (32, 2)
    assert "clipped" in Path("run/metrics.csv").read_text().split("\n")[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mymodule.py:SoftQ", "as MODULE:CLASS"),
        ("mymodule.SoftQ", "as MODULE:CLASS"),
        ("nomodule:SoftQ", "No module named 'nomodule'"),
        ("mymodule:Soft", "has no attribute 'Soft'"),
        ("mymodule:SoftQConfig", "is not a subclass"),
        ("mymodule:OnPolicyAgent", "must define build and iterate"),
    ],
)
def test_a_wrong_name_is_explained(manual, capsys, name, message):
    assert main(["train", name, TASK]) == 1
    assert message in capsys.readouterr().err


class Table(Agent):
    def build(self):
        self.counts = torch.zeros(2)

    def iterate(self):
        self.counts += self.collect().action.flatten().bincount(minlength=2)
        for value in 1, torch.tensor(2.0), 6:
            self.log(mean=value)

    def choose(self, obs, mask, rng):
        return torch.ones(len(obs), dtype=torch.int64)


def test_an_agent_needs_no_network_and_no_critic(tmp_path):
    agent = Table(TASK, **QUICK)
    assert agent.learn(32, progress=False)["mean"].tolist() == [3, 3]
    agent.save(tmp_path / "table.pt")
    assert rlbook.load(tmp_path / "table.pt").counts.tolist() == [0, 32]
    with pytest.raises(NotImplementedError, match="Table has no critic"):
        agent.value([0, 0, 0, 0])


def descend_a_vector(self):
    layer = torch.nn.Linear(1, 2)
    self.descend(Adam(layer, 0.1), layer.bias)


@pytest.mark.parametrize(
    ("iterate", "message"),
    [
        (lambda self: None, "call self.collect"),
        (lambda self: self.collect(), "must return a dict"),
        (lambda self: {"x": self.collect().reward}, "'x' takes one number"),
        (lambda self: self.collect() and {"steps": 1}, "own column 'steps'"),
        (descend_a_vector, "take its mean"),
    ],
)
def test_a_mistake_in_iterate_is_named(iterate, message):
    agent = type("Wrong", (Table,), {"iterate": iterate})(TASK, **QUICK)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        agent.learn(1, progress=False)
    assert not agent.history


@pytest.mark.parametrize(
    ("method", "message"),
    [("store", "call self.store"), ("report_critic", "self.report_critic")],
)
def test_a_forgotten_call_in_an_off_policy_agent_is_named(method, message):
    kind = type("Wrong", (rlbook.DQN,), {method: lambda *_: None})
    agent = kind(TASK, prioritized=True, **QUICK, **EXTRA["SoftQ"])
    with pytest.raises(RuntimeError, match=message):
        agent.learn(1, progress=False)


def test_a_network_that_the_base_cannot_use_is_refused():
    def build(self):
        self.network = self.critic = torch.nn.Linear(4, 2)

    methods = {"build": build, "iterate": Table.iterate}
    with pytest.raises(TypeError, match="new_actor_critic"):
        type("Wrong", (OnPolicyAgent,), methods)(TASK)
    with pytest.raises(TypeError, match="a critic that can be rescaled"):
        type("Wrong", (rlbook.DQN,), methods)(TASK)


def test_settings_follow_their_annotation_and_need_the_decorator():
    class Plain(AgentConfig):
        beta: float = setting(1, "a weight")

    with pytest.raises(TypeError, match="put @dataclass"):
        Plain.from_keywords({"beta": 0.5})
    assert dataclass(frozen=True, kw_only=True)(Plain)(beta=0.5).beta == 0.5


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 0], "a tensor, not a list"),
        (torch.zeros(2, 1), r"shape \[2\], not \[2, 1\]"),
        (torch.full([2], torch.nan), "finite numbers"),
        (torch.full([2], 0.7), "integers from 0 to 1"),
        (torch.tensor([0, -1]), "integers from 0 to 1"),
    ],
)
def test_wrong_actions_never_reach_the_environment(actions, message):
    kind = type("Wrong", (Table,), {"choose": lambda *_: actions})
    with pytest.raises(ValueError, match=f"choose must return {message}"):
        kind(TASK, **QUICK).learn(1, progress=False)


def test_nor_does_an_action_that_the_mask_forbids():
    with pytest.raises(ValueError, match="that its mask allows"):
        Table(TASK, **QUICK).act([0, 0, 0, 0], mask=[1, 0])


def test_a_new_default_is_used_and_checked_or_else_refused():
    class Plain(AgentConfig):
        gamma: float = 0.5

    with pytest.raises(TypeError, match="to declare 'gamma'"):
        Plain.from_keywords({})
    kind = dataclass(frozen=True, kw_only=True)(Plain)
    assert kind.from_keywords({}).gamma == 0.5
    with pytest.raises(ValueError, match="gamma must be between"):
        kind(gamma=5)


def test_an_optimiser_of_another_network_is_refused():
    agent, layer = Table(TASK, **QUICK), torch.nn.Linear(1, 1)
    with pytest.raises(ValueError, match="none of its trainable weights"):
        agent.descend(Adam(torch.nn.Linear(1, 1), 0.1), layer.bias.sum())


def test_one_name_in_not_saved_needs_no_comma(tmp_path):
    class Careless(Table):
        not_saved = "cache"

    agent = Careless(TASK, **QUICK)
    agent.c, agent.cache = 1, 2
    agent.save(tmp_path / "agent.pt")
    agent = rlbook.load(tmp_path / "agent.pt")
    assert agent.c == 1 and not hasattr(agent, "cache")


def test_an_update_counts_when_its_loop_is_left_early():
    class Once(rlbook.DQN):
        def iterate(self):
            self.store(self.collect())
            self.update(next(self.sample_batches()))

    agent = Once(TASK, **QUICK, **EXTRA["SoftQ"])
    assert agent.learn(48, progress=False)["updates"].tolist() == [1, 1, 1]


def test_a_recurrent_agent_trains_with_its_own_choose():
    class Left(rlbook.A2C):
        def choose(self, obs, mask, rng):
            return 0 * super().choose(obs, mask, rng)

    rollout = Left(TASK, recurrent=True, **QUICK).collect()
    assert rollout.memory.any() and not rollout.action.any()


def test_a_private_twin_of_a_public_method_gets_a_warning():
    with pytest.warns(UserWarning, match="did you mean policy_loss"):
        type("Old", (rlbook.PPO,), {"__module__": "old", "_policy_loss": len})


def test_a_checkpoint_follows_its_class_from_a_script_to_a_module(tmp_path):
    agent = type("Moved", (Table,), {"__module__": "__main__"})(TASK, **QUICK)
    agent.save(tmp_path / "agent.pt")
    type(agent).__module__ = "mymodule"
    assert type(rlbook.load(tmp_path / "agent.pt")) is type(agent)
