"""The commands and their flags. An agent's flags come from its config."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

from rlbook.cli import commands, review_commands
from rlbook.cli.algorithms import ALGORITHMS, import_agent
from rlbook.core.checks import suggestion
from rlbook.core.version import VERSION

Command = Callable[[argparse.Namespace], int | None]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any):
        # An abbreviation would stop working when a similar flag is added.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the function to run as ``command``."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    is_own = words[:1] == ["train"] and re.search("[:.]", "".join(words[1:2]))
    own = {words[1]: import_agent(words[1])} if is_own else None
    options, unknown = build_parser(own).parse_known_args(words)
    if unknown:
        flag = unknown[0].partition("=")[0]
        known = re.findall(r"--[\w-]+", options.parser.format_usage())
        raise ValueError(f"unknown argument {flag}; {suggestion(flag, known)}")
    return options


def build_parser(
    algorithms: dict[str, Any] | None = None,
) -> argparse.ArgumentParser:
    """The parser of the whole command line, which trains ``algorithms``."""
    parser = _Parser(
        prog="rlbook", description="Train, evaluate, watch and debug agents."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_train(choices, algorithms or ALGORITHMS)

    resume = _add_run_command(choices, commands.resume)
    resume.add_argument(
        "--steps",
        type=number,
        help="further steps (default: what is left of the planned steps)",
    )
    _add_agent_options(resume)
    _add_training_options(resume)

    evaluate = _add_run_command(choices, commands.evaluate)
    evaluate.add_argument(
        "--episodes", type=number, default=20, help="episodes (default: 20)"
    )
    _add_playing_options(evaluate)

    plot = _add_run_command(choices, commands.plot)
    plot.add_argument(
        "--out", type=Path, help="image to write (default: RUN/curve.png)"
    )

    watch = _add_run_command(choices, commands.watch)
    watch.add_argument(
        "--out", type=Path, help="GIF to write (default: RUN/episode.gif)"
    )
    _add_playing_options(watch)
    _add_doctor(choices)
    _add_normal(choices)
    _add_check(choices)
    return parser


def number(text: str) -> int | float:
    """Reads ``50000``, ``50_000`` and ``5e4`` alike."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def _add_train(choices: Any, kinds: dict[str, Any]) -> None:
    train = choices.add_parser(
        "train",
        help=commands.train.__doc__,
        description="ALGORITHM may also be your own agent, as MODULE:CLASS.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    algorithms = train.add_subparsers(required=True, metavar="ALGORITHM")
    pages = []
    for name, kind in kinds.items():
        summary = (kind.__doc__ or "").strip().partition("\n")[0]
        parser = algorithms.add_parser(
            name,
            help=summary.replace("%", "%%"),
            description=summary,
            prog=f"rlbook train {name}",
        )
        parser.set_defaults(
            command=commands.train, parser=parser, algorithm=name, kind=kind
        )
        parser.add_argument("env", metavar="ENV", help="a Gymnasium id")
        parser.add_argument(
            "--out",
            type=Path,
            help="run folder (default: runs/ALGORITHM-ENV-SEED)",
        )
        parser.add_argument(
            "--steps",
            type=number,
            default=100_000,
            help="environment steps (default: 100000)",
        )
        parser.add_argument(
            "--seed",
            type=number,
            default=0,
            help="the run's seed (default: 0)",
        )
        parser.add_argument(
            "--preset",
            action="store_true",
            help="start from the settings tuned for ENV; other flags win",
        )
        _add_device(parser)
        _add_training_options(parser)
        settings = parser.add_argument_group(f"settings of {kind.__name__}")
        for spec in fields(kind.config_class):
            _add_setting(settings, spec)
        pages.append(parser.format_help())
    train.epilog = "\n".join(pages)


def _add_setting(group: Any, spec: Field) -> None:
    default, meaning = spec.default, spec.metadata.get("meaning", spec.name)
    if not isinstance(default, bool | int | float | str | tuple):
        return  # a plain field of a user's config, which no flag can give
    how: dict[str, Any] = {"type": number, "metavar": "X"}
    if isinstance(default, bool):
        how = {"action": argparse.BooleanOptionalAction}
    elif isinstance(default, str):
        how = {"metavar": "NAME"}
    elif isinstance(default, tuple):
        how |= {"nargs": "*"}
        default = " ".join(map(str, default)) or "none"
    if spec.metadata.get("names"):
        how |= {"type": str, "metavar": "NAME"}
    flag = "--" + spec.name.replace("_", "-")
    text = f"{meaning} (default: {default})".replace("%", "%%")
    try:
        group.add_argument(
            flag,
            default=argparse.SUPPRESS,
            help=text,
            dest=f"setting_{spec.name}",
            **how,
        )
    except argparse.ArgumentError:
        raise ValueError(
            f"the setting {spec.name!r} needs another name, since rlbook "
            f"train has its own {flag}"
        ) from None


def _add_doctor(choices: Any) -> None:
    doctor = _add_curve_command(choices, review_commands.doctor)
    for flag, meaning in {
        "--gamma": "the discount (default: the run's own)",
        "--max-reward": "the most that a step can pay (default: estimated)",
        "--goal": "a return that is good enough (default: the task's own)",
    }.items():
        doctor.add_argument(flag, type=number, metavar="X", help=meaning)


def _add_normal(choices: Any) -> None:
    normal = _add_curve_command(choices, review_commands.normal)
    normal.add_argument("--algorithm", help="default: the run's own")
    normal.add_argument("--env", help="default: the run's own")


def _add_check(choices: Any) -> None:
    check = _add_command(choices, review_commands.check)
    check.add_argument("notebooks", type=Path, nargs="+", metavar="NOTEBOOK")
    check.add_argument(
        "--saved",
        action="store_true",
        help="run nothing, and read the saved outputs",
    )
    check.add_argument(
        "--timeout",
        type=number,
        default=900,
        metavar="SECONDS",
        help="interrupt a cell after this long (default: 900)",
    )


def _add_curve_command(
    choices: Any, command: Command
) -> argparse.ArgumentParser:
    parser = _add_run_command(choices, command, "a run folder, or a CSV file")
    parser.add_argument(
        "--out",
        type=Path,
        help=f"image to write (default: RUN/{command.__name__}.png, or beside "
        "the file)",
    )
    file = parser.add_argument_group("for a file that is ambiguous")
    for flag, meaning in {
        "--steps": "the column of environment steps so far",
        "--returns": "the column of returns",
        "--lengths": "the column of episode lengths, to sum for the steps",
    }.items():
        file.add_argument(flag, metavar="NAME", help=meaning)
    file.add_argument("--decimal", metavar="MARK", help="a point or a comma")
    file.add_argument(
        "--num-envs",
        type=number,
        default=1,
        metavar="N",
        help="the file counts the steps of one of N environments",
    )
    return parser


def _add_command(choices: Any, command: Command) -> argparse.ArgumentParser:
    parser = choices.add_parser(
        command.__name__, help=command.__doc__, description=command.__doc__
    )
    parser.set_defaults(command=command, parser=parser)
    return parser


def _add_run_command(
    choices: Any, command: Command, meaning: str = "a run folder"
) -> argparse.ArgumentParser:
    parser = _add_command(choices, command)
    parser.add_argument("run", type=Path, metavar="RUN", help=meaning)
    return parser


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, ... (default: auto)"
    )


def _add_agent_options(parser: argparse.ArgumentParser) -> None:
    _add_device(parser)
    parser.add_argument(
        "--agent",
        metavar="MODULE:CLASS",
        help="the run's agent, if it is of your own class",
    )
    parser.add_argument(
        "--env", help="a Gymnasium id, or module:id (default: the run's own)"
    )


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save-every",
        type=number,
        default=60,
        metavar="SECONDS",
        help="time between checkpoints (default: 60)",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: in a terminal)",
    )
    parser.add_argument(
        "--tensorboard",
        action="store_true",
        help="log to RUN/tensorboard too",
    )


def _add_playing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        type=number,
        default=0,
        help="the episodes' seed (default: 0)",
    )
    parser.add_argument(
        "--stochastic",
        action="store_true",
        help="draw actions from the policy, and not the most likely one",
    )
    parser.add_argument(
        "--max-steps", type=number, help="cut an episode at this length"
    )
    _add_agent_options(parser)
