"""``compare`` on a cluster, and with a folder."""

import json
import os
import shutil
import subprocess
import sys
import types
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pytest
import torch

import rlbook
from rlbook.training.experiments.code_hash import Fingerprints, fingerprint
from rlbook.training.experiments.sweep_folder import read_record
from rlbook.training.experiments.user_code import is_own
from tests.support.agents import quick, same_weights

SMALL = partial(quick, "VPG", "CartPole-v1")
FIXTURES = Path(__file__).parent.parent / "fixtures"


def same(first, second):
    return first.runs.keys() == second.runs.keys() and all(
        (a.seed, a.history) == (b.seed, b.history)
        and a.returns.tolist() == b.returns.tolist()
        for name in first.runs
        for a, b in zip(first[name], second[name], strict=True)
    )


@pytest.fixture
def sweep(tmp_path):
    """A small ``compare`` with a folder."""

    def run(maker=SMALL, **keywords):
        usual = {"steps": 32, "seeds": 1, "episodes": 1, "n_jobs": 1}
        usual |= {"folder": tmp_path / "runs", "progress": False}
        return rlbook.compare({"a": maker}, **usual | keywords)

    return run


class Paid(gym.Env):
    """Pays ``pay(step of the episode, steps in all)``, whatever is done."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay, length=4):
        self.pay, self.length, self.total = pay, length, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + 1
        reward = self.pay(self.time, self.total)
        ended = self.time == self.length
        return np.zeros(1, np.float32), reward, ended, False, {}


def paid(pay, length=4, name="VPG"):
    return partial(quick, name, partial(Paid, pay, length))


def late(read):
    """Pays what ``read`` gives, but only long after the first updates."""
    return paid(lambda time, total: read() if total > 20 else 0)


def last_return(results):
    return results["a"][0].history[-1]["episode_return"]


@pytest.mark.long
def test_a_cluster_gives_what_one_process_gives(tmp_path):
    from distributed import Client, LocalCluster

    def make(seed):  # wide, so that two threads would build at the same time
        return rlbook.PPO("CartPole-v1", seed, hidden=(256,) * 3, **tiny)

    tiny = {"num_envs": 2, "rollout_steps": 8, "epochs": 1}
    run = partial(rlbook.compare, {"a": make, "b": make}, 32, 2, episodes=2)
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=tmp_path / "dask",
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        remote = run(folder=tmp_path / "runs", keep_agents=True)
        assert all(client.run(lambda: "rlbook" in sys.modules).values())
        assert run(folder=tmp_path / "runs").reused == 4
    local = run(n_jobs=1, keep_agents=True)
    assert same(remote, local)
    assert same_weights(remote["b"][1].agent, local["b"][1].agent)


def test_finished_runs_are_reused_and_counted(sweep, capsys):
    expected = sweep(folder=None, seeds=3)
    assert expected.reused == 0 and not capsys.readouterr().out
    for seeds, reused in ([2, 0], 0), (range(3), 2), (range(3), 3):
        results = sweep(seeds=seeds)
        assert results.reused == reused
        assert f"Reused {reused} of {len(seeds)} " in capsys.readouterr().out
    assert same(results, expected)


@pytest.mark.parametrize(
    ("error", "kept"), [(KeyboardInterrupt, 1), (OSError, 2)]
)
def test_a_failure_or_an_interrupt_loses_no_other_run(
    sweep, monkeypatch, error, kept
):
    learn, errors = rlbook.VPG.learn, iter([None, error])

    def frail(agent, *arguments, **keywords):
        if failure := next(errors, None):
            raise failure
        return learn(agent, *arguments, **keywords)

    monkeypatch.setattr(rlbook.VPG, "learn", frail)
    with pytest.raises(error) as raised:
        sweep(seeds=3)
    if error is OSError:
        assert "'a' with seed 1. The other 2" in raised.value.__notes__[-1]
    resumed = sweep(seeds=3)
    assert resumed.reused == kept
    assert same(resumed, sweep(seeds=3, folder=None))


def test_an_error_that_cannot_be_unpickled_loses_no_other_run(tmp_path):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    class Frail(rlbook.VPG):
        def iterate(self):
            if self.seed == 0:
                raise Awkward("this", "that")
            return super().iterate()

    variants = {
        "a": partial(Frail, "CartPole-v1", num_envs=1, rollout_steps=8)
    }
    with pytest.raises(RuntimeError, match="this and that"):
        rlbook.compare(variants, 1, 3, episodes=1, n_jobs=2, folder=tmp_path)
    assert len(list(tmp_path.glob("*.json"))) == 2


def pendulum(gravity):
    def make_env():
        return gym.make("Pendulum-v1", g=gravity, max_episode_steps=5)

    return partial(quick, "VPG", make_env)


def encoded(weight):
    layer = torch.nn.Linear(4, 2, bias=False)
    torch.nn.init.constant_(layer.weight, weight)
    return partial(quick, "PPO", "CartPole-v1", encoder=layer)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"steps": 48}),
        ({}, {"episodes": 2}),
        ({}, {"env": lambda: gym.make("CartPole-v1", max_episode_steps=3)}),
        ({}, {"maker": partial(SMALL, gamma=0.5)}),
        ({}, {"maker": partial(quick, "A2C", "CartPole-v1")}),
        ({"maker": pendulum(10)}, {"maker": pendulum(9)}),
        ({"maker": encoded(1)}, {"maker": encoded(2)}),
    ],
)
def test_a_change_is_never_answered_with_an_old_run(sweep, before, after):
    assert [sweep(**x).reused for x in (before, after, before)] == [0, 0, 1]


def test_a_changed_registration_is_a_change(sweep, monkeypatch):
    sweep()
    monkeypatch.setattr(gym.spec("CartPole-v1"), "max_episode_steps", 4)
    assert sweep().scores("a") == [4]


def test_a_data_file_that_grows_is_a_change(sweep, tmp_path):
    class Rows(Paid):
        def __init__(self):
            rows = np.loadtxt(tmp_path / "rows.txt")
            super().__init__(lambda time, _: rows[time - 1], len(rows))

    for count, reused in (200, 0), (400, 0), (400, 1):
        np.savetxt(tmp_path / "rows.txt", np.ones(count))
        results = sweep(partial(quick, "VPG", Rows))
        assert (results.scores("a"), results.reused) == ([count], reused)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_late_bonus_from_a_file_is_a_change(sweep, tmp_path, noise):
    def pay(time, total):
        bonus = int((tmp_path / "bonus").read_text()) if time == 150 else 0
        return bonus + noise * np.random.normal()  # noqa: NPY002

    for bonus, reused in (1, 0), (50, 0), (50, 1):
        (tmp_path / "bonus").write_text(str(bonus))
        results = sweep(paid(pay, 150))
        assert results.scores("a") == pytest.approx([bonus], abs=0.1)
        assert results.reused == reused


@pytest.mark.parametrize("way", ["file", "cache", "listing", "variable"])
def test_an_input_that_only_late_training_meets_is_a_change(
    sweep, tmp_path, monkeypatch, way
):
    folder = tmp_path / "data"
    folder.mkdir()

    def from_file():
        return int((folder / "bonus").read_text())

    cached = cache(from_file)
    maker = {
        "file": late(from_file),
        "cache": lambda seed: cached() and late(cached)(seed=seed),
        "listing": late(lambda: len(list(folder.glob("*.txt")))),
        "variable": late(lambda: int(os.environ["BONUS"])),
    }[way]
    for bonus, reused in (1, 0), (2, 0), (2, 1):
        (folder / "bonus").write_text(str(bonus))
        (folder / f"{bonus}.txt").touch()
        monkeypatch.setenv("BONUS", str(bonus))
        cached.cache_clear()
        results = sweep(maker, steps=64)
        assert (last_return(results), results.reused) == (4 * bonus, reused)


def test_a_curriculum_that_starts_late_is_a_change(sweep):
    for level in 1, 2:
        results = sweep(late(lambda level=level: level), steps=64)
        assert last_return(results) == 4 * level


@pytest.mark.parametrize("start", [0, 48])
def test_a_patched_loss_is_a_change(sweep, monkeypatch, start):
    run = partial(sweep, partial(quick, "PPO", "CartPole-v1", epochs=1))
    before, loss = run(steps=64), rlbook.PPO.loss

    def patched(agent, *arguments):
        total, log = loss(agent, *arguments)
        return (-total if agent.steps >= start else total), log

    monkeypatch.setattr(rlbook.PPO, "loss", patched)
    after = run(steps=64, n_jobs=2, keep_agents=True)
    assert after.reused == 0
    by_hand = quick("PPO", "CartPole-v1", epochs=1)
    by_hand.learn(64, progress=False)
    assert same_weights(after["a"][0].agent, by_hand)
    monkeypatch.undo()
    assert same(run(steps=64), before)


@pytest.mark.parametrize("name", ["VPG", "DQN"])
def test_a_change_in_a_library_is_seen_in_the_first_updates(
    sweep, monkeypatch, name
):
    settings = {"learning_starts": 80} if name == "DQN" else {}
    maker = partial(quick, name, "CartPole-v1", **settings)
    sweep(maker, steps=128)
    assert sweep(maker, steps=128).reused == 1
    monkeypatch.setattr(
        torch.Tensor, "backward", lambda loss: torch.autograd.backward(-loss)
    )
    assert sweep(maker, steps=128).reused == 0


def outside(monkeypatch, value):
    """Sets a value where no fingerprint looks, as a server might hold it."""
    monkeypatch.setattr(gym, "outside", value, raising=False)


def test_an_unseen_change_shows_in_the_trained_agents_play(sweep, monkeypatch):
    maker = paid(lambda time, _: gym.outside * (time == 120), 120)
    for bonus in 1, 50:
        outside(monkeypatch, bonus)
        assert sweep(maker).scores("a") == [bonus]


def test_an_unseen_change_shows_in_the_environments_data(sweep, monkeypatch):
    def make_env():
        env = Paid(lambda _, total: env.rows[total])
        env.rows = np.r_[np.zeros(21), np.full(99, gym.outside)]
        return env

    for bonus in 1, 50:
        outside(monkeypatch, bonus)
        results = sweep(partial(quick, "VPG", make_env), steps=64)
        assert last_return(results) == 4 * bonus


def test_reuse_is_cheap_and_ignores_logs_and_counters(sweep, tmp_path):
    class Logged(Paid):
        state = {"steps": 0, "bonus": 1}  # noqa: RUF012
        actions = []  # noqa: RUF012

        def __init__(self):
            super().__init__(lambda _, n: (n > 200) * self.state["bonus"])
            with (tmp_path / "log").open("a") as log:
                log.write("made")

        def step(self, action):
            self.state["steps"] += 1
            self.actions[:] = [*self.actions[-50:], np.float32(action)]
            return super().step(action)

    run = partial(sweep, partial(quick, "VPG", Logged), steps=640)
    run()
    before = Logged.state["steps"]
    assert run().reused == 1 and Logged.state["steps"] - before < 64
    Logged.state["bonus"] = 2
    assert last_return(run()) == 8


def test_a_run_that_never_repeats_goes_by_its_code(sweep, capsys):
    def noisy(scale):
        return paid(lambda *_: scale * np.random.default_rng().normal())

    assert [sweep(noisy(x)).reused for x in (1, 2, 1)] == [0, 0, 1]
    assert "1 of them behave differently" in capsys.readouterr().out


@pytest.mark.long
def test_a3c_with_several_workers_is_reused(sweep, capsys):
    maker = partial(quick, "A3C", "CartPole-v1", workers=2)
    assert same(sweep(maker, steps=160), again := sweep(maker, steps=160))
    assert again.reused == 1 and "differently" not in capsys.readouterr().out


SCRIPT = """
import gymnasium as gym, importlib, pathlib, rlbook, own, sys

class Paid(gym.RewardWrapper):
    def reward(self, reward):
        return own.bonus() * reward if "x" in {"x", "y", "z"} else 0

def make(seed):
    def make_env():
        return Paid(gym.make("CartPole-v1", max_episode_steps=3))
    return rlbook.VPG(make_env, seed, num_envs=1, rollout_steps=8)

def run(n_jobs):
    found = rlbook.compare({"a": make}, 1, 1, n_jobs=n_jobs, folder="runs")
    print(found.scores("a"), flush=True)

run(int(sys.argv[1]))
if sys.argv[1] == "2":
    pathlib.Path("own.py").write_text("def bonus():\\n    return 20\\n")
    importlib.reload(own)
    run(2)
"""


@pytest.mark.long
def test_other_processes_know_the_same_code_from_changed_code(tmp_path):
    said = []
    for number in 1, 2:
        text = "\n" * number + "def bonus():\n    return 1\n"
        (tmp_path / "own.py").write_text(text)
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
        command = [sys.executable, "-c", SCRIPT, str(number)]
        said += subprocess.check_output(
            command, cwd=tmp_path, env=environment, text=True
        ).splitlines()
    assert [line.split()[1] for line in said[::2]] == ["0", "1", "0"]
    assert said[1::2] == ["[3.]", "[3.]", "[60.]"]


def test_a_large_package_on_the_path_is_followed(sweep, tmp_path, monkeypatch):
    lines = [f"def f{i}():\n    return f{i + 1}" for i in range(600)]
    (tmp_path / "chain.py").write_text("\n".join([*lines, "f600 = 1"]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "chain", chain := __import__("chain"))
    maker = paid(lambda *_: float(callable(chain.f0)))
    assert [sweep(maker).reused for _ in range(2)] == [0, 1]
    chain.f600 = 2
    assert sweep(maker).reused == 0


def test_a_value_that_cannot_be_compared_is_a_change(sweep):
    class Deep(Paid):
        nest = ()

    for _ in range(2000):
        Deep.nest = (Deep.nest,)
    maker = partial(quick, "VPG", partial(Deep, lambda *_: 1))
    assert [sweep(maker).reused for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("folder", "record", "expected"),
    [
        (".local/lib/python3.11/site-packages", "", False),
        ("target", "thing/__init__.py,sha256=0,0", False),
        ("project", "other/__init__.py,sha256=0,0", True),
    ],
)
def test_a_package_is_known_to_be_installed_anywhere(
    tmp_path, monkeypatch, folder, record, expected
):
    (notes := tmp_path / folder / "some-1.dist-info").mkdir(parents=True)
    (notes / "RECORD").write_text(record)
    thing = types.ModuleType("thing")
    thing.__path__ = [str(tmp_path / folder / "thing")]
    monkeypatch.setitem(sys.modules, "thing", thing)
    assert is_own("thing.part") == expected


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n    from own import rate\n    return rate",
        "def f():\n    import own\n    return own.rate",
        "import own\ndef f(config=own):\n    return config.rate",
        "import own\ndef f():\n    return getattr(own, 'rate')",
        "from own import rate\ndef f():\n    return globals()['rate']",
        "import own\ndef f():\n    return f.k\nf.k = own.rate",
        "import own\nclass A:\n    k = own.rate\nclass f(A): pass",
        "import own, types\nf = types.MappingProxyType({1: own.rate})",
    ],
)
def test_a_value_is_followed_however_it_is_reached(code, monkeypatch):
    prints = []
    for rate in (1, 1, 2):
        own, space = types.ModuleType("own"), {"__name__": "__main__"}
        own.rate = rate
        monkeypatch.setitem(sys.modules, "own", own)
        exec(code, space)
        prints.append(Fingerprints({"f": space["f"]}).hashes)
    assert prints[0] == prints[1] != prints[2]


def test_a_space_counts_without_its_generator():
    used, new = gym.spaces.Discrete(2), gym.spaces.Discrete(2)
    used.sample()
    assert fingerprint(used) == fingerprint(new)


def test_fingerprints_tell_like_values_apart():
    cycle = []
    cycle.append(cycle)
    values = [1, 1.0, "1", True, [1], (1,), [[1]], {1}, {1: 1}, cycle]
    values += [torch.ones(2), torch.ones(1, 2), torch.ones(2).numpy()]
    values += [lambda x: x + 1, lambda x: x - 1, lambda x=1: x - 1]
    values += [lambda y: y - 1, gym.spaces.Discrete(2), gym.spaces.Discrete(3)]
    values += [rlbook.auxiliary.ATC(), rlbook.auxiliary.ATC(tau=1)]
    prints = {str(Fingerprints({"x": x}).hashes) for x in values}
    assert len(prints) == len(values)


def test_kept_agents_come_back_trained(sweep):
    first = sweep(keep_agents=True)["a"][0].agent
    again = sweep(keep_agents=True)
    assert again.reused == 1 and same_weights(first, again["a"][0].agent)
    assert again["a"][0].agent.steps == 32


def test_replay_is_stored_only_for_an_agent_that_is_kept(sweep, tmp_path):
    run = partial(sweep, partial(quick, "DQN", "CartPole-v1"))
    run()
    (file,) = tmp_path.glob("runs/*/agent.pt")
    assert rlbook.load(file).buffer.added == 0
    for reused in 0, 1:
        results = run(keep_agents=True)
        assert results.reused == reused
        assert results["a"][0].agent.buffer.added == 32


def contents_of(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_a_damaged_checkpoint_is_left_and_the_run_made_again(sweep, tmp_path):
    first = sweep()
    (file,) = tmp_path.glob("runs/*/agent.pt")
    file.write_bytes(b"damaged")
    before, again = contents_of(tmp_path), sweep()
    assert again.reused == 0 and same(first, again)
    assert before.items() < contents_of(tmp_path).items()
    assert sweep().reused == 1


def test_two_calls_that_make_one_run_keep_both(sweep, tmp_path, monkeypatch):
    first = sweep()
    before = contents_of(tmp_path)
    with monkeypatch.context() as blind:  # as if both had begun together
        blind.setattr(Path, "glob", lambda *_: [])
        assert sweep().reused == 0
    assert before.items() < contents_of(tmp_path).items()
    again = sweep()
    assert again.reused == 1 and same(first, again)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"returns": [', '"returns": [1,'), "damag"),
        (lambda text: text.replace('"steps": 16', '"steps": "x"'), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(sweep, tmp_path, change, message):
    sweep()
    (file,) = tmp_path.glob("runs/*.json")
    file.write_text(text := change(file.read_text()))
    with pytest.raises(ValueError, match=f"{file.name}.*{message}"):
        sweep(seeds=2)
    assert file.read_text() == text and len(contents_of(tmp_path)) == 2


def test_a_folder_that_cannot_be_is_met_before_training(sweep, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="cannot keep runs in the folder"):
        sweep(paid(lambda *_: pytest.fail("ran")), folder=tmp_path / "file")


def test_an_instance_for_evaluation_is_recognised(sweep):
    env = gym.make("CartPole-v1")
    assert [sweep(env=env).reused for _ in range(2)] == [0, 1]
    env.unwrapped.gravity = 1
    assert sweep(env=env).reused == 0


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_run_opens(version):
    (file,) = (FIXTURES / f"sweep-v{version}").glob("*.json")
    run, stored = read_record(file).run, json.loads(file.read_text())
    assert stored["version"] == version
    assert run.returns.tolist() == stored["returns"]
    assert run.history["steps"].tolist() == [16, 32]
    assert run.history[-1] == stored["history"][-1]


def test_runs_of_version_1_are_left_alone(sweep, tmp_path, capsys):
    shutil.copytree(FIXTURES / "sweep-v1", tmp_path / "runs")
    before = contents_of(tmp_path)
    maker = partial(rlbook.VPG, "CartPole-v1", num_envs=2, rollout_steps=8)
    assert sweep(maker, episodes=2).reused == 0
    assert "earlier release, left there unused: 1" in capsys.readouterr().out
    assert before.items() < contents_of(tmp_path).items()


def test_a_file_that_one_run_cached_counts_for_the_next(sweep, tmp_path):
    @cache
    def bonus():
        return int((tmp_path / "bonus").read_text())

    for value in (1, 50):
        (tmp_path / "bonus").write_text(str(value))
        bonus.cache_clear()
        sweep(paid(lambda time, _: bonus() if time == 3 else 0, 3), seeds=2)
    records = [json.loads(x.read_text()) for x in tmp_path.rglob("*.json")]
    assert len(records) == 4
    assert all(str(tmp_path / "bonus") in x["files"] for x in records)
