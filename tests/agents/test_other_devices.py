"""What goes wrong only on CUDA or MPS, found on the stand-in device."""

import pickle

import pytest
import torch
from gymnasium.wrappers import TransformReward
from torch import nn

import rlbook
from rlbook.auxiliary import encode, nearest_neighbors
from rlbook.envs import Blobs
from rlbook.equations import effective_rank
from rlbook.teaching import StandIn
from rlbook.training.runtime import resolve_device
from tests.support.agents import TASKS, quick

DEVICE = StandIn.device
pytestmark = pytest.mark.filterwarnings("error:RNN module weights")


class RowReader(nn.Module):
    """An encoder that reads the rows of an image in turn."""

    def __init__(self, kind=nn.GRU):
        super().__init__()
        self.rnn = kind(8, 4, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, images):
        rows = images.reshape(len(images), -1, 8)[:, :2] / 255
        return self.rnn(rows)[0][:, -1]


def test_a_gpu_that_torch_cannot_use_is_passed_over(monkeypatch):
    zeros = torch.zeros

    def too_old(*shape, device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return zeros(*shape, device=device)

    monkeypatch.delenv("RLBOOK_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", too_old)
    with pytest.warns(UserWarning, match="using the CPU.*no kernel image"):
        assert resolve_device("auto", is_heavy=True).type == "cpu"
    with pytest.raises(ValueError, match="no kernel image"):
        resolve_device("cuda", is_heavy=True)


@pytest.mark.parametrize("kind", ["DQN", "SAC"])
def test_divergence_with_priorities_is_reported_as_on_the_cpu(kind):
    def error(device):
        task = TASKS["discrete" if kind == "DQN" else "continuous"]
        agent = quick(kind, task, device=device, prioritized=True, lr=1e30)
        with pytest.raises(rlbook.NonFiniteError) as caught:
            agent.learn(64, progress=False)
        return str(caught.value).partition(" is ")[0]

    with StandIn():
        assert error(DEVICE) == error("cpu")


def test_features_are_measured_without_float64():
    features = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    with StandIn(float64=False):
        remote = features.to(DEVICE)
        assert effective_rank(remote).item() == pytest.approx(2)
        nearest = nearest_neighbors(remote[2:] * 0.9, remote, 1)
        assert nearest.tolist() == [[2], [3]]


def test_a_recurrent_encoder_is_probed_without_a_warning():
    encoder, images = RowReader(), torch.rand(3, 8, 8) * 255
    expected = encode(encoder, images)
    with StandIn():
        found = encode(encoder.to(DEVICE), images)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("kind", "task"),
    [("PPO", "Taxi-v4"), ("TRPO", "Pendulum-v1"), ("SAC", "Pendulum-v1")],
)
def test_an_agent_trains_without_float64_and_can_be_pickled(kind, task):
    settings = {} if kind == "SAC" else {"epochs": 1}
    with StandIn(float64=False):
        agent = quick(kind, task, device=DEVICE, **settings)
        agent.learn(16, progress=False)
        twin = pickle.loads(pickle.dumps(agent))
        obs = agent.observation_space.sample()
        assert twin.value(obs) == agent.value(obs)


@pytest.mark.parametrize(
    ("kind", "rnn"), [("PPO", nn.LSTM), ("DQN", nn.GRU), ("SAC", nn.GRU)]
)
def test_an_own_encoder_with_an_rnn_trains(kind, rnn):
    encoder = RowReader(rnn)

    def task():
        return TransformReward(
            Blobs(continuous=kind == "SAC", size=8), lambda _: 1
        )

    settings = {"epochs": 2} if kind == "PPO" else {}
    with StandIn():
        agent = quick(kind, task, device=DEVICE, encoder=encoder, **settings)
        agent.learn(16, progress=False)
        owner = agent.network.trunks[-1] if kind == "PPO" else agent.critic
        trained = owner.encoder.module.rnn.weight_hh_l0.cpu()
    assert not torch.equal(trained, encoder.rnn.weight_hh_l0)
