"""Released checkpoints that need the reader's own code, or have no value."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlbook
from rlbook.agents import GRPO, SequencePPO
from rlbook.cli import main
from rlbook.networks import SequenceModel
from tests.support.checkpoints import assert_holds_all_that_was_stored
from tests.support.pixels import Clock

FOLDER = Path(__file__).parent.parent / "fixtures" / "own-code-v1"


class Signals(gym.Env):
    """The fixtures were trained on this, so it must not change."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8), np.uint8), level=spaces.Box(0, 9)
    )
    action_space = spaces.Tuple(
        [spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(-2, 2)]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        terms = {"choice": float(action[0]), "push": float(action[2][0])}
        reward = sum(terms.values())
        return self.observe(), reward, self.time == 5, False, terms

    def observe(self):
        image = np.roll(255 * np.eye(8, dtype=np.uint8), self.time, 0)
        return {"image": image, "level": np.float32([self.time])}


class Level(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(1, 3)

    def forward(self, obs):
        return self.layer(obs["level"])


def ones(prompts, completions):
    return [tokens.count(1) for tokens in completions]


def agent_answers(agent):
    obs, _ = Signals().reset()
    draw = agent.act(obs, deterministic=False)
    return [agent.steps, agent.value(obs), *np.hstack(draw)]


def tuner_answers(tuner):
    tokens = torch.tensor([[0, 1, 2]])
    logits = [model(tokens)[0, -1] for model in (tuner.model, tuner.prior)]
    draws = [token for tokens in tuner.sample(6) for token in tokens]
    return [tuner.steps, *torch.cat(logits).tolist(), *draws]


def before_and_after(learner, answers):
    """One more iteration needs the optimiser and the random state too."""
    before = answers(learner)
    learner.learn(1, progress=False)
    return [float(x) for x in (*before, *answers(learner))]


def expected(name):
    stored = json.loads((FOLDER / "expected.json").read_text())
    return pytest.approx(stored[name], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("PPO", {}),
        ("PenaltyPPO", {"encoder": Level}),
        ("VectorPPO", {"encoder": Level}),
    ],
)
def test_an_agent_opens_whole(name, code):
    agent = rlbook.load(FOLDER / f"{name}.pt", Signals, "cpu", **code)
    assert type(agent).__name__ == name
    assert_holds_all_that_was_stored(agent, FOLDER / f"{name}.pt")
    # The rest of the record is of an iteration, which has since changed.
    found = before_and_after(agent, agent_answers)
    stored = json.loads((FOLDER / "expected.json").read_text())[name]
    assert found[:7] == pytest.approx(stored[:7], abs=1e-3)


@pytest.mark.parametrize("kind", [SequencePPO, GRPO])
def test_a_tuner_opens_whole(kind):
    path = FOLDER / f"{kind.__name__}.pt"
    tuner = kind.load(path, SequenceModel(3, 4), ones, "cpu")
    assert before_and_after(tuner, tuner_answers) == expected(kind.__name__)


def maml_answers(maml):
    adapted = maml.adapt([0.3, -0.2], steps=2)
    draw = maml.act([0.1, 0], deterministic=False)
    return [maml.steps, *draw, *adapted.act([0.1, 0])]


def test_mamls_run_folder_opens_whole(tmp_path):
    run = shutil.copytree(FOLDER.with_name("maml-v1"), tmp_path / "run")
    stored = json.loads((run / "expected.json").read_text())
    maml = rlbook.load(run / "checkpoint.pt", device="cpu")
    found = before_and_after(maml, maml_answers)
    assert found == pytest.approx(stored, abs=1e-3)
    assert main(["resume", str(run), "--steps", "1"]) == 0


@pytest.mark.parametrize("base", [rlbook.VPG, rlbook.TRPO, rlbook.A2C])
def test_a_subclass_on_images_keeps_its_own_parts_and_stays_flattened(base):
    class WithParts(base):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.extra = torch.nn.Linear(2, 1)
            self.optimizer = torch.optim.Adam(self.extra.parameters())
            self.rng = np.random.default_rng(0)

    WithParts.__qualname__ = f"WithParts{base.__name__}"
    folder = Path(__file__).parent.parent / "fixtures" / "subclass-v1"
    path = folder / f"{base.__name__}.pt"
    agent = rlbook.load(path, Clock)
    assert type(agent) is WithParts and not agent.config.convolve
    assert_holds_all_that_was_stored(agent, path)
    expected = json.loads((folder / "expected.json").read_text())
    obs = np.full((8, 8), 2, np.uint8)
    answers = [agent.value(obs), agent.act(obs)]
    assert answers == pytest.approx(expected[base.__name__], rel=1e-4)
    assert agent.learn(1, progress=False)[-1]["steps"] == 80
