"""Numbers, tables and problems as score and compare write them."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from nelcraft.base.wording import byte_size, excerpt
from nelcraft.model.problems import RunProblem

Interval = tuple[float, float] | None
# The first row is the heading. A cell is one line of text, or a tuple of several.
Cell = str | tuple[str, ...]
Table = Sequence[Sequence[Cell]]

NOTHING = "-"
# A table with more rows than this leaves out the benchmarks that are parts of a group.
MOST_WITH_PARTS = 12
REHEARSAL = "REHEARSAL, not a real score: "

_METRIC_NAMES = {"mean_reward": "mean reward", "normalized_elo": "normalized Elo", "win_rate": "win rate", "elo": "Elo"}
_URL = re.compile(r"""\b[a-z][\w+]*://[^\s'",;)}\]]+|\b\d+(?:\.\d+){3}:\d+""")
_FOLDERS = re.compile(r"""(?<![^\s=:'"(,\[])(?:~\w*|\.\.?)?/(?:[^\s/'"]*/)*(?=[^\s/'"])""")


def without_places(text: str) -> str:
    """For publication: no address, and of a path only its last part."""
    return _FOLDERS.sub("", _URL.sub("URL", text))


def file_size(size: int | None) -> str:
    return NOTHING if size is None else byte_size(size)


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric)


def number(value: float | None, metric: str = "", *, signed: bool = False) -> str:
    if value is None:
        return "none"
    digits = 1 if metric == "elo" or abs(value) >= 10 else 4
    return f"{value:{'+' if signed else ''}z.{digits}f}"


def span(interval: Interval, metric: str = "", *, signed: bool = False) -> str:
    return " to ".join(number(end, metric, signed=signed) for end in interval) if interval else "none"


def with_interval(value: float | None, interval: Interval, metric: str = "", *, signed: bool = False) -> str:
    if value is None:
        return "none"
    spread = f"95% interval {span(interval, metric, signed=signed)}" if interval else "no interval"
    return f"{number(value, metric, signed=signed)} ({spread})"


def written(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def written_span(interval: Interval, form: str) -> str:
    return " to ".join(format(end, form) for end in interval) if interval else NOTHING


def lines_of(cell: Cell) -> tuple[str, ...]:
    return (cell,) if isinstance(cell, str) else cell


def table(rows: Table) -> list[str]:
    """Indented columns: the first is aligned to the left, the others to the right."""
    lines = [
        [excerpt(text, 60) for text in line] for row in rows for line in zip_longest(*map(lines_of, row), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in lines]


def first_rows(rows: Table, shown: int) -> list[str]:
    """A table of at most `shown` rows, which says what it leaves out."""
    left_out = len(rows) - 1 - shown
    return table(rows[: shown + 1]) + [f"  and {left_out:,} more; --format json lists all"] * (left_out > 0)


def problem_lines(problems: Iterable[RunProblem], shown: int = 12) -> list[str]:
    ordered = sorted(problems, key=lambda problem: problem.severity)
    lines = [f"{problem.severity}: {' '.join(problem.message.split())} [{problem.code}]" for problem in ordered[:shown]]
    return lines + [f"and {len(ordered) - shown} more; --format json lists all"] * (len(ordered) > shown)
