"""Tables of several benchmarks, for score and compare."""

from collections.abc import Iterator, Sequence

from nelcraft.analysis.compare.results import BenchmarkComparison, Comparison
from nelcraft.analysis.score.benchmark import RUNS_FOR_A_SPREAD
from nelcraft.analysis.score.results import BenchmarkScore, ScoreResult
from nelcraft.report.figures import problem_lines, table
from nelcraft.wording import counted, one_line, some_of

_METRICS_SHOWN = 8
_NONE = "-"

Scale = tuple[int, int] | None


def _figure(value: float | None, scale: Scale, sign: str = "") -> str:
    """To a hundredth of a point."""
    if value is None:
        return _NONE
    return f"{value:{sign}z.{4 if scale == (0, 1) else 2}f}"


def _span(interval: tuple[float, float] | None, scale: Scale, sign: str = "") -> str:
    return " to ".join(_figure(end, scale, sign) for end in interval) if interval else _NONE


def _share(share: float | None) -> str:
    return _NONE if share is None else f"{share:.1%}"


def _metric(metric: str | None, scale: Scale) -> str:
    return f"{metric} ({scale[0]}..{scale[1]})" if metric and scale else metric or _NONE


def _samples(score: BenchmarkScore) -> str:
    if score.value is None:
        return _NONE
    repeats = f" x{score.repeats}" if (score.repeats or 1) > 1 else ""
    return f"{score.questions or '?'}{repeats}" + f", {score.runs} runs" * (score.runs > 1)


def score_as_text(result: ScoreResult) -> str:
    lacking = [score.name for score in result.benchmarks if not score.reportable]
    standing = f"NOT REPORTABLE: {some_of(lacking, 12)}" if lacking else "Reportable"
    rows = [
        (
            score.name,
            _metric(score.metric, score.scale),
            _figure(score.value, score.scale) + " (provisional)" * (score.value is not None and not score.reportable),
            _span(score.ci95, score.scale),
            score.error_from or _NONE,
            _samples(score),
            _share(score.cut_off),
        )
        for score in result.benchmarks
    ]
    lines = [
        "REHEARSAL, no model's score: " * result.rehearsal + standing,
        *table([("benchmark", "metric", "score", "95% interval", "error from", "questions", "cut off"), *rows]),
    ]
    for score in result.benchmarks:
        lines += _metrics(score.name, [(name, f"{value:.6g}") for name, value in score.metrics.items()])
    return "\n".join(lines + problem_lines(result.problems))


def _metrics(name: str, rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    shown = f", {_METRICS_SHOWN} of {len(rows)}; --format json lists all" if len(rows) > _METRICS_SHOWN else ""
    return [f"metrics of {one_line(name)}{shown}", *table(rows[:_METRICS_SHOWN])]


def headline(comparison: Comparison) -> str:
    """What the verdict on the whole means."""
    names = some_of((row.name for row in comparison.benchmarks if row.verdict == comparison.verdict), 12)
    if comparison.verdict == "INVALID":
        return f"These runs cannot be compared on {names}."
    if comparison.margin_points is None:
        return "Give --margin, the largest loss to accept, for a verdict."
    limit = f"the margin of {comparison.margin_points:g} in 100 points"
    if comparison.verdict == "PASS":
        passed = sum(row.verdict == "PASS" for row in comparison.benchmarks)
        return f"Any loss is within {limit} on {counted(passed, 'benchmark')} of {len(comparison.benchmarks)}."
    if comparison.verdict == "FAIL":
        return f"The candidate lost more than {limit} on {names}."
    return f"The data cannot tell whether the loss is within {limit} on {names or 'any benchmark'}."


MORE_RUNS = f"With {RUNS_FOR_A_SPREAD} or more runs of each side, --pool and --pool-baseline may decide."


def rows(comparison: Comparison) -> list[tuple[str, ...]]:
    head = ("benchmark", "verdict", "baseline", "candidate", "difference", "95% interval", "margin", "cut off", "from")
    return [head, *map(_row, comparison.benchmarks)]


def _row(row: BenchmarkComparison) -> tuple[str, ...]:
    runs = f", {row.runs[0]}:{row.runs[1]} runs" if max(row.runs) > 1 else ""
    return (
        row.name,
        row.verdict or _NONE,
        _figure(row.baseline.value, row.scale),
        _figure(row.candidate.value, row.scale),
        _figure(row.delta.value, row.scale, "+"),
        _span(row.delta.ci95, row.scale, "+"),
        _NONE if row.margin is None else f"{row.margin:.6g}",
        " to ".join(map(_share, row.cut_off)) if row.cut_off != (None, None) else _NONE,
        _NONE if row.delta.value is None else ("paired tasks" if row.paired else "summaries") + runs,
    )


def metric_rows(row: BenchmarkComparison) -> list[tuple[str, ...]]:
    both = [(name, f"{before:.6g}", f"{after:.6g}") for name, (before, after) in row.metrics.items()]
    return [("metric", "baseline", "candidate"), *both]


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    yield from table(rows(comparison))
    for row in comparison.benchmarks:
        yield from _metrics(row.name, metric_rows(row)[1:])
