"""The book's own agents, with ``compile=True``."""

import copy
import math
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch

import rlbook
from rlbook.agents import PPOPopulation
from rlbook.cli import main
from rlbook.core.checks import NonFiniteError
from rlbook.exploration import RND
from rlbook.networks import CompactEncoder
from rlbook.training import compiling
from tests.support.agents import (
    AGENTS,
    QUICK,
    TASKS,
    brief,
    same_weights,
    tensors,
)
from tests.support.compiled import assert_same_run, train_both
from tests.support.envs import Counter

CARTPOLE, PENDULUM = TASKS.values()
TENSORS = "rlbook/TensorCartPole-v0"
SCHEDULES = {"anneal_steps": 40, "final_lr": 0.0}
CASES = {
    "VPG": (PENDULUM, {"critic_epochs": 2}),
    "A2C": (partial(Counter, 5, masks=True), {}),
    "PPO-recurrent": (CARTPOLE, {"rollout_steps": 2, "num_envs": 8}),
    "PenaltyPPO": (TENSORS, SCHEDULES),
    "TRPO": (CARTPOLE, {"epochs": 2}),
    "DQN-extended": (CARTPOLE, SCHEDULES | {"exploration_steps": 40}),
    "TD3": (PENDULUM, {}),
    "SAC-extended": (PENDULUM, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_makes_the_same_run(name, graphs):
    env, settings = CASES[name]
    agent = train_both(partial(brief, name, env, **settings))
    # One graph for each method, and one for TD3's update with its actor.
    assert len(graphs) == len(agent.compiled_methods) + (name == "TD3")


@pytest.mark.parametrize("name", ["A2C", "DQN"])
def test_an_exploration_bonus(name):
    agent = train_both(partial(brief, name, CARTPOLE, bonus=RND()))
    assert (agent.history["bonus"] > 0).all()


def test_images_and_hard_target_updates(graphs):
    settings = {"encoder": CompactEncoder, "shift": 1, "tau": 1}
    make = partial(brief, "DQN", "rlbook/Blobs-v0", target_interval=3)
    assert train_both(partial(make, **settings)).target_critic.ticks == 14
    assert len(graphs) == 3


def test_a_population_makes_the_same_runs():
    make = partial(PPOPopulation, TENSORS, 2, epochs=2, **QUICK)
    plain, compiled = make(), make(compile=True)
    for population in (plain, compiled):
        population.learn(48, progress=False)
    assert_same_run(plain.member(1), compiled.member(1))


def test_checkpoints_and_copies_are_shared_with_plain_agents(tmp_path, graphs):
    plain, compiled = (
        brief("DQN", CARTPOLE, compile=x) for x in (False, True)
    )
    for agent, file in [(plain, "plain.pt"), (compiled, "compiled.pt")]:
        agent.learn(48, progress=False)
        agent.save(tmp_path / file)
    plain = rlbook.load(tmp_path / "compiled.pt")
    compiled = rlbook.load(tmp_path / "plain.pt", compile=True)
    assert "update" in vars(compiled) and "update" not in vars(plain)
    compiled.learn(16, progress=False)
    clone = copy.deepcopy(compiled)
    before = copy.deepcopy(clone)
    clone.learn(16, progress=False)
    assert same_weights(compiled, before)  # the clone trained its own
    plain.learn(32, progress=False)
    assert_same_run(plain, clone)
    rlbook.evaluate(clone, episodes=1)
    assert len(graphs) == 2


class Spoiled(rlbook.DQN):
    factor = 1.0

    def critic_loss(self, batch):
        return self.factor * super().critic_loss(batch)


def check_a_nan_changes_nothing(agent):
    before = copy.deepcopy([*agent.critic.parameters()])
    moments = copy.deepcopy(agent.critic_optimizer.state)
    batch, agent.factor = agent.buffer.sample(8), math.nan
    with pytest.raises(
        NonFiniteError, match="loss of critic_optimizer is nan"
    ):
        agent.update(batch)
    same = partial(torch.testing.assert_close, rtol=0, atol=0)
    same([*agent.critic.parameters()], before)
    same(agent.critic_optimizer.state, moments)
    with pytest.raises(NonFiniteError, match="training stopped after"):
        agent.learn(16, progress=False)
    assert all(x.isfinite().all() for x in tensors(agent).values())


def spoiled(**keywords):
    return Spoiled(
        CARTPOLE, learning_starts=8, batch_size=8, **QUICK | keywords
    )


def test_a_nan_stops_training_and_its_step_is_not_taken():
    check_a_nan_changes_nothing(train_both(spoiled))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(rlbook.PPO, CARTPOLE, target_kl=0.1), "with target_kl"),
        (partial(rlbook.MAML, "rlbook/Navigation-v0"), "whole episodes"),
        (
            partial(
                rlbook.DQN, "rlbook/Blobs-v0", auxiliary=rlbook.auxiliary.ATC()
            ),
            "with auxiliary=",
        ),
        (partial(rlbook.PPO, CARTPOLE, recurrent=True), "rollout_steps to 27"),
    ],
    ids=["target_kl", "MAML", "auxiliary", "recurrent"],
)
def test_what_cannot_be_compiled_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make(compile=True)


def test_compile_is_true_or_false():
    with pytest.raises(TypeError, match="compile must be True or False"):
        rlbook.PPO(CARTPOLE, compile="no")


def test_a_graph_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(compiling.graphs, "MOST_OPERATIONS", 100)
    with pytest.raises(ValueError, match=r"A2C.update .* the limit is 100"):
        brief("A2C", CARTPOLE, compile=True).learn(16, progress=False)


def test_ctrl_c_in_the_compiler_is_no_failure(monkeypatch):
    def interrupted(*_):
        ended = subprocess.CalledProcessError(-signal.SIGINT, "c++")
        raise RuntimeError("C++ compile error") from ended

    monkeypatch.setattr(compiling.program, "compile_graph", interrupted)
    with pytest.raises(KeyboardInterrupt):
        brief("A2C", CARTPOLE, compile=True).learn(16, progress=False)


def test_the_command_line_compiles(tmp_path, graphs):
    run = str(tmp_path / "run")
    sizes = "--num-envs", "2", "--rollout-steps", "8", "--epochs", "2"
    train = "train", "ppo", CARTPOLE, "--steps", "16", "--out", run
    assert main([*train, *sizes]) == 0
    assert not graphs
    assert main(["resume", run, "--steps", "16", "--compile"]) == 0
    assert len(graphs) == 2


@pytest.mark.long
def test_a_missing_compiler_is_named_before_training(tmp_path):
    command = [sys.executable, "-m", "rlbook", "train", "ppo", CARTPOLE]
    command += ["--steps", "1", "--compile", "--out", str(tmp_path / "run")]
    variables = os.environ | {"CXX": str(tmp_path / "no-compiler")}
    done = subprocess.run(command, env=variables, capture_output=True)
    assert done.returncode and b"needs a C++ compiler" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_machine_code_makes_the_same_run_and_stops_at_a_nan():
    make = partial(spoiled, activation="tanh")
    check_a_nan_changes_nothing(train_both(make))
    with pytest.raises(ValueError, match="scale"):  # its checks are still on
        torch.distributions.Normal(0.0, -1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(AGENTS))
def test_cuda_graphs_make_the_same_run(name):
    task = TASKS[AGENTS[name][0]]
    train_both(partial(brief, name, task, device="cuda"), 96)
