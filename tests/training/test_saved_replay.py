import copy
import shutil
from functools import cached_property
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlbook
from rlbook.data import ReplayBuffer
from rlbook.data.replay import storage
from tests.support.agents import QUICK, same_weights
from tests.support.disks import disk_with_room_for
from tests.support.pixels import METHODS, Clock

FIXTURES = Path(__file__).parent.parent / "fixtures"
SMALL = QUICK | {"learning_starts": 8, "batch_size": 8}


class Noise(gym.Env):
    observation_space = spaces.Dict(
        a=spaces.Box(0, 1, (250,)), b=spaces.Discrete(9)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        a = self.np_random.random(250, np.float32)
        return {"a": a, "b": int(9 * a[0])}, float(action), False, False, {}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.pt"


@pytest.fixture
def large(path, monkeypatch):
    """A saved agent whose full buffer is in 10 blocks of 16 slots."""
    monkeypatch.setattr(
        "rlbook.training.checkpoints.replay_store.LARGE", 16 * 1008
    )
    agent = rlbook.DQN(Noise, buffer_size=160, prioritized=True, **SMALL)
    agent.learn(160, progress=False)
    agent.save(path)
    return agent


def stored(path):
    folder = Path(f"{path}.replay")
    return {(x.name, x.stat().st_ino) for x in folder.glob("*")}


def goes_on_alike(original, loaded):
    original = copy.deepcopy(original)
    original._restart_episodes()
    histories = [x.learn(32, progress=False) for x in (original, loaded)]
    return histories[0] == histories[1] and same_weights(original, loaded)


@pytest.mark.parametrize("kind", ["DQN", "DDPG", "TD3", "SAC"])
def test_the_replay_is_saved_by_default(kind, path):
    task = "CartPole-v1" if kind == "DQN" else "Pendulum-v1"
    agent = getattr(rlbook, kind)(task, **SMALL)
    agent.learn(16, progress=False)
    agent.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert len(rlbook.load(path).buffer) == 16


def test_a_stored_replay_outlasts_another_save(path):
    agent = rlbook.DQN("CartPole-v1", save_replay=False, **SMALL)
    agent.learn(16, progress=False)
    agent.save(path)
    assert len(rlbook.load(path).buffer) == 0
    agent.save(path, replay=True)
    rlbook.load(path).save(path)
    assert len(rlbook.load(path).buffer) == 16


def test_the_replay_of_version_1_outlasts_another_save(path):
    old = torch.load(FIXTURES / "v1-dqn" / "checkpoint.pt")
    old["config"]["save_replay"] = False
    torch.save(old, path)
    rlbook.load(path).save(path)
    agent = rlbook.load(path)
    assert agent.buffer.added == old["replay"]["added"] > 0
    assert agent.config.save_replay


def test_a_large_replay_is_beside_the_checkpoint(large, path):
    assert "replay" not in torch.load(path)
    assert goes_on_alike(large, rlbook.load(path, Noise))


def test_a_save_writes_only_the_blocks_that_changed(large, path):
    for agent in (large, rlbook.load(path, Noise)):
        agent.save(path)
        before = stored(path)
        agent.learn(16, progress=False)
        agent.save(path)
        # One block, and the file of all that is not an observation.
        assert (len(stored(path) - before), len(stored(path))) == (2, 11)
        assert goes_on_alike(agent, rlbook.load(path, Noise))


@pytest.mark.parametrize("files_written", [0, 1, 2, 3])
def test_a_save_that_is_killed_leaves_the_last_one_whole(
    large, path, files_written, monkeypatch
):
    before, replace, done = copy.deepcopy(large), Path.replace, []

    def until_killed(source, target):
        if len(done) == files_written:
            raise SystemExit
        done.append(replace(source, target))

    large.learn(32, progress=False)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", until_killed)
        large.save(path)
    assert goes_on_alike(before, rlbook.load(path, Noise))
    large.save(path)
    assert len(stored(path)) == 11


def test_a_full_disk_is_named_and_gets_its_room_back(large, path):
    before = stored(path)
    large.learn(16, progress=False)
    with disk_with_room_for(30_000), pytest.raises(OSError, match="is full"):
        large.save(path)
    assert stored(path) == before
    assert len(rlbook.load(path, Noise).buffer) == 160


def test_acting_needs_no_room_for_the_replay(large, path, monkeypatch):
    monkeypatch.setattr(storage, "machine_memory", lambda: 1000)
    obs, _ = Noise().reset(seed=0)
    assert rlbook.load(path, Noise).value(obs) == large.value(obs)


def test_a_loaded_agent_keeps_its_replay_when_the_files_change(large, path):
    loaded, before = rlbook.load(path, Noise), copy.deepcopy(large)
    large.learn(32, progress=False)
    large.save(path)
    assert goes_on_alike(before, loaded)


def flip_a_bit(folder):
    file = max(folder.iterdir(), key=lambda x: x.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("harm", [shutil.rmtree, flip_a_bit])
def test_a_lost_replay_is_named_when_training_needs_it(large, path, harm):
    harm(Path(f"{path}.replay"))
    agent = rlbook.load(path, Noise)
    assert same_weights(agent, large)
    with pytest.warns(match=r"agent\.pt\.replay is missing or damaged"):
        assert len(agent.buffer) == 0


def test_one_file_can_hold_a_large_replay(large, path):
    large.save(path, replay=True)
    assert list(path.parent.iterdir()) == [path]
    assert goes_on_alike(large, rlbook.load(path, Noise))


class OwnBuffer(rlbook.DQN):
    @cached_property
    def buffer(self):
        return ReplayBuffer(99, self.observation_space)


def test_a_subclasss_own_buffer_is_restored(path):
    agent = OwnBuffer("CartPole-v1", **SMALL)
    agent.learn(16, progress=False)
    agent.save(path)
    assert len(rlbook.load(path).buffer) == 16


def test_ppos_auxiliary_buffer_is_saved(path):
    agent = rlbook.PPO(Clock, auxiliary=METHODS["ATC"], epochs=1, **QUICK)
    agent.learn(32, progress=False)
    agent.save(path)
    rlbook.load(path, Clock).save(path)
    assert goes_on_alike(agent, rlbook.load(path, Clock))


def test_an_iteration_cut_short_counts_its_steps_and_owes_its_updates(
    path, monkeypatch
):
    agent, update = rlbook.DQN("CartPole-v1", **SMALL), rlbook.DQN.update

    def failing(self, batch):
        if self.updates == 3:
            raise KeyboardInterrupt
        return update(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rlbook.DQN, "update", failing)
        agent.learn(99, progress=False)
    assert agent.steps == agent.buffer.added == 32
    agent.save(path)
    history = rlbook.load(path).learn(16, progress=False)
    assert history["updates"].tolist() == [2, 1, 3 + 4]
