"""Numbers, tables and problems as score and compare write them."""

from collections.abc import Iterable, Sequence

from nelcraft.model.problems import RunProblem
from nelcraft.wording import one_line

Interval = tuple[float, float] | None

METRIC_NAMES = {
    "mean_reward": "mean reward",
    "normalized_elo": "normalized Elo",
    "win_rate": "win rate",
    "elo": "Elo",
}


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


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented columns: the first to the left, the others to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]


def problem_lines(problems: Iterable[RunProblem], shown: int = 12) -> list[str]:
    ordered = sorted(problems, key=lambda problem: problem.severity)
    lines = [f"{problem.severity}: {' '.join(problem.message.split())} [{problem.code}]" for problem in ordered[:shown]]
    return lines + [f"and {len(ordered) - shown} more; --format json lists all"] * (len(ordered) > shown)
