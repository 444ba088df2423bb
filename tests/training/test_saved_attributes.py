"""What a user adds to an agent, or freezes in it, is saved with it."""

import copy
import random
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from torch import nn

import rlbook
from rlbook.agents import GRPO
from rlbook.auxiliary import Pretrainer, frozen, record
from rlbook.networks import SequenceModel
from rlbook.teaching import StandIn
from tests.support.agents import AGENTS, QUICK, TASKS, quick
from tests.support.pixels import METHODS, Clock, weights

pytestmark = pytest.mark.filterwarnings("error:.*self\\.")


class Pair(NamedTuple):
    first: int
    second: np.float32


@dataclass(frozen=True)
class Record:
    name: str


class Phase(Enum):
    EARLY, LATE = 1, 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.pt"


def reloaded(agent, path, **keywords):
    agent.save(path)
    return rlbook.load(path, **keywords)


VALUES = [
    *(7, 0.1, True, None, "ω", b"\0", 2j, 2**100, Path("a"), torch.Size([2])),
    *(np.float64(0.1), np.int8(-3), np.bool_(True), np.str_("x")),
    *(np.arange(6, dtype=np.uint16).reshape(2, 3).T, np.zeros((0, 2))),
    *(np.array(1.5), np.array([None, [1]], object)),
    *(torch.arange(3), torch.ones(1, requires_grad=True)),
    nn.Parameter(torch.ones(2), requires_grad=False),
    *([1, (np.ones(1), {2})], {(0, 1): torch.ones(1)}, Counter("aab")),
    *(deque([Pair(1, np.float32(2))], 5), defaultdict(list, a=[Record("r")])),
]


def test_values_that_are_set_later_come_back_as_they_were(path):
    agent = quick("VPG", "CartPole-v1")
    vars(agent).update({f"own{i}": x for i, x in enumerate(VALUES)})
    loaded = reloaded(agent, path)
    for index, value in enumerate(VALUES):
        found = getattr(loaded, f"own{index}")
        assert (type(found), repr(found)) == (type(value), repr(value))


class Busy(rlbook.VPG):
    """Every part changes in each iteration, and goes into the log."""

    def __init__(self, env, start=0.0, **settings):
        super().__init__(env, **settings)
        self.start, self.phase = start, Phase.EARLY

    def build(self):
        super().build()
        self.bias = nn.Parameter(torch.zeros(1))
        self.heads = {"all": [nn.Linear(1, 1) for _ in range(2)]}
        self.current = self.heads["all"][0]
        trained = [self.bias, *nn.ModuleList(self.heads["all"]).parameters()]
        self.optimizers = (torch.optim.SGD(trained, 0.1, momentum=0.9),)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizers[0], lambda count: np.float64(0.5) ** count
        )
        self.streams = [
            torch.Generator().manual_seed(0),
            random.Random(0),
            np.random.RandomState(0),
        ]
        self.twister = np.random.Generator(np.random.MT19937(0))
        self.moments, self.past = RunningMeanStd(), deque(maxlen=2)
        self.squash = torch.tanh

    def iterate(self):
        log = dict(super().iterate())
        x = torch.rand(1, generator=self.streams[0]) + self.twister.random()
        x += sum(stream.random() for stream in self.streams[1:])
        loss = self.squash(self.current(x / 4) + self.bias).sum()
        self.optimizers[0].zero_grad()
        loss.backward()
        self.optimizers[0].step()
        self.schedule.step()
        self.current = self.heads["all"][(len(self.history) + 1) % 2]
        self.moments.update(x.numpy())
        self.past.append(copy.deepcopy(self.critic))
        own = loss + self.moments.mean + self.start + self.phase.value
        self.phase = Phase.LATE
        return log | {"own": own, "oldest": weights(self.past[0]).sum()}


def test_a_subclass_trains_on_as_if_it_had_not_stopped(path):
    agent = Busy("CartPole-v1", start=5.0, **QUICK)
    agent.learn(48, progress=False)
    loaded = reloaded(agent, path)
    assert loaded.current is loaded.heads["all"][1]
    agent._restart_episodes()
    assert loaded.learn(48, progress=False) == agent.learn(48, progress=False)


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta")
def test_a_tensor_goes_to_the_device_of_the_loaded_agent(path):
    agent = quick("VPG", "CartPole-v1", device="cpu")
    agent.counts = torch.ones(2)
    with StandIn():
        loaded = reloaded(agent, path, device=StandIn.device)
        assert loaded.counts.device == StandIn.device
        loaded.on_cpu = torch.ones(2)
        again = reloaded(loaded, path, device=StandIn.device)
        assert again.on_cpu.device.type == "cpu"


def test_what_cannot_be_saved_or_made_again_is_named(path):
    agent = quick("VPG", "CartPole-v1")
    agent.tools, agent.count = [threading.Lock()], 3
    agent.late = nn.Conv1d(1, 1, 1)
    with pytest.warns(match=r"cannot hold the lock in self\.tools"):
        agent.save(path)
    with pytest.warns(match="was not restored") as caught:
        assert rlbook.load(path).count == 3
    names = [str(warning.message).split()[0] for warning in caught]
    assert [x for x in names if "self." in x] == ["self.tools", "self.late"]


def test_an_object_that_holds_an_environment_is_not_saved_in_part(path):
    agent = quick("VPG", "CartPole-v1")
    agent.teacher = quick("VPG", "CartPole-v1")
    with pytest.warns(match=r"cannot hold the VPG in self\.teacher"):
        agent.save(path)


class Forgetful(rlbook.VPG):
    not_saved = ("lock", "cache")


def test_a_subclass_may_leave_attributes_out(path):
    agent = Forgetful("CartPole-v1", **QUICK)
    agent.lock, agent.cache, agent.kept = threading.Lock(), 1, 2
    assert vars(reloaded(agent, path)).keys() & {"cache", "kept"} == {"kept"}


@pytest.mark.parametrize("name", ["A2C-recurrent", "PPO", "DQN", "SAC"])
def test_the_packages_agents_hold_nothing_that_is_lost(name, path):
    agent = quick(name, TASKS[AGENTS[name][0]])
    agent.learn(16, progress=False)
    assert reloaded(agent, path).steps == 16


def test_a_file_cannot_set_what_is_not_saved(path):
    quick("VPG", "CartPole-v1").save(path)
    contents = torch.load(path)
    contents["parts"][".attributes"]["_recipe"] = "planted:CartPole-v1"
    torch.save(contents, path)
    assert rlbook.load(path)._recipe == "CartPole-v1"


def test_a_pretrainers_own_attribute_is_saved(path):
    buffer = record(Clock, 50)
    pretrainer = Pretrainer(METHODS["ATC"], buffer)
    pretrainer.best = np.float32(2)
    pretrainer.save(path)
    assert Pretrainer.load(path, buffer).best == 2


def test_a_tuners_own_attribute_is_saved(path):
    given = SequenceModel(3, 4), lambda prompts, completions: [0]
    tuner = GRPO(*given)
    tuner.best = np.float32(2)
    tuner.save(path)
    assert GRPO.load(path, *given).best == 2


class TwoLayers(nn.Module):
    def __init__(self, frozen_layers=0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 4), nn.Linear(4, 4))
        self.layers[:frozen_layers].requires_grad_(False)

    def forward(self, image):
        return self.layers(image.flatten(1) / 9)


def layers_that_train(agent):
    owner = getattr(agent, "network", None) or agent.critic
    encoder = next(x for x in owner.modules() if isinstance(x, TwoLayers))
    before = list(map(weights, encoder.layers))
    agent.learn(16, progress=False)
    after = map(weights, encoder.layers)
    return [not x.equal(y) for x, y in zip(before, after, strict=True)]


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.parametrize(
    ("saved", "given", "auxiliary"),
    [(2, 0, None), (1, 0, None), (0, 2, None), (1, 0, "ATC"), (0, 2, "ATC")],
)
def test_an_encoder_stays_as_frozen_as_it_was(
    name, saved, given, auxiliary, path
):
    own = {"encoder": TwoLayers(saved), "auxiliary": METHODS.get(auxiliary)}
    agent = quick(name, Clock, **own)
    agent.learn(16, progress=False)
    loaded = reloaded(agent, path, env=Clock, encoder=TwoLayers(given))
    assert layers_that_train(loaded) == [saved < 1, saved < 2]


def test_version_1_shows_by_its_optimiser_what_was_frozen():
    folder = Path(__file__).parent.parent / "fixtures" / "frozen-v1"
    for given in (TwoLayers(), frozen(TwoLayers())):
        agent = rlbook.load(folder / "PPO.pt", Clock, encoder=given)
        assert layers_that_train(agent) == [False, True]
