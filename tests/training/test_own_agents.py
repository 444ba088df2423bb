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
