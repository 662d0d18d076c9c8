"""The lists and tables that explain one candidate's result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from nelcraft.analysis.behaviour import FAULTS
from nelcraft.analysis.compare.flips import featured
from nelcraft.analysis.compare.results import Comparison, Flip
from nelcraft.analysis.score.estimates import Group
from nelcraft.report import behaviour, drift
from nelcraft.report.comparison.table import Candidate, Overview, Row
from nelcraft.report.figures import NOTHING, Table, number, span, written, written_span
from nelcraft.stats.estimate import Estimate

# The table of behaviour covers these.
_TOKEN_METRICS = ("input_tokens", "output_tokens", "mean/total_tokens")
# Fewer points than this count as no change.
_ROUNDING = 0.05
_FLIP_TITLES = ("Worst regressions", "Changed by an agent error", "Largest improvements")
_AGREEMENT_TITLES = ("Changed replies", "Changed by an agent error", "Changed only in the baseline")


def drift_table(overview: Overview) -> Table:
    """Empty unless a study has measured drift."""
    measured = ((each.name, each.comparison.drift) for each in overview.candidates)
    rows = [drift.drift_row(name, found, found.size) for name, found in measured if found]
    return rows and [["drift", *drift.HEADINGS], *rows]


def flip_lists(comparison: Comparison) -> Iterator[tuple[str, Sequence[Flip], int]]:
    """Each list's title, the tasks that it shows, and how many there are in all."""
    totals = comparison.tasks.regressed, comparison.tasks.agent_errors, comparison.tasks.improved
    titles = _AGREEMENT_TITLES if comparison.is_agreement else _FLIP_TITLES
    return (found for found in zip(titles, featured(comparison.flips), totals, strict=True) if found[1])


def breakdowns(candidate: Candidate, *, only_requested: bool = False) -> Iterator[tuple[str, list[Group]]]:
    """Each breakdown's title and its groups, in the unit of the table and with the worst first."""
    comparison = candidate.comparison

    def shown(benchmark: str | None, groups: Sequence[Group]) -> list[Group]:
        row = candidate.row(benchmark) or candidate.rows[0]
        return [_scaled(group, row.factor) for group in groups]

    shown_anyway = {"sector", *(each.by for each in comparison.breakdowns)}
    slices = (each for each in comparison.slices if each.by not in shown_anyway and not only_requested)
    for each in (*comparison.breakdowns, *slices):
        title = f"{each.benchmark} by {each.by}" if each.benchmark else f"By {each.by}"
        yield title, shown(each.benchmark, each.groups)
    if only_requested:
        return
    if comparison.sectors and all(each.by != "sector" for each in comparison.breakdowns):
        benchmark = next((flip.benchmark for flip in comparison.flips if flip.sector), None)
        yield "By sector", shown(benchmark, comparison.sectors)
    in_table = {row.benchmark for row in candidate.rows}
    parts = [Row(each) for each in comparison.benchmarks if each.name not in in_table]
    if groups := [Group(row.benchmark, row.source.tasks, row.delta.value, row.delta.ci95) for row in parts]:
        yield "By part", sorted(groups, key=lambda group: group.value or 0)


def points_by_cause(candidate: Candidate) -> dict[str, float]:
    """The points gained or lost to each recorded cause, averaged over the benchmarks. Empty if none is recorded."""
    rows = [row for row in candidate.rows if row.source.loss_by_cause]
    recorded = [cause for cause in FAULTS if any(behaviour.is_shown(cause, row.source.behaviour) for row in rows)]
    recorded += ["failed"] if any(row.source.loss_by_cause and row.source.loss_by_cause.failed for row in rows) else []
    points: dict[str, float] = {
        cause: fmean(getattr(row.source.loss_by_cause, cause) * row.factor for row in rows)
        for cause in (*recorded, "other")
        if recorded
    }
    return points if any(points.values()) else {}


def as_loss(gain: float) -> str:
    """In words, because a sign beside "wrong answer" can be read either way."""
    return "the same" if abs(gain) < _ROUNDING else f"{abs(gain):.1f} {'more' if gain < 0 else 'fewer'} lost"


def on_causes(candidate: Candidate) -> str:
    """How to read the split by cause."""
    gains = points_by_cause(candidate).values()
    mean = ", on average over the benchmarks" * (len(candidate.rows) > 1)
    note = f"Points out of 100, against the baseline{mean}. In all: {as_loss(sum(gains))}."
    if min(gains) <= -_ROUNDING and max(gains) >= _ROUNDING:
        note += (
            " Fewer points lost to one cause need not mean more right answers: a wrong answer that is now cut off, "
            "for example, only moves to another row."
        )
    return note


def cause_table(candidate: Candidate) -> Table:
    """Empty if no cause is recorded."""
    rows = [(behaviour.NAMES[cause], as_loss(gain)) for cause, gain in points_by_cause(candidate).items()]
    return rows and [("cause", "points"), *rows]


def benchmark_table(candidate: Candidate) -> Table:
    """Each benchmark's loss by cause and token growth. Empty if there is only one, or no cause is recorded."""
    rows = [row for row in candidate.rows if row.source.behaviour and row.source.paired and row.verdict != "INVALID"]
    causes = points_by_cause(candidate)
    if len(rows) < 2 or not (causes or any(row.source.behaviour and row.source.behaviour.token_growth for row in rows)):
        return []
    names = (behaviour.NAMES[cause] for cause in causes)
    head = ("benchmark", *names, "output tokens", "95% interval", "answers changed")
    return [head, *(_benchmark_row(row, causes) for row in rows)]


def _benchmark_row(row: Row, causes: Iterable[str]) -> tuple[str, ...]:
    loss, measures = row.source.loss_by_cause, row.source.behaviour
    assert measures
    growth, changed = measures.token_growth or Estimate(), measures.answers_changed
    own = changed.between_baseline_repeats if changed else None
    beside = f" (baseline {written(own.value, '.1%')})" if own else ""
    return (
        row.benchmark,
        *(as_loss(getattr(loss, cause) * row.factor) if loss else NOTHING for cause in causes),
        written(growth.value, "+z.1%"),
        written_span(growth.ci95, "+z.1%"),
        written(changed.share.value if changed else None, ".1%") + beside,
    )


def _scaled(group: Group, factor: float) -> Group:
    interval = group.ci95 and (group.ci95[0] * factor, group.ci95[1] * factor)
    return replace(group, value=group.value and group.value * factor, ci95=interval)


def group_table(title: str, groups: Sequence[Group]) -> Table:
    rows = [
        (one.name, f"{one.tasks:,}", written(one.value, "+z.1f"), written_span(one.ci95, "+z.1f")) for one in groups
    ]
    return [(title, "tasks", "difference", "95% interval"), *rows]


def metric_table(comparison: Comparison, *, only_changed: bool = False) -> Table:
    """Empty if the runs share no other figure."""
    has_tokens = comparison.behaviour and comparison.behaviour.output_tokens
    rows = [
        (
            metric.name,
            number(metric.baseline),
            number(metric.candidate),
            number(metric.delta.value, signed=True),
            span(metric.delta.ci95, signed=True),
        )
        for metric in comparison.metrics
        if not (has_tokens and metric.name in _TOKEN_METRICS) and (metric.delta.value or not only_changed)
    ]
    rows += [
        (f"{row.name}: {name}", f"{before:.6g}", f"{after:.6g}", f"{after - before:+z.6g}", span(None))
        for row in comparison.benchmarks
        for name, (before, after) in row.metrics.items()
    ]
    return [("other metrics (own units)", "baseline", "candidate", "difference", "95% interval"), *rows] if rows else []


def tables(candidate: Candidate) -> Iterator[tuple[str, Table]]:
    """With their titles. They stand in for the page's plots."""
    comparison = candidate.comparison
    if comparison.behaviour and (measures := behaviour.comparison_table(comparison.behaviour)):
        yield "Behaviour", measures
    if by_benchmark := benchmark_table(candidate):
        yield "Points lost to each cause, by benchmark", by_benchmark
    for title, groups in breakdowns(candidate):
        yield title, group_table("group", groups)
    if metrics := metric_table(comparison):
        yield "Other metrics", metrics
