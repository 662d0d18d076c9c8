"""One candidate against the baseline on all their benchmarks, as the result shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nelcraft.analysis.benchmarks import by_benchmark, counted_in
from nelcraft.analysis.compare.benchmark import Measurement, Options, measure, with_allowed
from nelcraft.analysis.compare.comparability import mixed_models
from nelcraft.analysis.compare.difference import as_delta, by_sector, repeats_needed
from nelcraft.analysis.compare.explanation import explained
from nelcraft.analysis.compare.flips import count_tasks, find_flips
from nelcraft.analysis.compare.metrics import shared_metrics
from nelcraft.analysis.compare.results import REASONS, BenchmarkComparison, Comparison, Flip, SideSummary
from nelcraft.analysis.compare.verdict import Ruling, rule
from nelcraft.analysis.score.score import SUITE, is_table, other_metrics
from nelcraft.analysis.score.soundness import BROKEN
from nelcraft.analysis.setup import differences, not_checked
from nelcraft.model.problems import RunProblem, labelled, warning
from nelcraft.model.run import Run
from nelcraft.stats.estimate import Estimate
from nelcraft.wording import some_of


def compare_runs(baseline: Sequence[Run], candidate: Sequence[Run], options: Options) -> Comparison:
    """Each side has the runs of one model, as `read_runs` gives them."""
    grouped = by_benchmark(baseline, candidate)
    every = [measure(name, before, after, options) for name, (before, after) in grouped.items()]
    groups = counted_in({name: (before or after)[0].members for name, (before, after) in grouped.items()})
    every = [
        _with_members_errors(each, [other for other in every if groups[other.name] == each.name]) for each in every
    ]
    mixed = [*mixed_models("baseline", baseline), *mixed_models("candidate", candidate)]
    if mixed and not any(problem.code == "mixed-runs" for each in every for problem in each.problems):
        every = [replace(each, problems=[*each.problems, *with_allowed(mixed, options)]) for each in every]
    counted = [each for each in every if groups[each.name] == each.name]
    as_table = is_table(len(every), [*baseline, *candidate]) or options.cap is not None
    ruling = rule(every, counted, options, as_table)
    found = {each.name: [*each.problems, *ruling.doubts[each.name]] for each in counted}
    problems = (*_summaries_only(counted, as_table), *(labelled(found) if as_table else found[every[0].name]))
    codes = {problem.code for each in every for problem in each.problems}
    result = Comparison(
        candidate=describe(candidate),
        verdict=ruling.verdict,
        rehearsal=any(run.rehearsal for run in (*baseline, *candidate)),
        metric=SUITE,
        stopped_early=any(each.stopped_early for each in every),
        tasks=count_tasks(0, (), 0, 0),
        allowed=tuple(reason for reason in REASONS if reason in options.allow and reason in codes),
        problems=(*problems, *ruling.mean_doubts),
        margin_points=ruling.margin_points,
        cap_points=ruling.cap_points,
        mean_verdict=ruling.mean_verdict,
    )
    result = _with_setup(_with_tasks(result, counted, options, name_them=len(every) > 1), every)
    if len(counted) == 1:
        result = _with_difference(result, counted[0], ruling)
    if as_table:
        result = replace(
            result, metric=SUITE, benchmarks=tuple(_row(each, ruling, groups[each.name]) for each in every)
        )
    if ruling.mean is not None:
        result = replace(result, delta=ruling.mean.estimate())
    return explained(result, counted, ruling, options)


def _with_members_errors(group: Measurement, members: Sequence[Measurement]) -> Measurement:
    """A group has its members' tasks, but only they may know that they are incomplete or set up differently."""
    known = {problem.code for problem in group.problems}
    errors = {
        member.name: [
            problem for problem in member.problems if problem.severity == "error" and problem.code not in known
        ]
        for member in members
    }
    # One subject of 57 on which a small model scores 0 does not make the whole group broken.
    found = [problem for problem in labelled(errors) if problem.code != BROKEN]
    return replace(group, problems=[*group.problems, *found])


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
        gym=next((run.version for run in runs if run.harness == "gym"), None),
    )


def _summaries_only(measured: Sequence[Measurement], as_table: bool) -> Iterator[RunProblem]:
    names: dict[str, list[str]] = {}
    for each in measured:
        if (lacking := [run for run in each.runs if not run.has_samples]) and each.gain.value is not None:
            if each.metric and not each.metric.from_samples:
                why = f"{each.metric.name} is not a mean of per-task scores, so it is compared from the summaries"
            else:
                remedy = lacking[0].advice.get_samples
                why = "a run has only a summary, so tasks are not paired" + (
                    f" (to pair them, {remedy})" if remedy else ""
                )
            names.setdefault(why, []).append(each.name)
    for why, some in names.items():
        yield warning("summaries-only", f"{why}: {some_of(some, 12)}" if as_table else why)


def _with_tasks(result: Comparison, measured: Sequence[Measurement], options: Options, name_them: bool) -> Comparison:
    flips: list[Flip] = []
    for each in measured:
        if each.metric and each.paired and each.gain.value is not None:
            found = find_flips(each.paired, each.baseline.runs, each.candidate.runs, each.metric, options.tail)
            flips += [replace(flip, benchmark=each.name) for flip in found] if name_them else found
    unpaired = [pair for each in measured for pair in each.unpaired]
    masked = tuple(pair.name for pair in unpaired if pair.is_masked)
    missing = tuple(pair.name for pair in unpaired if not pair.is_masked)
    if len(measured) > 1:
        units = {each.name: each.metric.unit for each in measured if each.metric}
        flips.sort(key=lambda flip: _severity(flip, units[flip.benchmark or ""]))
    return replace(
        result,
        key=", ".join(sorted({each.key for each in measured if each.key})) or None,
        tasks=count_tasks(sum(len(each.paired) for each in measured), flips, len(masked), len(missing)),
        flips=tuple(flips),
        sectors=tuple(
            group
            for each in measured
            if each.metric and each.gain.method
            for group in by_sector(each.metric, each.paired)
        ),
        masked_tasks=masked,
        missing_tasks=missing,
    )


def _severity(flip: Flip, unit: int) -> tuple[float, str | None]:
    size = round(abs(flip.delta) / unit, 12)
    return -size if flip.direction == "regressed" else size, flip.benchmark


def _with_setup(result: Comparison, measured: Sequence[Measurement]) -> Comparison:
    pairs = [(each.runs[0], other) for each in measured if each.baseline.runs for other in each.candidate.runs]
    unknown = [not_checked(*pair) for pair in pairs]
    servers = (difference for pair in pairs for kind, difference in differences(*pair) if kind == "server")
    return replace(
        result,
        unchecked=tuple(dict.fromkeys(reason for reasons, _ in unknown for reason in reasons)),
        not_checked=tuple(dict.fromkeys(word for _, words in unknown for word in words)),
        server_differences=tuple(dict.fromkeys(servers)),
    )


def _with_difference(result: Comparison, measured: Measurement, ruling: Ruling) -> Comparison:
    """For one benchmark."""
    metric, gain, limit = measured.metric, measured.gain, ruling.limits[measured.name]
    if metric is None:
        return result
    delta, base = as_delta(metric, gain), measured.baseline_score.value
    is_relative = base and metric.kind == "mean" and (measured.paired or not measured.runs[0].job)
    is_open = result.verdict == "INCONCLUSIVE" and measured.paired and delta.ci95 and ruling.mean is None
    greedy = all(run.greedy for run in measured.runs)
    return replace(
        result,
        metric=metric.name,
        scale=metric.scale,
        lower_is_better=metric.lower_is_better,
        other_metrics=other_metrics(measured.baseline),
        margin=limit,
        baseline_score=measured.baseline_score,
        candidate_score=measured.candidate_score,
        delta=delta,
        method=gain.method,
        relative_change=delta.value / abs(base) if base and is_relative and delta.value is not None else None,
        repeats_needed=repeats_needed(metric, gain, measured.paired, limit, greedy)
        if is_open and limit is not None
        else None,
        metrics=shared_metrics(measured.paired, measured.baseline.runs, measured.candidate.runs)
        if delta.value is not None
        else (),
    )


def _row(measured: Measurement, ruling: Ruling, group: str | None) -> BenchmarkComparison:
    metric, before, after = measured.metric, measured.baseline, measured.candidate
    figures = [side.runs[0].figures if side.runs and not metric else {} for side in (before, after)]
    return BenchmarkComparison(
        name=measured.name,
        verdict=ruling.verdicts[measured.name],
        metric=metric.name if metric else None,
        scale=metric.scale if metric else None,
        lower_is_better=bool(metric and metric.lower_is_better),
        margin=ruling.limits[measured.name],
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
        stopped_early=measured.stopped_early,
    )
