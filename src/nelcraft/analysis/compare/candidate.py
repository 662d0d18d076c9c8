"""One candidate against the baseline on all their benchmarks, as the result shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nelcraft.analysis.compare.difference import as_delta, repeats_needed, shared_metrics
from nelcraft.analysis.compare.explanation import behaviour_over_all, explained, mean_loss, worst_explanation
from nelcraft.analysis.compare.flips import changed_tasks
from nelcraft.analysis.compare.judging import Judged, judge, limit_in_unit, rare_failures, remarks
from nelcraft.analysis.compare.measurement import Measurement, Options, with_allowed
from nelcraft.analysis.compare.results import (
    MOST_LISTED,
    REASONS,
    BenchmarkComparison,
    Comparison,
    Footprint,
    GrowthCheck,
    SideSummary,
)
from nelcraft.analysis.compare.slices import breakdowns, sectors, slices_of
from nelcraft.analysis.provenance import differences, not_checked
from nelcraft.analysis.score.score import SUITE, is_table, other_metrics
from nelcraft.base.wording import some_of
from nelcraft.checkpoints.model_files import parse_source, weight_bytes
from nelcraft.model.problems import RunProblem, labelled, warning
from nelcraft.model.run import Run
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Rule, Ruling


def compare_runs(
    baseline: Sequence[Run], candidate: Sequence[Run], options: Options, summary: SideSummary | None = None
) -> Comparison:
    """Each side has the runs of one model, as `read_runs` gives them. `summary` replaces that of the candidate."""
    judged = judge(baseline, candidate, options)
    every, decision, rule = judged.measured, judged.decision, judged.rule
    rows = tuple(_row(each, ruling, judged) for each, ruling in zip(every, decision.each, strict=True))
    counted = list(filter(judged.counts, every))
    flips, counts = changed_tasks(counted, options.tail, named=len(every) > 1)
    problems = tuple(_problems(judged, is_table(len(every), [*baseline, *candidate])))
    codes = {code for each in every for code in (*(problem.code for problem in each.problems), *each.flattery)}
    codes |= {problem.code for problem in problems}
    pairs = [(each.runs[0], other) for each in every if each.baseline.runs for other in each.candidate.runs]
    servers = (difference for pair in pairs for kind, difference in differences(*pair) if kind == "server")
    slices, weak_spots = slices_of(counted) if decision.overall.verdict != "INVALID" else ((), ())
    result = Comparison(
        **vars(footprint(candidate)),
        candidate=summary or describe(candidate),
        verdict=decision.overall.verdict,
        no_pass_because=tuple(dict.fromkeys(judged.obstacles())),
        rehearsal=any(run.rehearsal for run in (*baseline, *candidate)),
        metric=SUITE,
        stopped_early=any(row.stopped_early for row in rows),
        key=", ".join(sorted({each.key for each in counted if each.key})) or None,
        tasks=counts,
        allowed=tuple(reason for reason in REASONS if reason in options.allow and reason in codes),
        not_checked=tuple(dict.fromkeys(word for pair in pairs for word in not_checked(*pair))),
        server_differences=tuple(dict.fromkeys(servers)),
        problems=problems,
        sectors=tuple(sectors(counted)),
        breakdowns=breakdowns(counted, options.by),
        slices=slices,
        weak_spots=weak_spots,
        growth_check=_growth_check(decision.overall, rule),
        flips=flips,
        masked_tasks=_unpaired(counted, masked=True),
        missing_tasks=_unpaired(counted, masked=False),
        benchmarks=rows,
        margin_points=None if rule.margin is None else round(rule.margin * 100, 9),
        cap_points=None if rule.cap is None else round(rule.cap * 100, 9),
        mean_verdict=decision.of_mean,
    )
    own_rows = [row for row in rows if row.counted]
    if len(counted) == 1:
        return _as_its_row(result, own_rows[0], counted[0], judged)
    return _with_totals(result, own_rows, counted, decision.mean.estimate())


def describe(runs: Sequence[Run]) -> SideSummary:
    first = runs[0]
    given = Path(first.given or first.path).expanduser().absolute()
    is_one = not first.job and sum(run.given == first.given for run in runs) == 1
    folder = first.folder or first.path.parent if is_one else given if given.is_dir() else given.parent
    return SideSummary(
        runs=tuple(dict.fromkeys(run.given for run in runs)),
        folder=str(folder),
        mode=first.mode if is_one and first.has_samples else "summary",
        model=some_of(run.model for run in runs if run.model) or None,
        agent=first.agent if is_one else None,
        gym=next((run.version for run in runs if run.harness == "gym" and "lm-eval version" not in run.settings), None),
    )


def footprint(runs: Sequence[Run]) -> Footprint:
    """The size is known if the weights that the runs name are on this machine."""
    checkpoint = next(filter(None, (run.checkpoint for run in runs)), "")
    # A relative path may lead to another model here than it did for the run.
    size = weight_bytes(parse_source(checkpoint)) if checkpoint.startswith("/") else None
    if (speed := next(filter(None, (run.speed for run in runs)), None)) is None:
        return Footprint(size_bytes=size)
    return Footprint(
        size_bytes=size,
        tokens_per_second=speed.tokens_per_second,
        seconds_to_first_token=speed.seconds_to_first_token,
        timed_on=speed.hardware,
        no_speed_because=speed.unfair,
    )


def _summaries_only(measured: Sequence[Measurement], as_table: bool) -> Iterator[RunProblem]:
    names: dict[str, list[str]] = {}
    for each in measured:
        if (lacking := [run for run in each.runs if not run.has_samples]) and each.gain.value is not None:
            if each.metric and not each.metric.from_samples:
                why = f"{each.metric.name} is not a mean of per-task scores, so it is compared from the summaries"
            else:
                why = "a run has only a summary, so tasks are not paired"
                if remedy := lacking[0].advice.get_samples:
                    why += f" (to pair them, {remedy})"
            names.setdefault(why, []).append(each.name)
    for why, some in names.items():
        yield warning("summaries-only", f"{why}: {some_of(some, 12)}" if as_table else why)


def _problems(judged: Judged, as_table: bool) -> Iterator[RunProblem]:
    options, rule = judged.options, judged.rule
    found = {
        each.name: [
            *each.problems,
            *with_allowed(remarks(each, ruling, rule, options, held_back=judged.is_held_back), options),
        ]
        for each, ruling in zip(judged.measured, judged.decision.each, strict=True)
        if judged.counts(each)
    }
    problems = [
        *_summaries_only(list(filter(judged.counts, judged.measured)), as_table),
        *(labelled(found) if as_table else (problem for some in found.values() for problem in some)),
    ]
    if rule.cap is not None and rule.margin is not None:
        problems += rare_failures(judged.decision.mean.scaled(100), rule.margin * 100, " points")
    yield from options.pending
    # A warning about part of the samples may not hold for all of them.
    yield from (problem for problem in problems if problem.severity == "error" or not options.pending)


def _unpaired(measured: Sequence[Measurement], *, masked: bool) -> tuple[str, ...]:
    listed = (each.unpaired.take(np.flatnonzero(each.masked == masked)[:MOST_LISTED]) for each in measured)
    return tuple(name for tasks in listed for name in tasks.names())


def _growth_check(ruling: Ruling, rule: Rule) -> GrowthCheck | None:
    if rule.token_growth is None or ruling.on_tokens is None:
        return None
    return GrowthCheck(rule.token_growth, ruling.on_tokens, ruling.on_score)


def _as_its_row(result: Comparison, row: BenchmarkComparison, measured: Measurement, judged: Judged) -> Comparison:
    """With one benchmark, the candidate's keys repeat that benchmark's row."""
    result = replace(
        result,
        metric=row.metric or SUITE,
        scale=row.scale,
        lower_is_better=row.lower_is_better,
        other_metrics=row.other_metrics,
        margin=row.margin,
        baseline_score=row.baseline,
        candidate_score=row.candidate,
        delta=row.delta,
        behaviour=row.behaviour,
        loss_by_cause=row.loss_by_cause,
        explanation=row.explanation,
    )
    metric, paired, base = measured.metric, measured.paired, row.baseline.value
    if metric is None or row.delta.value is None:
        return result
    is_open = result.verdict == "INCONCLUSIVE" and paired and row.delta.ci95 and not result.no_pass_because
    is_relative = metric.kind == "mean" and (paired or not measured.runs[0].job)
    greedy = all(run.greedy for run in measured.runs)
    return replace(
        result,
        method=measured.gain.method,
        relative_change=row.delta.value / abs(base) if base and is_relative else None,
        repeats_needed=repeats_needed(metric, measured.gain, paired, row.margin, greedy)
        if is_open and judged.decision.overall.on_score == "INCONCLUSIVE" and row.margin is not None
        else None,
        metrics=shared_metrics(paired, measured.baseline.runs, measured.candidate.runs),
    )


def _with_totals(
    result: Comparison, rows: Sequence[BenchmarkComparison], measured: Sequence[Measurement], mean: Estimate
) -> Comparison:
    compared = [(row, each) for row, each in zip(rows, measured, strict=True) if each.has_both_sides and each.metric]
    averaged = [both for both in compared if not both[0].left_out] or compared
    parts = [(row.loss_by_cause, each.metric.unit) for row, each in averaged if each.metric]
    has_causes = mean.value is not None and any(loss for loss, _ in parts)
    return replace(
        result,
        delta=mean,
        behaviour=behaviour_over_all(measured, rows),
        loss_by_cause=mean_loss(parts, mean.value or 0) if has_causes else None,
        explanation=None if result.verdict in ("PASS", "INVALID") else worst_explanation(measured, rows),
    )


def _row(measured: Measurement, ruling: Ruling, judged: Judged) -> BenchmarkComparison:
    metric, before, after = measured.metric, measured.baseline, measured.candidate
    figures = [side.runs[0].figures if side.runs and not metric else {} for side in (before, after)]
    group, is_compared = judged.counted_in[measured.name], measured.has_both_sides or ruling.verdict == "INVALID"
    row = BenchmarkComparison(
        name=measured.name,
        verdict=ruling.verdict if is_compared else None,
        metric=metric.name if metric else None,
        scale=metric.scale if metric else None,
        lower_is_better=bool(metric and metric.lower_is_better),
        margin=limit_in_unit(measured, judged.rule),
        baseline=measured.baseline_score,
        candidate=measured.candidate_score,
        delta=as_delta(metric, measured.gain) if metric else Estimate(),
        paired=bool(measured.paired),
        runs=(len(before.runs), len(after.runs)),
        cut_off=(before.cut_off()[0], after.cut_off()[0]),
        metrics={name: (value, figures[1][name]) for name, value in figures[0].items() if name in figures[1]},
        other_metrics=other_metrics(before),
        tasks=len(measured.paired),
        counted=group == measured.name,
        part_of=None if group == measured.name else group,
        left_out=ruling.is_blind,
        stopped_early=measured.stopped_early and not judged.options.pending,
        growth_check=_growth_check(ruling, judged.rule) if is_compared else None,
    )
    return explained(row, measured) if row.counted else row
