"""Numbers as people write them, with either decimal mark."""

import math
import re
from collections.abc import Sequence

# A cell, with the line and the column where it stands.
Cell = tuple[str, int, str]
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "none", "null", "-"}
_SPACED = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))")


def is_blank(text: str) -> bool:
    """Whether a cell says that it has no number."""
    return text.strip().lower() in _BLANKS


def parse(text: str, mark: str) -> float | None:
    """The number, NaN for a blank, or None. ``mark`` is the decimal one."""
    text = _SPACED.sub("", text.strip().replace("−", "-")).lower()
    if is_blank(text):
        return math.nan
    group = "," if mark == "." else "."
    if re.fullmatch(
        rf"[+-]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{mark}\d*)?", text
    ):
        text = text.replace(group, "")
    if group in text:
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return None


def decimal_mark(
    counts: Sequence[Cell], amounts: Sequence[Cell], delimiter: str
) -> str:
    """The one mark that makes sense of whole ``counts`` and any ``amounts``.

    Raises a ValueError that names a cell, if none does or both do.
    """
    cells = [*counts, *amounts]
    marks = [mark for mark in ".," if not misfit(counts, amounts, mark)]
    if not marks:
        # The complaint of the mark that reads further is the useful one.
        found = [misfit(counts, amounts, mark) for mark in ".,"]
        raise ValueError(max(filter(None, found), key=lambda x: x[0])[1])
    doubtful = [
        c for c in cells if repr(parse(c[0], ".")) != repr(parse(c[0], ","))
    ]
    if len(marks) == 1 or not doubtful:
        return marks[0]
    texts = [text.strip() for text, *_ in cells]
    if delimiter == "," and not any("," in text for text in texts):
        return "."
    # Three places in every return, in a file that groups no thousands.
    is_ungrouped = any(re.fullmatch(r"\d{4,}", text) for text in texts)
    for mark in marks:
        filled = [text for text, *_ in amounts if text.strip()]
        if is_ungrouped and all(mark in text for text in filled):
            return mark
    text, line, column = doubtful[0]
    raise ValueError(
        f"line {line}: {text.strip()!r} under {column!r} could be "
        f"{parse(text, '.'):g} or {parse(text, ','):g}; say which mark is "
        "the decimal one, with decimal='.' or decimal=','"
    )


def misfit(
    counts: Sequence[Cell], amounts: Sequence[Cell], mark: str
) -> tuple[int, str] | None:
    """The first line that ``mark`` cannot read, and what is wrong with it."""
    problems = []
    for cells, is_count in ((counts, True), (amounts, False)):
        for text, line, column in cells:
            number = parse(text, mark)
            if number is None or math.isinf(number):
                kind = f"a finite number such as 1{mark}5"
            elif is_count and not (number >= 0 and number.is_integer()):
                kind = "a whole number of steps"
            else:
                continue
            what = f"line {line}: {text.strip()!r} under {column!r} is not "
            problems.append((line, what + kind))
            break
    return min(problems, default=None)
