"""A run may be stopped at any moment, and goes on whole."""

import errno
import io
import signal
import sys
from pathlib import Path

import pytest

import rlbook
from rlbook.cli import main
from tests.support.disks import disk_with_room_for

TRAIN = (
    "train vpg CartPole-v1 --num-envs 2 --rollout-steps 8 --hidden 8 "
    "--steps 48 --out run"
)
LOOK = "evaluate run --episodes 1"
FILES = {"checkpoint.pt", "config.json", "metrics.csv"}
SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP")
    if hasattr(signal, name)
]


class Killed(BaseException):
    """Stands for the end of the process."""


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """A signal that the command does not handle raises Killed."""

    def die(*_):
        raise Killed

    monkeypatch.chdir(tmp_path)
    before = {number: signal.signal(number, die) for number in SIGNALS}
    yield
    for number, handler in before.items():
        assert signal.signal(number, handler) is die


def before_each(monkeypatch, method, action):
    original = getattr(rlbook.VPG, method)

    def patched(agent, *arguments):
        action(agent)
        return original(agent, *arguments)

    monkeypatch.setattr(rlbook.VPG, method, patched)


def saved_steps():
    return rlbook.load("run/checkpoint.pt").steps


def files():
    return {path.name for path in Path("run").iterdir()}


def test_a_resumed_dqn_makes_as_many_updates_as_one_never_stopped():
    flags = "--hidden 4 --batch-size 4 --steps 1200 --out run"
    assert main(f"train dqn CartPole-v1 {flags}".split()) == 0
    assert main(["resume", "run", "--steps", "1000"]) == 0
    agent = rlbook.load("run/checkpoint.pt")
    assert (agent.updates, len(agent.buffer)) == (300, 2200)


@pytest.mark.parametrize("second", ["resume run --steps 16", TRAIN])
def test_a_second_writer_is_refused(second, monkeypatch, capsys):
    assert main(TRAIN.split()) == 0
    statuses = []

    def start_another(agent):
        monkeypatch.setattr(rlbook.VPG, "iterate", iterate)
        statuses.extend([main(second.split()), main(LOOK.split())])

    iterate = rlbook.VPG.iterate
    before_each(monkeypatch, "iterate", start_another)
    assert main(["resume", "run", "--steps", "32"]) == 0
    assert statuses == [1, 0]
    assert "already training in run" in capsys.readouterr().err
    assert (saved_steps(), files()) == (80, FILES)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_saves_and_more_do_not_stop_the_save(number, monkeypatch):
    def send(agent):
        if agent.steps:
            signal.raise_signal(number)

    before_each(monkeypatch, "iterate", send)
    before_each(monkeypatch, "save", send)
    before_each(monkeypatch, "save", send)
    assert main(TRAIN.split()) == 130
    assert saved_steps() == 32


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_in_the_last_save_loses_nothing(number, monkeypatch):
    def send(agent):
        if agent.steps:
            signal.raise_signal(number)

    before_each(monkeypatch, "save", send)
    assert main(TRAIN.split()) == 0
    assert saved_steps() == 48


def test_a_second_ctrl_c_ends_an_iteration_that_hangs(monkeypatch):
    def press_twice(agent):
        for _ in range(2 if agent.steps else 0):
            signal.raise_signal(signal.SIGINT)

    before_each(monkeypatch, "iterate", press_twice)
    assert main(TRAIN.split()) == 130
    assert saved_steps() == 16


def test_an_ignored_signal_stays_ignored(monkeypatch):
    number = SIGNALS[-1]  # as nohup ignores SIGHUP
    before_each(monkeypatch, "iterate", lambda _: signal.raise_signal(number))
    before = signal.signal(number, signal.SIG_IGN)
    status = main(TRAIN.split())
    signal.signal(number, before)
    assert (status, saved_steps()) == (0, 48)


def test_a_closed_terminal_loses_nothing(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise OSError(errno.EIO, "Input/output error")

    before_each(
        monkeypatch, "iterate", lambda _: signal.raise_signal(SIGNALS[-1])
    )
    monkeypatch.setattr(sys, "stdout", Closed())
    monkeypatch.setattr(sys, "stderr", Closed())
    assert main([*TRAIN.split(), "--progress"]) == 130
    assert saved_steps() == 16


@pytest.mark.parametrize("command", [TRAIN, "resume run"])
@pytest.mark.parametrize("written", [[], ["checkpoint.pt"]])
def test_either_command_goes_on_after_a_kill_in_the_first_save(
    command, written, monkeypatch
):
    left = {}

    def kill(agent):
        names = ["config.json", *written]
        left.update({x: Path("run", x).read_bytes() for x in names})
        raise RuntimeError

    with monkeypatch.context() as patch:
        before_each(patch, "iterate", kill)
        assert main(TRAIN.split()) == 1
    Path("run").mkdir(exist_ok=True)
    left |= {f".{'0a' * 16}.partial": b"half", ".lock": b""}
    for name, data in left.items():
        Path("run", name).write_bytes(data)
    assert main(command.split()) == 0
    assert (saved_steps(), files()) == (48, FILES)


@pytest.mark.parametrize("command", [TRAIN, "resume run"])
def test_either_command_goes_on_after_a_full_disk(command, capsys):
    with disk_with_room_for(3000):
        assert main(TRAIN.split()) == 1
    assert "checkpoint.pt: the disk is full" in capsys.readouterr().err
    assert main(command.split()) == 0
    assert (saved_steps(), files()) == (48, FILES)


def test_a_start_that_fails_leaves_no_folder(monkeypatch, capsys):
    command = TRAIN.replace("--out run", "--out runs/new").split()
    with disk_with_room_for(100):
        assert main(command) == 1
    assert "config.json: the disk is full" in capsys.readouterr().err
    assert not Path("runs").exists()
    before_each(monkeypatch, "iterate", lambda _: 1 / 0)
    assert main(command) == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["config.json", "metrics.csv"])
def test_another_programs_file_is_not_replaced(name, capsys):
    Path("run").mkdir()
    Path("run", name).write_text("{}")
    assert main(TRAIN.split()) == 1
    assert f"already holds a {name}" in capsys.readouterr().err
    assert (files(), Path("run", name).read_text()) == ({name}, "{}")


def holding_open(monkeypatch, name, is_open):
    """Windows cannot replace a file that another program has open."""
    replace = Path.replace

    def refusing(source, target):
        if target.name == name and is_open():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)


def test_training_goes_on_while_the_metrics_are_open(monkeypatch, capsys):
    metrics = Path("run/metrics.csv")
    with monkeypatch.context() as patch:
        holding_open(patch, metrics.name, metrics.exists)
        assert main([*TRAIN.split(), "--save-every", "0"]) == 0
    (note,) = capsys.readouterr().err.splitlines()
    assert "open in another program" in note
    assert saved_steps() == 48
    assert main(["resume", "run"]) == 0
    assert len(metrics.read_text().splitlines()) == 1 + 3


def test_training_goes_on_while_the_checkpoint_is_read(monkeypatch):
    answers = iter([False, True, False, True, False])
    holding_open(monkeypatch, "checkpoint.pt", lambda: next(answers))
    assert main([*TRAIN.split(), "--save-every", "0"]) == 0
    assert saved_steps() == 48
