"""A score as text."""

from collections.abc import Iterator

from nelcraft.analysis.score.results import Breakdown, ScoreResult
from nelcraft.report.figures import METRIC_NAMES, number, problem_lines, span, table, with_interval
from nelcraft.report.suite import score_as_text
from nelcraft.wording import counted

_VERDICTS = {
    "PASS": "the candidate is less than {} Elo points behind its baseline",
    "FAIL": "the candidate is more than {} Elo points behind its baseline",
    "INCONCLUSIVE": "the votes do not settle whether the candidate is within {} Elo points; more repeats may",
    "INVALID": "no verdict at a margin of {} Elo points, as the run is not reportable",
}


def as_text(result: ScoreResult) -> str:
    if result.benchmarks:
        return score_as_text(result)
    lines = [_standing(result), *(f"  {label:<15} {text}" for label, text in (*_figures(result), *_counts(result)))]
    for breakdown in result.breakdowns:
        lines += _breakdown(breakdown)
    return "\n".join(lines + problem_lines(result.problems))


def _standing(result: ScoreResult) -> str:
    mode = "head to head" if result.head_to_head else f"{result.mode} mode"
    if result.verdict:
        standing = f"{result.verdict}: {_VERDICTS[result.verdict].format(f'{result.margin:g}')}"
    elif result.reportable:
        standing = f"{'complete' if result.rehearsal else 'Reportable'} ({mode})"
    else:
        standing = (
            f"NOT REPORTABLE ({mode}): {'no score' if result.score.value is None else 'the score is provisional'}"
        )
    return f"REHEARSAL, no model's score: {standing}" if result.rehearsal else standing


def _figures(result: ScoreResult) -> Iterator[tuple[str, str]]:
    score = result.score
    provisional = "" if result.reportable or score.value is None else ", provisional"
    yield METRIC_NAMES[score.name], with_interval(score.value, score.ci95) + provisional
    if score.open_range:
        yield "could end at", f"{span(score.open_range)}, were all that is lacking to go worst or best"
    if result.elo and result.elo.value is not None:
        yield "Elo", with_interval(result.elo.value, result.elo.ci95, "elo") + provisional
    if (lead := result.elo_difference) and lead.value is not None:
        yield "Elo difference", f"{with_interval(lead.value, lead.ci95, 'elo', signed=True)}, not a leaderboard's Elo"
    if result.bayes:
        yield f"Bayes@{result.bayes.n}", f"{number(result.bayes.mean)} (standard deviation {number(result.bayes.std)})"


def _counts(result: ScoreResult) -> Iterator[tuple[str, str]]:
    if counts := result.rollouts:
        arrived = f"{counts.scored:,} scored, {counts.failed:,} failed, {counts.masked:,} masked"
        label = "rollouts" if result.final_stage is None else "final stage"
        yield (
            label,
            arrived if counts.planned is None else f"{counts.planned:,} planned: {arrived}, {counts.missing:,} missing",
        )
    if (votes := result.votes) and votes.planned:
        cast = f"{votes.wins:,} won, {votes.losses:,} lost, {votes.ties:,} tied"
        yield "votes", f"{votes.planned:,} planned: {cast}, {votes.lost:,} not counted"
    # Rounded down, so that a run with a gap never reads 100%.
    share = "unknown" if result.coverage is None else f"{int(result.coverage * 1000 + 1e-9) / 10:g}%"
    yield "coverage", share + (f", from {counted(result.tasks, 'task')}" if result.tasks else "")


def _breakdown(breakdown: Breakdown) -> list[str]:
    if not breakdown.groups:
        return [f"by {breakdown.by}: no scored row names one"]
    metric = breakdown.metric
    rows = [(g.name, f"{g.tasks:,}", number(g.value, metric), span(g.ci95, metric)) for g in breakdown.groups]
    return ["", *table([(breakdown.by, "tasks", METRIC_NAMES[metric], "95% interval"), *rows])]
