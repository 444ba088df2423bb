"""A learning curve from a CSV file, as people and their tools save one."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit

from rlbook.core.checks import one_of, whole_number
from rlbook.core.files import PathLike
from rlbook.diagnostics.curves.column_names import (
    KNOWN_TITLES,
    NAMES,
    is_a_mean,
    is_from_wandb,
    is_ours,
    metric_names,
    plain_name,
)
from rlbook.diagnostics.curves.csv_layout import Sheet, find_sheet
from rlbook.diagnostics.curves.csv_numbers import (
    Cell,
    decimal_mark,
    misfit,
    parse,
)
from rlbook.training.history import History

# They are tried in order, if the file has no byte-order mark.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_RUN_LABELS = "seed", "run", "trial_id", "tag", "metric"
_ITERATIONS = (
    "epoch",
    "iter",
    "iteration",
    "iterations",
    "itr",
    "training_iteration",
    "update",
)
_COUNTERS = "episode", "episodes", "episode_number", "ep"
_TIMES = "t", "time", "wall_time"
_SHORTEST_EPISODE = 5  # a count that rises more slowly is probably not steps


def read_curve(
    path: PathLike,
    *,
    steps: str | None = None,
    returns: str | None = None,
    lengths: str | None = None,
    decimal: str | None = None,
    num_envs: int = 1,
) -> History:
    """A history from a table of returns, with steps or episode lengths.

    The separator, the decimal mark and the columns are worked out from the
    file. Where it could be read in two ways, the error says what to add.
    A column that is named here is taken to be what it is said to be.

    Args:
        path: a CSV or TSV file, such as the log of Stable-Baselines3,
            Spinning Up or RLlib.
        steps: the column of environment steps so far.
        returns: the column of returns.
        lengths: the column of episode lengths, whose running sum is then
            taken for the steps.
        decimal: ``"."`` or ``","``.
        num_envs: multiplies the steps, if the file counts those of only one
            of that many environments, or episodes.
    """
    if decimal is not None:
        one_of("decimal", decimal, [".", ","])
    if steps is not None and lengths is not None:
        raise ValueError("give steps or lengths, and not both")
    num_envs = whole_number("num_envs", num_envs, 1)
    chosen = dict(zip(NAMES, (steps, returns, lengths), strict=True))
    data = Path(path).expanduser().read_bytes()
    if not data:
        raise ValueError(f"cannot read {path}: it is empty")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    try:
        sheet = find_sheet(text, chosen)
        _check_is_one_run(sheet)
        if not text.endswith(("\n", "\r")):
            _check_is_whole(sheet)
        has_steps = "steps" in sheet.roles
        if not has_steps and lengths is None:
            _check_rows_are_episodes(sheet)
        history = _history(sheet, decimal, num_envs)
        if has_steps and returns is None:
            _check_rows_are_not_steps(sheet, history["steps"] / num_envs)
        if has_steps and steps is None:
            _check_is_a_running_total(sheet, history, num_envs)
        return history
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _filled_columns(sheet: Sheet) -> Iterator[tuple[str, list[str]]]:
    """The title and the filled cells of each column that has no role."""
    if is_ours(sheet.header):  # its other columns are metrics, by any name
        return
    for column, title in enumerate(sheet.header):
        if column not in sheet.roles.values():
            yield title, [text for text, *_ in sheet.cells(column) if text]


def _check_is_one_run(sheet: Sheet) -> None:
    """Refuse a table whose rows are of several runs or metrics."""
    for title, cells in _filled_columns(sheet):
        name, kinds = plain_name(title), len(set(cells))
        # One run may give each of its episodes a seed.
        is_per_episode = name == "seed" and kinds == len(cells) > 2
        if name in _RUN_LABELS and kinds > 1 and not is_per_episode:
            raise ValueError(
                f"its column {title!r} has {kinds} values; keep the rows of "
                "one run's returns"
            )


def _check_rows_are_episodes(sheet: Sheet) -> None:
    """Mean lengths do not add up to the steps."""
    lengths = sheet.header[sheet.roles["episode_length"]]
    returns = sheet.header[sheet.roles["episode_return"]]
    others = {plain_name(x): cells for x, cells in _filled_columns(sheet)}
    distinct = {
        x for x, cells in others.items() if len({*cells}) == len(cells)
    }
    has_episode_numbers = not distinct.isdisjoint(_COUNTERS)
    has_iterations = "episodes" in others or distinct & set(_ITERATIONS)
    if is_a_mean(lengths) or (
        (is_a_mean(returns) or has_iterations) and not has_episode_numbers
    ):
        raise ValueError(
            f"{lengths!r} seems to hold the mean lengths of several episodes, "
            "which do not add up to the steps; name the column of steps so "
            "far with steps=, or if each row is one episode, say "
            f"lengths={lengths!r}"
        )


def _check_rows_are_not_steps(sheet: Sheet, steps: np.ndarray) -> None:
    """The rewards of single steps are not returns."""
    returns = sheet.header[sheet.roles["episode_return"]]
    if is_a_mean(returns) or "episode_length" in sheet.roles:
        return
    for title, cells in _filled_columns(sheet):
        if plain_name(title) != "done" or len(set(cells)) < 2:
            continue
        # A log of iterations is done once, in its last row.
        is_done_once = 1 in (len(set(cells[:-1])), len(set(cells[1:])))
        if not is_done_once or np.median(np.diff(steps)) <= 1:
            raise ValueError(
                f"its column {title!r} suggests that it has a row for each "
                "step; sum each episode's rewards first, or if they are "
                f"returns already, say returns={returns!r}"
            )


def _check_is_whole(sheet: Sheet) -> None:
    *others, (line, last) = sheet.rows
    widths = {len(cells) for _, cells in others}
    if len(widths) == 1 and len(last) < min(widths):
        raise ValueError(f"line {line} was cut off; remove it")


def _check_is_a_running_total(
    sheet: Sheet, history: History, num_envs: int
) -> None:
    """Many people's “steps” are the lengths of episodes."""
    name, steps = sheet.header[sheet.roles["steps"]], history["steps"]
    if name.casefold() in KNOWN_TITLES["steps"] or is_ours(sheet.header):
        return
    is_wandb_step = is_from_wandb(sheet.header) and name in ("Step", "_step")
    if is_wandb_step and steps[-1] < _SHORTEST_EPISODE * num_envs * len(steps):
        raise ValueError(
            f"{name!r} seems to count the calls of wandb.log; export against "
            f"the environment's steps, or if it holds them, say steps={name!r}"
        )
    doubt = None
    if len(steps) > 2 and (np.diff(steps) == 0).mean() > 0.5:
        doubt = "mostly repeats"
    elif "episode" in history and (np.diff(history["episode"]) < 0).any():
        doubt = "does not rise with the episodes"
    if doubt:
        raise ValueError(
            f"{name!r} {doubt}; if it holds each episode's length, say "
            f"lengths={name!r}, and if the steps so far, steps={name!r}"
        )


def _history(sheet: Sheet, mark: str | None, num_envs: int) -> History:
    clock = sheet.roles.get("steps", sheet.roles.get("episode_length", 0))
    counts = sheet.cells(clock)
    amounts = sheet.cells(sheet.roles["episode_return"])
    mark = mark or decimal_mark(counts, amounts, sheet.delimiter)
    if problem := misfit(counts, amounts, mark):
        raise ValueError(problem[1])
    roles = {column: role for role, column in sheet.roles.items()}
    columns: dict[str, np.ndarray] = {}
    for column, name in enumerate(metric_names(sheet.header)):
        numbers = [parse(text, mark) for text, *_ in sheet.cells(column)]
        is_other = name and name not in NAMES and None not in numbers
        if column in roles or is_other:
            # Stable-Baselines3 logs the entropy with its sign turned.
            is_loss = plain_name(sheet.header[column]).endswith("loss")
            name = roles.get(column, name)
            sign = -1 if name == "entropy" and is_loss else 1
            columns[name] = sign * np.array(numbers, dtype=float)
    # One column may be both, as CartPole's returns are also its lengths.
    columns |= {role: columns[roles[i]] for role, i in sheet.roles.items()}
    if "steps" not in sheet.roles:
        columns = _oldest_first(columns)
        _check_skips_no_episodes(columns, num_envs)
        columns["steps"] = columns["episode_length"].cumsum()
    columns["steps"] = columns["steps"] * num_envs
    columns["episodes"] = _episodes(columns, is_ours(sheet.header))
    order = _order(columns["steps"], counts)
    return History(
        {"steps": int(columns["steps"][i])}
        | {k: x[i].item() for k, x in columns.items() if k != "steps"}
        for i in order
    )


def _oldest_first(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name in (*_COUNTERS, *_TIMES):
        changes = np.diff(columns.get(name, []))
        if (changes < 0).any() and (changes <= 0).all():
            return {key: column[::-1] for key, column in columns.items()}
    return columns


def _check_skips_no_episodes(
    columns: dict[str, np.ndarray], num_envs: int
) -> None:
    """The lengths of some of the episodes do not add up to the steps."""
    for name in _COUNTERS:
        gaps = np.diff(columns.get(name, []))
        if gaps.size and (gaps > 0).all() and np.median(gaps) > num_envs:
            gap = math.ceil(np.median(gaps))
            raise ValueError(
                f"{name!r} shows that it holds one episode in {gap}, so the "
                "lengths do not add up to the steps; add a column of steps, "
                f"or say num_envs={gap} to multiply them by that"
            )


def _episodes(columns: dict[str, np.ndarray], is_own: bool) -> np.ndarray:
    """How many episodes each return is the mean of: one, unless it is ours."""
    ended = np.isfinite(columns["episode_return"])
    counts = columns.get("episodes", np.full(len(ended), math.nan))
    # Elsewhere, a column of that name counts all the episodes so far.
    changes = np.diff(counts[ended])
    is_running = (changes > 0).all() or (changes < 0).all()
    if (is_running and not is_own) or not np.array_equal(counts > 0, ended):
        return ended.astype(float)
    return np.nan_to_num(counts)


def _order(steps: np.ndarray, cells: list[Cell]) -> range:
    changes = np.diff(steps)
    if (changes >= 0).all():
        return range(len(steps))
    if (changes < 0).all():
        return range(len(steps) - 1, -1, -1)
    text, line, column = cells[int((changes < 0).argmax()) + 1]
    raise ValueError(
        f"line {line}: {column!r} falls to {text}; if it holds each episode's "
        f"length, say lengths={column!r}; if the rows are of several runs or "
        "out of order, keep one run and sort it"
    )
