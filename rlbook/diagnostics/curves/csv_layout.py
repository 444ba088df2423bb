"""Finding the table in a text file, and its columns of steps and returns."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, product

from rlbook.diagnostics.curves.column_names import candidates
from rlbook.diagnostics.curves.csv_numbers import Cell, is_blank

_OPTIONS = {
    "steps": "steps",
    "episode_return": "returns",
    "episode_length": "lengths",
}
# A spreadsheet's errors begin with the same sign, and their rows count.
_COMMENT = re.compile(r'[" ]*#(?!N/A|[A-Z/0]+[!?])')
_DELIMITERS = ",;\t| "
Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    rows: list[Row]
    delimiter: str
    roles: dict[str, int]

    def cells(self, column: int) -> list[Cell]:
        name = self.header[column]
        # A spreadsheet may leave out the empty cells at a row's end.
        return [
            (row[column] if column < len(row) else "", line, name)
            for line, row in self.rows
        ]


def find_sheet(text: str, chosen: dict[str, str | None]) -> Sheet:
    """The first table that has returns, and steps or lengths."""
    lines = io.StringIO(text, newline="").readlines()
    with _cells_as_long_as(len(text)):
        for start, delimiter in product(range(len(lines)), _DELIMITERS):
            if sheet := _sheet_at(lines, start, delimiter, chosen):
                return sheet
    if not any(map(str.strip, lines)):
        raise ValueError("it is empty")
    wanted = " and ".join(repr(name) for name in chosen.values() if name)
    first = next(filter(str.strip, lines)).strip()
    wanted = wanted or "a column of returns, and one of steps or lengths"
    raise ValueError(
        f"it needs {wanted}, and no line names both (the first is "
        f"{first!r:.80}); add a header such as steps,return, or name your "
        "columns with returns=, and steps= or lengths="
    )


@contextmanager
def _cells_as_long_as(size: int) -> Iterator[None]:
    """RLlib writes a list of many episodes' returns into one cell."""
    before = csv.field_size_limit()
    csv.field_size_limit(max(before, size + 1))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _sheet_at(
    lines: list[str], start: int, delimiter: str, chosen: dict[str, str | None]
) -> Sheet | None:
    # NumPy's savetxt writes its header as a comment.
    header, end = _record(lines, start, delimiter, "#\ufeff ")
    if not any(chosen.values()) and not re.search("[a-zA-Z]", "".join(header)):
        return None  # a quick answer for a row of numbers
    found = candidates(header, chosen)
    if not found["episode_return"] or sum(map(bool, found.values())) < 2:
        return None
    # Some logs have rows for other metrics alone.
    wanted = [*chain.from_iterable(found.values())]
    rows = [
        (line, cells)
        for line, cells in _rows(lines, end, delimiter, header)
        if len(cells) <= min(wanted)
        or not all(is_blank(cells[i]) for i in wanted if i < len(cells))
    ]
    if not rows:
        raise ValueError("it has a header, and no rows below it")
    if not _holds_a_number(rows[0][1], found):
        return None  # a title that happens to name the columns
    roles = _roles(header, found)
    _check_widths(rows, header)
    return Sheet(header, rows, delimiter, roles)


def _record(
    lines: list[str], start: int, delimiter: str, prefix: str = "\ufeff"
) -> tuple[list[str], int]:
    """The cells that begin at a line, and the index of the line after them.

    A quoted cell may span lines. If its quote is never closed, the index is
    greater than ``len(lines)``.
    """
    rest = (lines[i] for i in range(start + 1, len(lines)))
    reader = csv.reader(
        chain([lines[start].lstrip(prefix)], rest, [""]),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    cells = [cell.strip().strip("'") for cell in next(reader)]
    if delimiter == " " and cells and not cells[-1]:
        cells.pop()
    return cells, start + reader.line_num


def _holds_a_number(row: list[str], found: dict[str, list[int]]) -> bool:
    columns = found["steps"] + found["episode_length"]
    return any(re.match(r"\W*\d", row[i]) for i in columns if i < len(row))


def _roles(header: list[str], found: dict[str, list[int]]) -> dict[str, int]:
    if found["steps"] and len(found["episode_length"]) > 1:
        found = found | {"episode_length": []}  # they are not needed
    for role, columns in found.items():
        if len(columns) > 1:
            names = " and ".join(repr(header[i]) for i in columns)
            remedy = f"choose one with {_OPTIONS[role]}="
            if len({header[i].casefold() for i in columns}) == 1:
                remedy = "rename one"
            raise ValueError(
                f"{names} could each be the {_OPTIONS[role]}; {remedy}"
            )
    return {role: columns[0] for role, columns in found.items() if columns}


def _rows(
    lines: list[str], start: int, delimiter: str, header: list[str]
) -> Iterator[Row]:
    while start < len(lines):
        number, is_comment = start + 1, _COMMENT.match(lines[start])
        if is_comment and '"' not in is_comment[0]:
            start += 1
            continue
        cells, start = _record(lines, start, delimiter)
        if start > len(lines):
            raise ValueError(
                f"line {number} opens a quote that is never closed; close "
                "it, or remove the line"
            )
        is_filled = re.search(r"\w", "".join(cells))
        if is_filled and not is_comment and cells != header:
            yield number, cells


def _check_widths(rows: list[Row], header: list[str]) -> None:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has {len(cells)} cells, and the header has "
                f"{len(header)}; if its numbers hold commas, quote them or "
                "separate the cells with semicolons"
            )
