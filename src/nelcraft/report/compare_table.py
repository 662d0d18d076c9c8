"""The one table of a comparison, which the terminal, Markdown and the page all show: models by benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from nelcraft.analysis.compare.results import CompareResult, Comparison, SideSummary
from nelcraft.report.compare_rows import ELO_POINTS, LEFT_OUT, POINTS, STOPPED, UNPAIRED, Row, rows_of
from nelcraft.report.figures import NOTHING, Cell, Table, metric_name, written, written_span
from nelcraft.wording import excerpt, some_of

_NAME_LENGTH = 40
# With intervals narrower than this many points, one decimal is too few.
_NARROW = 2


@dataclass(frozen=True)
class Candidate:
    name: str
    comparison: Comparison
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Overview:
    result: CompareResult

    @cached_property
    def names(self) -> list[str]:
        """The baseline's name, then each candidate's."""
        return _short_names([self.result.baseline, *(each.candidate for each in self.result.candidates)])

    @cached_property
    def candidates(self) -> list[Candidate]:
        named = zip(self.names[1:], self.result.candidates, strict=True)
        return [Candidate(name, each, tuple(rows_of(each))) for name, each in named]

    @cached_property
    def rows(self) -> list[Row]:
        return [row for candidate in self.candidates for row in candidate.rows]

    @cached_property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(row.benchmark for row in sorted(self.rows, key=lambda row: row.is_mean)))

    @cached_property
    def _decimals(self) -> int:
        widths = [row.delta.ci95[1] - row.delta.ci95[0] for row in self.rows if row.delta.ci95 and row.unit == POINTS]
        return 2 if min(widths, default=_NARROW) < _NARROW else 1

    def form(self, row: Row, sign: str = "") -> str:
        return f"{sign}z" + {POINTS: f".{self._decimals}f", ELO_POINTS: ".1f"}.get(row.unit, ".4g")

    def table(self) -> Table:
        """Each figure has a column when there is one candidate or one benchmark. Otherwise each model has one."""
        figures = ("difference", "95% interval", "recovery")
        if len(self.benchmarks) == 1:
            baseline = (self.names[0], "", self._baseline(self.benchmarks[0]), *[""] * len(figures))
            rows = [
                (each.name, row.verdict or NOTHING, *self._figures(row))
                for each in self.candidates
                for row in each.rows
            ]
            metric = next(filter(None, (row.source.metric for row in self.rows)), self.benchmarks[0])
            return [("model", "verdict", metric_name(metric), *figures), baseline, *rows]
        if len(self.candidates) == 1:
            rows = [
                (row.benchmark, row.verdict or NOTHING, self._baseline(row.benchmark), *self._figures(row))
                for row in self.rows
            ]
            return [("benchmark", "verdict", *self.names, *figures), *rows]
        verdicts = (each.comparison.verdict or NOTHING for each in self.candidates)
        return [("benchmark", *self.names), *map(self._across_models, self.benchmarks), ("verdict", "", *verdicts)]

    def _figures(self, row: Row) -> tuple[str, ...]:
        return (
            written(row.candidate.value, self.form(row)) + row.marks,
            written(row.delta.value, self.form(row, "+")),
            written_span(row.delta.ci95, self.form(row, "+")),
            written(row.recovery, ".1%"),
        )

    def _across_models(self, benchmark: str) -> list[Cell]:
        cells: list[Cell] = [benchmark, self._baseline(benchmark)]
        for candidate in self.candidates:
            row = next((row for row in candidate.rows if row.benchmark == benchmark), None)
            score, delta, interval, recovery = self._figures(row) if row else [NOTHING] * 4
            first = _known(score, f"({recovery})", (row and row.verdict) or NOTHING) or NOTHING
            second = _known(delta, f"({interval})")
            cells.append((first, second) if second else first)
        return cells

    def _baseline(self, benchmark: str) -> str:
        """Over as many tasks as any candidate shares with it."""
        found = [row for row in self.rows if row.benchmark == benchmark]
        row = max(found, key=lambda row: (row.baseline.value is not None, row.source.tasks))
        return written(row.baseline.value, self.form(row)) + STOPPED * (STOPPED in row.marks)

    def _title(self, row: Row) -> str:
        return metric_name(row.source.metric or row.benchmark) if len(self.benchmarks) == 1 else row.benchmark

    def notes(self) -> list[str]:
        """What a reader needs in order to read the table."""
        units, marks = {row.unit for row in self.rows}, "".join(row.marks for row in self.rows)
        lower = dict.fromkeys(self._title(row) for row in self.rows if row.source.lower_is_better)
        own_units = some_of(
            self._title(row) for row in self.rows if row.unit != POINTS and row.baseline.value is not None
        )
        exception = f", except for {own_units}" if own_units else ""
        parts = [each for candidate in self.result.candidates for each in candidate.benchmarks if not each.counted]
        hidden = {part.name for part in parts} - set(self.benchmarks)
        groups = some_of(part.part_of for part in parts if part.part_of)
        chosen = [
            row.source for row in self.rows if row.source.other_metrics and row.source.counted and row.source.metric
        ]
        others = some_of((name for each in chosen for name in each.other_metrics), 4)
        of_which = f" of {some_of(each.name for each in chosen)}" if len(self.benchmarks) > 1 else ""
        notes = {
            "Each cell gives the score (recovery) and verdict, then the difference (95% interval).": (
                len(self.candidates) > 1 < len(self.benchmarks)
            ),
            f"Scores and differences are in points out of 100{exception}.": POINTS in units,
            "Recovery is the candidate's score divided by the baseline's.": any(
                row.recovery is not None for row in self.rows
            ),
            f"Lower is better for {', '.join(lower)}.": bool(lower),
            f"The metric{of_which} is {some_of(each.metric for each in chosen)}; --metric can choose {others}.": bool(
                chosen
            ),
            f"The report also lists the {len(hidden)} parts of {groups}.": bool(hidden),
            f"The verdict counts the tasks of {some_of(part.name for part in parts)} only once.": bool(parts)
            and not hidden,
            "Scores are over the paired tasks only.": any(
                each.tasks.missing or each.tasks.masked for each in self.result.candidates
            ),
            f"({STOPPED}) Stopped early: the verdict holds, but do not publish a score from part of the tasks.": (
                STOPPED in marks
            ),
            f"({UNPAIRED}) Compared from summaries, not task by task.": UNPAIRED in marks,
            f"({LEFT_OUT}) The baseline scores too low for a loss to show, so this counts only if it fails.": LEFT_OUT
            in marks,
        }
        return [note for note, applies in notes.items() if applies]


def _known(*figures: str) -> str:
    return " ".join(figure for figure in figures if figure.strip("()") != NOTHING)


def _short_names(sides: Sequence[SideSummary]) -> list[str]:
    """The study's names, else the served names, else the part of their paths in which the runs differ."""
    paths = [PurePath(side.runs[0]).parts for side in sides]
    common = set(paths[0]).intersection(*paths[1:])
    differing = ["/".join([part for part in path if part not in common][:2]).removeprefix("/") for path in paths]
    for choice in ([side.name for side in sides], [side.model for side in sides], differing):
        names = [_end_of(name) for name in choice if name]
        if len(set(names)) == len(sides):
            return names
    return ["baseline", *("candidate" + f" {number}" * (len(sides) > 2) for number in range(1, len(sides)))]


def _end_of(name: str) -> str:
    """Models are told apart by the ends of their names."""
    line = excerpt(name, 1000)
    return line if len(line) <= _NAME_LENGTH else "..." + line[3 - _NAME_LENGTH :]
