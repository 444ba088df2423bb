import pytest
import torch
from gymnasium.spaces import Box

import rlbook
from rlbook.teaching import StandIn
from rlbook.training import AgentConfig
from rlbook.training.experiments.presets import _PRESETS
from rlbook.training.optimizer import Adam
from rlbook.training.runtime import is_heavy_work, resolve_device


def choose_device(device, space, config):
    return resolve_device(device, is_heavy_work(space, config))


VECTOR, IMAGE = Box(0, 1, (4,)), Box(0, 1, (8, 8, 3))
UNREGISTERED = {
    # These need extras, so a task with the same kind of action stands in.
    **dict.fromkeys(["LunarLander-v3", "MinAtar/Breakout-v1"], "CartPole-v1"),
    **dict.fromkeys(
        ["HalfCheetah-v4", "Hopper-v4", "Walker2d-v4"], "Pendulum-v1"
    ),
    "RobotFleet": rlbook.envs.RobotFleet,
    "Trial": lambda: rlbook.envs.Trial(rlbook.envs.BernoulliBandit(), 20),
}


@pytest.mark.parametrize(("algorithm", "task"), _PRESETS)
def test_every_preset_builds_its_agent(algorithm, task):
    keywords = rlbook.preset(algorithm.upper(), task)
    env = UNREGISTERED.get(task, task)
    config = getattr(rlbook, algorithm.upper())(env, **keywords).config
    assert all(getattr(config, k) == v for k, v in keywords.items())
    keywords["changed"] = True
    assert "changed" not in rlbook.preset(algorithm, task)


def test_a_missing_preset_lists_those_there_are():
    with pytest.raises(ValueError, match="vpg on Pendulum-v1"):
        rlbook.preset("vpg", "Pendulum-v0")


@pytest.mark.parametrize(
    ("space", "settings", "has_gpu", "expected"),
    [
        (VECTOR, {}, True, "cpu"),
        (IMAGE, {}, True, "cuda"),
        (IMAGE, {}, False, "cpu"),
        (Box(0, 1, (3, 3, 4)), {}, True, "cpu"),
        (VECTOR, {"hidden": (512,)}, True, "cuda"),
        (VECTOR, {"num_envs": 1024}, True, "cuda"),
    ],
)
def test_the_automatic_device(space, settings, has_gpu, expected, monkeypatch):
    monkeypatch.delenv("RLBOOK_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch, "zeros", lambda *a, **k: torch.ones(1))
    assert (
        choose_device("auto", space, AgentConfig(**settings)).type == expected
    )


def test_the_variable_replaces_auto_but_not_an_explicit_device(monkeypatch):
    monkeypatch.setenv("RLBOOK_DEVICE", str(StandIn.device))
    with StandIn():
        assert choose_device("auto", VECTOR, AgentConfig()) == StandIn.device
    assert choose_device("cpu", VECTOR, AgentConfig()).type == "cpu"
    with pytest.raises(ValueError, match="RLBOOK_DEVICE 'meta' is not"):
        choose_device("auto", VECTOR, AgentConfig())


def test_a_finite_loss_with_an_infinite_gradient_takes_no_step():
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data.zero_()
    agent = rlbook.VPG("CartPole-v1", num_envs=1)
    with pytest.raises(rlbook.NonFiniteError, match="norm is inf"):
        agent.descend(Adam(layer, 0.1), layer.weight.sqrt().sum())
    assert layer.weight.item() == 0
