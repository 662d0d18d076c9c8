"""A score as text: one benchmark in detail, or a table of several."""

from collections.abc import Iterator, Sequence

from nelcraft.analysis.behaviour import MEASURES, Behaviour
from nelcraft.analysis.score.estimates import Breakdown
from nelcraft.analysis.score.score import BenchmarkScore, ScoreResult
from nelcraft.base.wording import counted, one_line, some_of
from nelcraft.report import behaviour
from nelcraft.report.figures import (
    MOST_WITH_PARTS,
    NOTHING,
    REHEARSAL,
    Table,
    first_rows,
    metric_name,
    number,
    problem_lines,
    span,
    table,
    with_interval,
    written,
    written_span,
)

_METRICS_SHOWN = 8
_GROUPS_SHOWN = 60
_VERDICTS = {
    "PASS": "the candidate is less than {} Elo points behind its baseline",
    "FAIL": "the candidate is more than {} Elo points behind its baseline",
    "INCONCLUSIVE": "the votes do not show whether the candidate is within {} Elo points",
    "INVALID": "there is no verdict at a margin of {} Elo points, because the run is not reportable",
}


def as_text(result: ScoreResult) -> str:
    lines = [REHEARSAL * result.rehearsal + _standing(result)]
    if result.benchmarks:
        shown = [score for score in result.benchmarks if not score.part_of or len(result.benchmarks) <= MOST_WITH_PARTS]
        lines += table(_benchmark_table(shown))
        if hidden := len(result.benchmarks) - len(shown):
            lines.append(f"  --format json also lists the {hidden:,} benchmarks that these are made of")
    else:
        details = [*_figures(result), *_counts(result), *behaviour.of_one_run(result.behaviour or Behaviour())]
        lines += [f"  {one_line(label):<17} {text}" for label, text in details]
    lines += _in_points(result)
    offered = [*result.other_metrics, *(name for score in result.benchmarks for name in score.other_metrics)]
    if others := some_of(offered, 6):
        lines.append(f"  --metric can choose another figure: {others}")
    for score in result.benchmarks:
        if figures := [(name, f"{value:.6g}") for name, value in score.metrics.items()]:
            lines += ["", *first_rows([(f"metrics of {score.name}", ""), *figures], _METRICS_SHOWN)]
    for breakdown in result.breakdowns:
        lines += _breakdown(breakdown)
    return "\n".join(lines + problem_lines(result.problems))


def _standing(result: ScoreResult) -> str:
    if result.verdict:
        return f"{result.verdict}: {_VERDICTS[result.verdict].format(f'{result.margin:g}')}"
    mode = "" if result.benchmarks else " (head to head)" if result.head_to_head else f" ({result.mode} mode)"
    if result.reportable:
        return f"{'complete' if result.rehearsal else 'Reportable'}{mode}"
    lacking = some_of((score.name for score in result.benchmarks if not score.reportable), 12)
    return (
        f"NOT REPORTABLE{mode}: {lacking or ('no score' if result.score.value is None else 'the score is provisional')}"
    )


def _in_points(result: ScoreResult) -> list[str]:
    """Otherwise a difference of 0.5 in `compare` could be taken for half of the scale shown here."""
    scores = [(each.metric, each.value) for each in result.benchmarks if each.scale == (0, 1)]
    if not result.benchmarks:
        scores = [(result.score.name, result.score.value)]
    for metric, value in scores:
        if metric not in ("normalized_elo", "win_rate") and value is not None and 0 <= value <= 1:
            return [
                f"  `compare` shows scores from 0 to 1 as points out of 100: {value:.4f} is {value * 100:.2f} points."
            ]
    return []


def _figures(result: ScoreResult) -> Iterator[tuple[str, str]]:
    score = result.score
    provisional = "" if result.reportable or score.value is None else ", provisional"
    yield metric_name(score.name), with_interval(score.value, score.ci95) + provisional
    if score.open_range:
        yield "could end at", f"{span(score.open_range)}, depending on the rollouts that have no score"
    if result.elo and result.elo.value is not None:
        yield "Elo", with_interval(result.elo.value, result.elo.ci95, "elo") + provisional
    if (lead := result.elo_difference) and lead.value is not None:
        figure = with_interval(lead.value, lead.ci95, "elo", signed=True)
        yield "Elo difference", f"{figure}, not comparable with a leaderboard"
    if result.bayes:
        yield f"Bayes@{result.bayes.n}", f"{number(result.bayes.mean)} (standard deviation {number(result.bayes.std)})"


def _counts(result: ScoreResult) -> Iterator[tuple[str, str]]:
    if counts := result.rollouts:
        arrived = f"{counts.scored:,} scored, {counts.failed:,} failed, {counts.masked:,} masked"
        if counts.planned is not None:
            arrived = f"{counts.planned:,} planned: {arrived}, {counts.missing:,} missing"
        yield "rollouts" if result.final_stage is None else "final stage", arrived
    if (votes := result.votes) and votes.planned:
        cast = f"{votes.wins:,} won, {votes.losses:,} lost, {votes.ties:,} tied"
        yield "votes", f"{votes.planned:,} planned: {cast}, {votes.lost:,} not counted"
    # Rounded down, so that a run with a gap never reads 100%.
    share = "unknown" if result.coverage is None else f"{int(result.coverage * 1000 + 1e-9) / 10:g}%"
    yield "coverage", share + (f", from {counted(result.tasks, 'task')}" if result.tasks else "")


def _benchmark_table(scores: Sequence[BenchmarkScore]) -> Table:
    """A measure of behaviour gets a column only if some benchmark shows it."""
    measures = [name for name in MEASURES if any(_measured(score, name) for score in scores)]
    head = ("benchmark", "metric", "score", "95% interval", "error from", "tasks", *map(behaviour.NAMES.get, measures))
    return [tuple(map(str, head)), *(_benchmark_row(score, measures) for score in scores)]


def _benchmark_row(score: BenchmarkScore, measures: Sequence[str]) -> tuple[str, ...]:
    form = "z.2f" if score.scale and score.scale[1] > 1 else "z.4f"
    repeats = f" x{score.repeats}" if (score.repeats or 1) > 1 else ""
    size = f"{score.questions or '?'}{repeats}" + f", {score.runs} runs" * (score.runs > 1)
    measured = ((name, _measured(score, name)) for name in measures)
    return (
        score.name,
        (score.metric or NOTHING)
        + (f" ({score.scale[0]}..{score.scale[1]})" if score.metric and score.scale else "")
        + ", lower is better" * score.lower_is_better,
        written(score.value, form) + " (provisional)" * (score.value is not None and not score.reportable),
        written_span(score.ci95, form),
        score.error_from or NOTHING,
        NOTHING if score.value is None else size,
        *(written(value, behaviour.form_of(name, value or 0)) for name, value in measured),
    )


def _measured(score: BenchmarkScore, name: str) -> float | None:
    found = getattr(score.behaviour, name, None)
    # A summary may count cut-offs though it has no samples.
    return found.value if found else score.cut_off if name == "cut_off" else None


def _breakdown(breakdown: Breakdown) -> list[str]:
    by = f"{breakdown.benchmark} by {breakdown.by}" if breakdown.benchmark else f"by {breakdown.by}"
    if not breakdown.groups:
        return [f"{one_line(by, 120)}: no scored task has this field"]
    metric = breakdown.metric
    rows = [(g.name, f"{g.tasks:,}", number(g.value, metric), span(g.ci95, metric)) for g in breakdown.groups]
    return ["", *first_rows([(by, "tasks", metric_name(metric), "95% interval"), *rows], _GROUPS_SHOWN)]
