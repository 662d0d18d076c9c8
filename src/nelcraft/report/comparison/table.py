"""The one table of a comparison, which the terminal, Markdown and the page all show: models by benchmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from nelcraft.analysis.compare.compare import names_of
from nelcraft.analysis.compare.results import BenchmarkComparison, CompareResult, Comparison, Footprint
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.margin import ELO_PER_POINT
from nelcraft.model.run import AGREEMENT, MEAN_REWARD
from nelcraft.report.figures import (
    MOST_WITH_PARTS,
    NOTHING,
    Cell,
    Table,
    file_size,
    metric_name,
    without_places,
    written,
    written_span,
)
from nelcraft.stats.estimate import Estimate

POINTS, ELO_POINTS = "points", "Elo points"
STOPPED, UNPAIRED, LEFT_OUT = "*", "~", "!"
_FOOTNOTES = {
    STOPPED: "Decided early, on part of the tasks: the verdict holds, but do not publish this score.",
    UNPAIRED: "Compared from summaries, not task by task.",
    LEFT_OUT: "The baseline scores too low for a loss to show, so this counts only if it fails.",
}
_WITHHELD = "A run that stopped early, is unfinished or cannot be compared has no score to publish."
_NO_SPEED = {
    "shared": "the models ran at the same time",
    "busy": "the machine was busy with other work",
    "failed": "a server did not stream the test reply in full",
    "other-hardware": "the models ran on different hardware",
}
_NAME_LENGTH = 40
# With intervals narrower than this many points, one decimal is too few.
_NARROW = 2


@dataclass(frozen=True)
class Row:
    """One candidate on one benchmark. A score that has a scale is shown in points out of 100."""

    source: BenchmarkComparison
    limit_name: str = "margin"
    is_mean: bool = False
    # Its scores are not shown.
    is_withheld: bool = False

    @property
    def benchmark(self) -> str:
        return self.source.name

    @property
    def verdict(self) -> str | None:
        return self.source.verdict

    @property
    def verdict_on_score(self) -> str | None:
        """It differs from the verdict only under a limit on token growth."""
        return self.source.growth_check.verdict_on_score if self.source.growth_check else self.verdict

    @property
    def unit(self) -> str:
        return ELO_POINTS if self.source.metric == "elo" else POINTS if self.source.scale else ""

    @property
    def factor(self) -> float:
        """From the benchmark's own unit to the one shown."""
        return 100 / self.source.scale[1] if self.source.scale and self.unit == POINTS else 1

    def _shown(self, value: float) -> float:
        return value * self.factor

    @property
    def baseline(self) -> Estimate:
        return self.source.baseline.mapped(self._shown)

    @property
    def candidate(self) -> Estimate:
        return self.source.candidate.mapped(self._shown)

    @property
    def delta(self) -> Estimate:
        """The difference between runs that cannot be compared would only mislead."""
        return Estimate() if self.verdict == "INVALID" else self.source.delta.mapped(self._shown)

    @property
    def gain(self) -> Estimate:
        """The difference with the sign that makes a loss negative."""
        value, interval = self.delta.value, self.delta.ci95
        if value is None or not self.source.lower_is_better:
            return self.delta
        return Estimate(-value, interval and (-interval[1], -interval[0]))

    @property
    def points_per_unit(self) -> float:
        """Without a scale, a point is one percent of the baseline's figure."""
        return {POINTS: 1, ELO_POINTS: 1 / ELO_PER_POINT}.get(self.unit) or 100 / abs(self.baseline.value or 1)

    @property
    def gain_in_points(self) -> Estimate:
        return self.gain.mapped(lambda value: value * self.points_per_unit)

    @property
    def limit(self) -> float | None:
        """The largest loss that passes."""
        return None if self.source.margin is None else self.source.margin * self.factor

    @property
    def marks(self) -> str:
        is_unpaired = not self.source.paired and self.delta.value is not None
        return STOPPED * self.source.stopped_early + UNPAIRED * is_unpaired + LEFT_OUT * self.source.left_out

    @property
    def recovery(self) -> float | None:
        """The candidate's score as a share of the baseline's. It means nothing for a rating or a negative score."""
        before, after = self.baseline.value or 0, self.candidate.value or 0
        applies = self.unit != ELO_POINTS and not self.source.lower_is_better and self.delta.value is not None
        return after / before if applies and before > 0 and after >= 0 else None


def _rows_of(comparison: Comparison) -> list[Row]:
    if not comparison.benchmarks:
        return [Row(BenchmarkComparison(name=metric_name(MEAN_REWARD), verdict=comparison.verdict))]
    is_capped = comparison.cap_points is not None
    shown = [each for each in comparison.benchmarks if each.counted or len(comparison.benchmarks) <= MOST_WITH_PARTS]
    rows = [Row(each, "cap" if is_capped else "margin") for each in shown]
    counted = [row for row in rows if row.source.counted]
    averaged = [row for row in counted if not row.source.left_out] or counted
    return [*rows, _mean(comparison, averaged)] if is_capped and len(counted) > 1 else rows


def _mean(comparison: Comparison, rows: Sequence[Row]) -> Row:
    """The mean of the scores is given only where all of them are in points and higher is better."""

    def mean_of(scores: list[Estimate]) -> Estimate:
        values = [score.value for score in scores if score.value is not None]
        alike = all(row.unit == POINTS and not row.source.lower_is_better for row in rows)
        return Estimate(fmean(values) / 100) if alike and 0 < len(values) == len(rows) else Estimate()

    mean = BenchmarkComparison(
        name="mean",
        verdict="INVALID" if any(row.verdict == "INVALID" for row in rows) else comparison.mean_verdict,
        scale=(0, 1),
        margin=comparison.margin_points and comparison.margin_points / 100,
        baseline=mean_of([row.baseline for row in rows]),
        candidate=mean_of([row.candidate for row in rows]),
        delta=comparison.delta,
        paired=True,
        tasks=comparison.tasks.paired,
        stopped_early=comparison.stopped_early,
    )
    return Row(mean, is_mean=True)


@dataclass(frozen=True)
class Candidate:
    name: str
    comparison: Comparison
    rows: tuple[Row, ...]

    def row(self, benchmark: str | None) -> Row | None:
        return next((row for row in self.rows if row.benchmark == benchmark), None)


@dataclass(frozen=True)
class Overview:
    result: CompareResult
    # For a model card: without paths, and without the scores of a part of the tasks.
    is_published: bool = False

    @cached_property
    def names(self) -> list[str]:
        """The baseline's name, then each candidate's."""
        sides = [self.result.baseline, *(each.candidate for each in self.result.candidates)]
        names = (without_places(name) if self.is_published else name for name in names_of(sides))
        # Names that were distinct may no longer be.
        shortened = [replace(side, name=_end_of(name), model=None) for side, name in zip(sides, names, strict=True)]
        return list(map(_end_of, names_of(shortened)))

    @cached_property
    def footprints(self) -> list[Footprint]:
        return [self.result.baseline_footprint, *self.result.candidates]

    @cached_property
    def candidates(self) -> list[Candidate]:
        named = zip(self.names[1:], self.result.candidates, strict=True)
        return [Candidate(name, each, tuple(self._rows(each))) for name, each in named]

    def _rows(self, comparison: Comparison) -> Iterator[Row]:
        is_open = any(problem.code == "study-unfinished" for problem in comparison.problems)
        for row in _rows_of(comparison):
            is_partial = is_open or comparison.stopped_early or row.source.stopped_early
            yield replace(row, is_withheld=self.is_published and (is_partial or comparison.verdict == "INVALID"))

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
        figures, costs = ("difference", "95% interval", "recovery"), self._costs()
        if len(self.benchmarks) == 1:
            rows = self._of_one_benchmark(figures)
            return [(*row, *(cost[place] for cost in costs)) for place, row in enumerate(rows)]
        if len(self.candidates) == 1:
            rows = [
                (row.benchmark, row.verdict or NOTHING, self._baseline(row.benchmark), *self._figures(row))
                for row in self.rows
            ]
            rows += [(title, "", *cells, *[""] * len(figures)) for title, *cells in costs]
            return [("benchmark", "verdict", *self.names, *figures), *rows]
        verdicts = (each.comparison.verdict or NOTHING for each in self.candidates)
        scores = map(self._across_models, self.benchmarks)
        return [("benchmark", *self.names), *scores, *costs, ("verdict", "", *verdicts)]

    def _of_one_benchmark(self, figures: Sequence[str]) -> list[tuple[str, ...]]:
        """If the candidates share different tasks with the baseline, each row has its own score of the baseline."""
        metric = next(filter(None, (row.source.metric for row in self.rows)), self.benchmarks[0])
        baseline, blanks = self._baseline(self.benchmarks[0]), [""] * len(figures)
        named = [(each.name, row) for each in self.candidates for row in each.rows]
        if not any(map(self._has_own_baseline, self.rows)):
            rows = [(name, row.verdict or NOTHING, *self._figures(row)) for name, row in named]
            return [("model", "verdict", metric_name(metric), *figures), (self.names[0], "", baseline, *blanks), *rows]
        rows = [
            (name, row.verdict or NOTHING, f"{row.source.tasks:,}", self._score(row, row.baseline), *self._figures(row))
            for name, row in named
        ]
        heading = ("model", "verdict", "tasks", "baseline", metric_name(metric), *figures)
        return [heading, (self.names[0], "", "", "", "", *blanks), *rows]

    def scores_with_intervals(self) -> Table:
        """Each model's score with its own interval. Empty if no score that is shown has one."""
        shown = [row for row in self.rows if not row.is_mean]
        if not any(not row.is_withheld and (row.baseline.ci95 or row.candidate.ci95) for row in shown):
            return []
        rows = [("score (95% interval)", *self.names)]
        for benchmark in dict.fromkeys(row.benchmark for row in shown):
            fullest = self._fullest(benchmark)
            cells = [self._with_interval(fullest, fullest.baseline)]
            for candidate in self.candidates:
                row = candidate.row(benchmark)
                cells.append(self._with_interval(row, row.candidate) if row else NOTHING)
            rows.append((self._title(fullest), *cells))
        return rows

    def _costs(self) -> list[tuple[str, ...]]:
        """Those that are known for some model: a title, and then each model's figure."""
        models = self.footprints
        waits = (each.seconds_to_first_token for each in models)
        costs = [
            ("size", *(file_size(each.size_bytes) for each in models)),
            ("tokens/s", *(written(each.tokens_per_second, ",.1f") for each in models)),
            ("TTFT", *(NOTHING if wait is None else f"{wait * 1000:,.0f} ms" for wait in waits)),
        ]
        return [cost for cost in costs if set(cost[1:]) != {NOTHING}]

    def _score(self, row: Row, score: Estimate) -> str:
        return NOTHING if row.is_withheld else written(score.value, self.form(row))

    def _with_interval(self, row: Row, score: Estimate) -> str:
        interval = written_span(None if row.is_withheld else score.ci95, self.form(row))
        return _known(self._score(row, score), f"({interval})") or NOTHING

    def _figures(self, row: Row) -> tuple[str, ...]:
        if row.is_withheld:
            return (NOTHING,) * 4
        return (
            self._score(row, row.candidate) + row.marks,
            written(row.delta.value, self.form(row, "+")),
            written_span(row.delta.ci95, self.form(row, "+")),
            written(row.recovery, ".1%"),
        )

    def _across_models(self, benchmark: str) -> list[Cell]:
        cells: list[Cell] = [benchmark, self._baseline(benchmark)]
        for candidate in self.candidates:
            row = candidate.row(benchmark)
            score, delta, interval, recovery = self._figures(row) if row else [NOTHING] * 4
            if row and self._has_own_baseline(row):
                score += f" of {self._score(row, row.baseline)}"
            first = _known(score, f"({recovery})", (row and row.verdict) or NOTHING) or NOTHING
            second = _known(delta, f"({interval})")
            cells.append((first, second) if second else first)
        return cells

    def _fullest(self, benchmark: str) -> Row:
        """The row that shares the most tasks with the baseline."""
        found = [row for row in self.rows if row.benchmark == benchmark]
        return max(found, key=lambda row: (not row.is_withheld, row.baseline.value is not None, row.source.tasks))

    def _baseline(self, benchmark: str) -> str:
        row = self._fullest(benchmark)
        return self._score(row, row.baseline) + STOPPED * (STOPPED in row.marks and not row.is_withheld)

    def _has_own_baseline(self, row: Row) -> bool:
        fullest = self._fullest(row.benchmark)
        is_shown = row.delta.value is not None and not row.is_withheld
        return is_shown and self._score(row, row.baseline) != self._score(fullest, fullest.baseline)

    def _title(self, row: Row) -> str:
        return metric_name(row.source.metric or row.benchmark) if len(self.benchmarks) == 1 else row.benchmark

    def notes(self) -> list[str]:
        """What a reader needs in order to read the table."""
        marks = "".join(row.marks for row in self.rows if not row.is_withheld)
        footnotes = (f"({mark}) {note}" for mark, note in _FOOTNOTES.items() if mark in marks)
        withheld = [_WITHHELD] * any(row.is_withheld for row in self.rows)
        return [*self._on_figures(), *self._on_tasks(), *self._on_speed(), *footnotes, *withheld]

    def _on_speed(self) -> Iterator[str]:
        if any(each.tokens_per_second for each in self.footprints):
            yield "Speed is for one request at a time; TTFT is the time to the first token."
        if reasons := dict.fromkeys(_NO_SPEED[why] for each in self.footprints if (why := each.no_speed_because)):
            yield f"Speed is left out where {' or '.join(reasons)}."

    def _on_figures(self) -> Iterator[str]:
        rows = self.rows
        if len(self.candidates) > 1 and len(self.benchmarks) > 1:
            yield "Each cell gives the score (recovery) and verdict, then the difference (95% interval)."
            if any(map(self._has_own_baseline, rows)):
                yield "In `A of B`, B is the baseline's score on that candidate's tasks."
        if any(row.unit == POINTS for row in rows):
            others = some_of(self._title(row) for row in rows if row.unit != POINTS and row.baseline.value is not None)
            yield f"Scores and differences are in points out of 100{f', except for {others}' if others else ''}."
        if any(row.source.metric == AGREEMENT for row in rows):
            yield "Agreement is the share of replies that mean the same as an earlier reply of the baseline."
        if any(row.recovery is not None for row in rows):
            yield "Recovery is the candidate's score divided by the baseline's."
        if lower := dict.fromkeys(self._title(row) for row in rows if row.source.lower_is_better):
            yield f"Lower is better for {', '.join(lower)}."
        sources = (row.source for row in rows)
        if chosen := [each for each in sources if each.other_metrics and each.counted and each.metric]:
            others = some_of((name for each in chosen for name in each.other_metrics), 4)
            of_which = f" of {some_of(each.name for each in chosen)}" if len(self.benchmarks) > 1 else ""
            choice = "" if self.is_published else f"; --metric can choose {others}"
            yield f"The metric{of_which} is {some_of(each.metric for each in chosen)}{choice}."

    def _on_tasks(self) -> Iterator[str]:
        parts = [each for candidate in self.result.candidates for each in candidate.benchmarks if not each.counted]
        if self.is_published:
            parts = [part for part in parts if part.name in self.benchmarks]
        if hidden := {part.name for part in parts} - set(self.benchmarks):
            groups = some_of(part.part_of for part in parts if part.part_of)
            yield f"The report also lists the {len(hidden)} parts of {groups}."
        elif parts:
            yield f"The verdict counts the tasks of {some_of(part.name for part in parts)} only once."
        if any(each.tasks.missing or each.tasks.masked for each in self.result.candidates):
            yield "Scores are over the paired tasks only."


def _known(*figures: str) -> str:
    return " ".join(figure for figure in figures if figure.strip("()") != NOTHING)


def _end_of(name: str) -> str:
    """Models are told apart by the ends of their names."""
    line = excerpt(name, 1000)
    return line if len(line) <= _NAME_LENGTH else "..." + line[3 - _NAME_LENGTH :]
