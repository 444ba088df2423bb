import csv
import io
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image

import rlbook
from rlbook.cli import main
from rlbook.cli.run_folder import RunFolder
from tests.support.agents import quick, same_weights

FIXTURES = Path(__file__).parent.parent / "fixtures"
TRAIN = "train vpg CartPole-v1 --num-envs 2 --rollout-steps 8 --hidden 8"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(in_scratch_folder, capsys):
    assert main(f"{TRAIN} --steps 1.6e2 --seed 3 --out run".split()) == 0
    capsys.readouterr()
    return Path("run")


def logged_steps(run):
    with (run / "metrics.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


def contents(run):
    return {path.name: path.read_bytes() for path in run.iterdir()}


def test_train_gives_the_run_that_python_gives(run):
    agent = quick("VPG", "CartPole-v1", seed=3)
    agent.learn(160, progress=False)
    assert same_weights(rlbook.load(run / "checkpoint.pt"), agent)
    assert set(contents(run)) == {
        "config.json",
        "metrics.csv",
        "checkpoint.pt",
    }
    assert logged_steps(run) == list(range(16, 161, 16))


def test_flags_win_over_a_preset():
    flags = "--preset --lr 0.5 --no-normalize-advantages --steps 1"
    assert main(f"train vpg Pendulum-v1 {flags}".split()) == 0
    config = rlbook.load("runs/vpg-Pendulum-v1-0/checkpoint.pt").config
    assert config.gamma == rlbook.preset("vpg", "Pendulum-v1")["gamma"] != 0.99
    assert (config.lr, config.normalize_advantages) == (0.5, False)


def test_evaluate(run, capsys):
    assert main(["evaluate", "run", "--episodes", "3", "--stochastic"]) == 0
    agent = rlbook.load(run / "checkpoint.pt")
    mean = rlbook.evaluate(agent, episodes=3, deterministic=False).mean()
    assert f"mean return {mean:.2f} over 3" in capsys.readouterr().out


def test_plot_and_watch(run):
    assert main(["plot", "run"]) == main(["watch", "run"]) == 0
    with Image.open(run / "curve.png") as curve:
        assert curve.format == "PNG"
    with Image.open(run / "episode.gif") as episode:
        assert episode.n_frames > 1


def test_resume_adds_steps_and_keeps_the_history(run, capsys):
    assert main(["resume", "run"]) == 0
    assert "complete" in capsys.readouterr().out
    assert main(["resume", "run", "--steps", "32"]) == 0
    assert logged_steps(run) == list(range(16, 193, 16))


def test_an_interrupted_run_is_saved_and_resumes_to_its_plan(
    monkeypatch, capsys
):
    iterate, on_disk = rlbook.VPG.iterate, []

    def interrupted(agent):
        on_disk.append(rlbook.load("run/checkpoint.pt").steps)
        if agent.steps == 32:
            raise KeyboardInterrupt
        return iterate(agent)

    with monkeypatch.context() as patch:
        patch.setattr(rlbook.VPG, "iterate", interrupted)
        flags = "--steps 64 --out run --save-every 0"
        assert main(f"{TRAIN} {flags}".split()) == 130
    assert on_disk == [0, 16, 32]
    assert "rlbook resume run" in capsys.readouterr().err
    assert main(["resume", "run"]) == 0
    assert logged_steps(Path("run")) == [16, 32, 48, 64]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        (f"{TRAIN} --out run", "already holds a run"),
        (f"{TRAIN} --out run/config.json", "must be a folder"),
        (f"{TRAIN} --gama 0.9", "did you mean '--gamma'"),
        (f"{TRAIN} --gamma 2", "gamma must be between"),
        (f"{TRAIN} --steps many", "invalid number"),
        (f"{TRAIN} --steps 0", "--steps must be"),
        (f"{TRAIN} --device cuda:99", "not available"),
        (f"{TRAIN} --save-every -1", "--save-every must be"),
        ("train vgp CartPole-v1", "invalid choice"),
        ("train vpg Absent-v0", "cannot make the environment"),
        ("train vpg MountainCar-v0 --preset", "no preset"),
        ("evaluate absent", "not a run folder"),
        ("evaluate run --env Acrobot-v1", "trained on observations"),
        ("resume run --steps 1 --env CartPole-v0", "cannot change it"),
        ("resume run --steps -5", "--steps must be"),
        ("plot run --out run/checkpoint.pt", "must end in .png"),
        ("watch run --out run/checkpoint.pt", "must end in .gif"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    run, command, message, capsys
):
    before = contents(run)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(run) == before
    assert list(Path().iterdir()) == [run]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("0.99", "0.5"), "differs from the agent"),
        (lambda text: text.replace("CartPole", "Acrobot"), "differs from"),
        (lambda text: text.replace('"version": 2', '"version": 9'), "newer"),
        (lambda text: text.replace("{", '{"lr": 1,', 1), "unknown key 'lr'"),
        (lambda text: text.replace('"seed"', '"Seed"'), "unknown key 'Seed'"),
        (lambda text: text[:-5], "not valid JSON"),
        (lambda text: "[]", "does not describe"),
    ],
)
def test_an_edited_config_is_not_ignored(run, change, message, capsys):
    config = run / "config.json"
    config.write_text(change(config.read_text()))
    assert main(["resume", "run", "--steps", "16"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_plan_may_be_raised_in_any_editor(run, encoding):
    record = json.loads((run / "config.json").read_text()) | {"steps": 176}
    (run / "config.json").write_text(json.dumps(record), encoding=encoding)
    assert main(["resume", "run"]) == 0
    assert logged_steps(run)[-1] == 176


@pytest.mark.parametrize("command", ["train", "train vpg"])
def test_help_gives_every_setting_with_its_meaning(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    page = "".join(capsys.readouterr().out.split())
    for spec in fields(rlbook.VPG.config_class):
        assert "--" + spec.name.replace("_", "-") in page
        assert "".join(spec.metadata["meaning"].split()) in page


def test_a_real_process_prints_one_line_even_if_gymnasium_warns():
    result = subprocess.run(
        [sys.executable, "-m", "rlbook", "train", "vpg", "Pendulum-v0"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("v*")), ids=lambda folder: folder.name
)
def test_every_released_run_folder_resumes(folder):
    run = Path(shutil.copytree(folder, "run"))
    before = list(
        csv.DictReader((run / "metrics.csv").read_text().splitlines())
    )
    for command in (
        "evaluate run --episodes 1",
        "plot run",
        "resume run --steps 1",
    ):
        assert main(command.split()) == 0
    *after, _ = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    for old, new in zip(before, after, strict=True):
        # A column that is newer than the folder is empty in the old rows.
        assert new == dict.fromkeys(new, "") | old


def test_sigterm_saves_and_names_the_module_to_resume_with(
    monkeypatch, capsys
):
    iterate = rlbook.VPG.iterate

    def terminated(agent):
        signal.raise_signal(signal.SIGTERM)
        return iterate(agent)

    command = (
        TRAIN.replace("CartPole", "json:CartPole") + " --steps 32 --out run"
    )
    with monkeypatch.context() as patch:
        patch.setattr(rlbook.VPG, "iterate", terminated)
        assert main(command.split()) == 130
    assert logged_steps(Path("run")) == [16]
    advice = capsys.readouterr().err.partition("with: rlbook ")[2]
    assert advice == "resume run --env json:CartPole-v1\n"
    assert main(advice.split()) == 0


def test_a_bug_in_the_environment_is_placed_and_frees_the_folder(
    monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr(gym.wrappers.TimeLimit, "step", lambda *_: {}["price"])
        assert main(f"{TRAIN} --out run".split()) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "KeyError in" in line
        assert "test_cli.py, line" in line
        patch.setenv("RLBOOK_TRACEBACK", "1")
        with pytest.raises(KeyError):
            main(f"{TRAIN} --out run".split())
    assert main(f"{TRAIN} --steps 1 --out run".split()) == 0


@pytest.mark.parametrize(
    "algorithm",
    ["a2c", pytest.param("a3c --workers 2", marks=pytest.mark.long)],
)
def test_a_recurrent_actor_critic_from_start_to_gif(algorithm):
    flags = "--preset --previous-probs --steps 512 --out run"
    name, _, workers = algorithm.partition(" ")
    assert main(f"train {name} rlbook/TMaze-v0 {workers} {flags}".split()) == 0
    for command in ("evaluate", "watch", "plot"):
        assert main([command, "run"]) == 0
    agent = rlbook.load("run/checkpoint.pt")
    assert type(agent).__name__ == name.upper()
    assert agent.config.recurrent and agent.config.previous_probs
    assert logged_steps(Path("run")) == [256, 512]


def test_watch_says_where_it_cut_the_episode(run, capsys):
    assert main(["watch", "run", "--max-steps", "3"]) == 0
    line = "return 3.00 in 3 steps, where the episode was cut"
    assert line in capsys.readouterr().out


def test_a_character_that_the_terminal_lacks_is_escaped(monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", screen)
    assert main(f"{TRAIN} --steps 1 --out ω".split()) == 0
    assert rb"the run is in \u03c9" in screen.buffer.getvalue()


@pytest.mark.parametrize(
    ("platform", "quoted"), [("win32", '"my run"'), ("linux", "'my run'")]
)
def test_the_hint_is_quoted_for_the_shell(platform, quoted, monkeypatch):
    agent = quick("VPG", "CartPole-v1")
    monkeypatch.setattr(sys, "platform", platform)
    hint = RunFolder(Path("my run")).resume_command(agent)
    assert hint == f"rlbook resume {quoted}"
