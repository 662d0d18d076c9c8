"""A comparison as text, and the sentences that its reports share."""

from collections.abc import Iterator

from nelcraft.analysis.compare.results import CompareResult, Comparison, Flip, SideSummary
from nelcraft.report import suite
from nelcraft.report.figures import METRIC_NAMES, number, problem_lines, span, table, with_interval
from nelcraft.stats.verdict import MOST_REPEATS
from nelcraft.wording import counted, one_line, some_of

_FLIPS_SHOWN = 3
_EVIDENCE_LINES_SHOWN = 2
_METRICS_SHOWN = 6
_SETTINGS = {"other-judge": "judge", "other-gym": "Gym version", "other-sampling": "sampling"}


def headline(comparison: Comparison, margin: float | None) -> str:
    """What the verdict means."""
    if comparison.benchmarks:
        return suite.headline(comparison)
    if comparison.verdict == "INVALID":
        return "These runs cannot be compared."
    if margin is None:
        return "Give --margin, the largest loss to accept, for a verdict."
    limit = f"the margin of {margin:g}{' Elo points' if comparison.metric == 'elo' else ''}"
    if comparison.verdict == "INCONCLUSIVE":
        return f"The data cannot tell whether the loss is within {limit}."
    return f"Any loss is within {limit}." if comparison.verdict == "PASS" else f"The candidate lost more than {limit}."


def advice(comparison: Comparison) -> str | None:
    """What would turn the verdict into PASS or FAIL."""
    if comparison.verdict == "INVALID":
        return "Mend the errors, or override a reason with --allow and its code."
    if comparison.verdict != "INCONCLUSIVE":
        return None
    if comparison.benchmarks:
        return suite.MORE_RUNS
    needed = comparison.repeats_needed
    if needed is None:
        return "Without an interval there is no telling how many repeats would decide."
    if needed.repeats is None:
        return f"No number of repeats up to {MOST_REPEATS} would decide; it takes more tasks or another margin."
    about = "At best, about" if needed.best_case else "About"
    repeats = f"{about} {needed.repeats} repeats of each task on each side would decide, counting those at hand"
    return f"{repeats}, if the difference holds. Add runs with --pool and --pool-baseline."


def name_of(side: SideSummary) -> str:
    runs = some_of(side.runs, 2, 200)
    return f"{one_line(side.model)} ({runs})" if side.model else runs


def task_summary(comparison: Comparison) -> str:
    tasks = comparison.tasks
    errors = f", {counted(tasks.agent_errors, 'agent error')}" if tasks.agent_errors else ""
    directions = f" ({tasks.regressed:,} down, {tasks.improved:,} up{errors})" if tasks.flipped else ""
    paired = f"{tasks.paired:,} paired: {tasks.identical:,} identical, {tasks.flipped:,} flipped{directions}"
    return f"{paired}; {tasks.masked:,} masked, {tasks.missing:,} missing"


def scope(comparison: Comparison) -> str:
    """Why a side's score here can differ from the one that `score` gives."""
    return ", over the paired tasks only" if comparison.tasks.missing or comparison.tasks.masked else ""


def not_checked(comparison: Comparison) -> str:
    """The settings that the runs' files do not tell, or nothing."""
    return ", ".join(_SETTINGS[reason] for reason in comparison.unchecked)


def versions(result: CompareResult) -> str:
    made_with = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    sides = [result.baseline, *(comparison.candidate for comparison in result.candidates)]
    gyms = some_of(side.gym for side in sides if side.gym)
    return f"Made with {made_with}{f', from runs on Gym {gyms}' if gyms else ''}."


def relative(comparison: Comparison) -> str:
    return "" if comparison.relative_change is None else f"{comparison.relative_change:+z.1%}"


def metric_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    rows = [
        (
            m.name,
            number(m.baseline),
            number(m.candidate),
            number(m.delta.value, signed=True),
            span(m.delta.ci95, signed=True),
        )
        for m in comparison.metrics
    ]
    return [("metric", "baseline", "candidate", "difference", "95% interval"), *rows]


def as_text(result: CompareResult) -> str:
    blocks = ["\n".join(_candidate(result, comparison)) for comparison in result.candidates]
    pages = [f"report: {path} (also .md and .json)" for path in result.reports if path.endswith(".html")]
    return "\n".join(["\n\n".join(blocks), *pages])


def _candidate(result: CompareResult, comparison: Comparison) -> Iterator[str]:
    rehearsal = "REHEARSAL, no model's score: " if comparison.rehearsal else ""
    verdict = comparison.verdict or "NO VERDICT"
    yield f"{rehearsal}{verdict}. {headline(comparison, result.margin)} {advice(comparison) or ''}".rstrip()
    yield f"  baseline     {name_of(result.baseline)}"
    yield f"  candidate    {name_of(comparison.candidate)}"
    metric, delta = comparison.metric, comparison.delta
    if comparison.benchmarks:
        yield from ["", *suite.comparison_lines(comparison), *problem_lines(comparison.problems)]
        return
    if delta.value is not None:
        scores = (number(score.value, metric) for score in (comparison.baseline_score, comparison.candidate_score))
        yield f"  {METRIC_NAMES[metric]:<12} {' -> '.join(scores)}{scope(comparison)}"
        notes = relative(comparison), "not to be quoted" * (comparison.verdict == "INVALID")
        yield "  difference   " + ", ".join(
            filter(None, (with_interval(delta.value, delta.ci95, metric, signed=True), *notes))
        )
    if comparison.key:
        yield f"  tasks        {task_summary(comparison)}; joined by {one_line(comparison.key)}"
    if comparison.unchecked:
        yield f"  not checked  {not_checked(comparison)}: the runs' files do not tell"
    # Several candidates, or errors, fill the screen by themselves.
    if len(result.candidates) == 1 and comparison.verdict != "INVALID":
        yield from _details(comparison)
    yield from problem_lines(comparison.problems)


def _details(comparison: Comparison) -> Iterator[str]:
    if comparison.metrics:
        yield from ["", *table(metric_rows(comparison)[: 1 + _METRICS_SHOWN])]
    if regressions := [flip for flip in comparison.flips if flip.direction == "regressed"][:_FLIPS_SHOWN]:
        yield "\n  worst regressions"
        for flip in regressions:
            yield from _flip(flip)


def _flip(flip: Flip) -> Iterator[str]:
    error = f", agent error: {flip.agent_error}" if flip.agent_error else ""
    yield f"  {one_line(flip.task)}: {flip.baseline:.4g} -> {flip.candidate:.4g}{error}"
    for line in (flip.evidence or "").splitlines()[-_EVIDENCE_LINES_SHOWN:]:
        yield f"    | {one_line(line, 110)}"
