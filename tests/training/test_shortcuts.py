"""Each shortcut for speed gives what the plain way gives, bit for bit."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import rlbook
from rlbook.networks import mlp
from rlbook.training.optimizer import Adam


def twins():
    torch.manual_seed(0)
    network = mlp(3, (8, 8), 2)
    return network, copy.deepcopy(network)


def equal(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def test_adam_is_torchs_adam():
    ours, theirs = twins()
    adam = Adam(ours, 0.01)
    reference = torch.optim.Adam(theirs.parameters(), 0.01, fused=True)
    for step in range(6):
        x = torch.randn(5, 3)
        if step == 3:
            adam.lr = reference.param_groups[0]["lr"] = 0.3
        for network, optimizer in (ours, adam), (theirs, reference):
            network.zero_grad()
            network(x).square().sum().backward()
            if step in (0, 4):  # a parameter may join late, or sit a step out
                network[0].bias.grad = None
            optimizer.step()
    assert equal(ours, theirs) and not equal(ours, twins()[0])
    states = [x.state_dict()["state"] for x in (adam, reference)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_training_does_not_import_torchs_compiler():
    program = (
        "import sys, rlbook\n"
        "rlbook.PPO('CartPole-v1', rollout_steps=4).learn(1, progress=False)\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("share", [0.1, 0.9999, 1, 1.0001, 10])
def test_clipping_is_torchs_clipping(share):
    (ours, theirs), x = twins(), torch.randn(5, 3)
    theirs(x).sum().backward()
    norm = nn.utils.get_total_norm([p.grad for p in theirs.parameters()])
    limit = share * norm.item()
    nn.utils.clip_grad_norm_(theirs.parameters(), limit)
    assert Adam(ours, 0.1, limit).backpropagate(ours(x).sum()) == norm
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert torch.equal(a.grad, b.grad)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (4, 5, 3), (2, 0, 3)])
def test_an_mlp_is_its_layers_in_turn(shape):
    network, x = twins()[0], torch.randn(shape)
    parametrizations.weight_norm(network[1])
    expected = network[2](network[1](network[0](x).tanh()).tanh())
    assert torch.equal(network(x), expected)


@pytest.mark.parametrize("batch_size", [7, 3000])
def test_batches_fetched_together_are_those_fetched_in_turn(batch_size):
    agent = rlbook.DQN("Taxi-v4", learning_starts=10_000, buffer_size=1000)
    agent.learn(900, progress=False)
    together, in_turn = agent.buffer.reader(1), agent.buffer.reader(1)
    batches = list(together.sample_many(5, batch_size, 0.9, 3))
    assert len(batches) == 5
    for batch in batches:
        expected = in_turn.sample(batch_size, 0.9, 3)
        torch.testing.assert_close(vars(batch), vars(expected), rtol=0, atol=0)
