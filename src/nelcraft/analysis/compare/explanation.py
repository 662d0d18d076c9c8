"""Adding to a comparison what explains it: behaviour, the loss by cause, examples and groups of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nelcraft.analysis.behaviour.causes import explain, loss_by_cause, mean_loss
from nelcraft.analysis.behaviour.measures import compare_behaviour
from nelcraft.analysis.behaviour.results import FAULTS, BehaviourComparison, GrowthCheck, LossByCause
from nelcraft.analysis.behaviour.tasks import Tasks
from nelcraft.analysis.behaviour.tokens import apparent_limit, combined_verdict, judge_growth
from nelcraft.analysis.compare.benchmark import Measurement, Options
from nelcraft.analysis.compare.difference import by_group
from nelcraft.analysis.compare.examples import with_examples
from nelcraft.analysis.compare.results import BenchmarkComparison, Comparison
from nelcraft.analysis.compare.verdict import Ruling, as_share
from nelcraft.analysis.grouping import group_names, require_fields
from nelcraft.analysis.score.estimates import weighting_of
from nelcraft.analysis.score.results import Breakdown
from nelcraft.model.problems import RunProblem, labelled, warning
from nelcraft.stats.verdict import Verdict


class _Findings(NamedTuple):
    """Of one benchmark. The names are those of the result's fields."""

    behaviour: BehaviourComparison
    loss_by_cause: LossByCause | None
    explanation: str | None
    growth_check: GrowthCheck | None


def explained(result: Comparison, counted: Sequence[Measurement], ruling: Ruling, options: Options) -> Comparison:
    """`counted` are the benchmarks that make the overall verdict. A limit on token growth may change the verdicts."""
    found = {each.name: _findings(each, ruling.verdicts[each.name], options) for each in counted}
    doubts = {each.name: list(_handicap(each, found[each.name])) for each in counted}
    result = replace(
        result,
        problems=(*result.problems, *(labelled(doubts) if len(counted) != 1 else doubts[counted[0].name])),
        flips=with_examples(result.flips, counted),
        breakdowns=_breakdowns(counted, options.by),
        benchmarks=tuple(_row(row, found[row.name]) if row.name in found else row for row in result.benchmarks),
    )
    if len(counted) == 1:
        only = found[counted[0].name]
        result = replace(
            result, behaviour=only.behaviour, loss_by_cause=only.loss_by_cause, explanation=only.explanation
        )
    else:
        result = replace(result, behaviour=_over_all(counted, found), explanation=_worst(counted, found, ruling))
    if ruling.mean and result.delta.value is not None:
        parts = [(found[each.name].loss_by_cause, each.metric.unit) for each in counted if each.metric]
        result = replace(result, loss_by_cause=mean_loss(parts, result.delta.value))
    checks = [each.growth_check for each in found.values() if each.growth_check]
    return _with_growth_checks(result, checks) if checks else result


def _sides(measured: Sequence[Measurement]) -> tuple[Tasks, Tasks]:
    pairs = [pair for each in measured for pair in each.paired]
    return [pair.baseline.scored for pair in pairs], [pair.candidate.scored for pair in pairs]


def _over_all(counted: Sequence[Measurement], found: dict[str, _Findings]) -> BehaviourComparison:
    """Changed answers are pooled only where every benchmark counts them in the same way."""
    pooled = compare_behaviour(*_sides(counted))
    own = [found[each.name].behaviour.answers_changed for each in counted if each.paired]
    ways = {changed and (changed.basis, changed.between_baseline_repeats is None) for changed in own}
    return pooled if len(ways) == 1 else replace(pooled, answers_changed=None)


def _findings(measured: Measurement, verdict: Verdict | None, options: Options) -> _Findings:
    before, after = _sides([measured])
    behaviour, metric = compare_behaviour(before, after), measured.metric
    loss = explanation = check = None
    # Only a mean of scores with a known best splits exactly.
    if (
        before
        and measured.gain.method
        and metric
        and metric.kind == "mean"
        and metric.scale
        and not metric.lower_is_better
    ):
        loss = loss_by_cause(before, after, weighting_of(before), metric.unit)
        if verdict not in ("PASS", "INVALID") and any(getattr(behaviour, fault) for fault in FAULTS):
            interval = measured.gain.estimate().ci95
            explanation = explain(
                loss,
                metric.unit,
                measured.candidate.runs[0].token_limit or apparent_limit(after),
                is_certain=bool(interval and interval[1] < 0),
                knows_cut_offs=behaviour.cut_off is not None,
                is_graded=any(0 < sample.score < 1 for task in after for sample in task),
            )
    if options.max_token_growth is not None and measured.has_both_sides and verdict != "INVALID":
        limit_of_growth = options.max_token_growth
        check = GrowthCheck(limit_of_growth, judge_growth(behaviour.token_growth, limit_of_growth), verdict)
    return _Findings(behaviour, loss, explanation, check)


def _handicap(measured: Measurement, found: _Findings) -> Iterator[RunProblem]:
    """A token limit that mostly hits the baseline flatters the candidate."""
    change, loss = found.behaviour.cut_off, found.loss_by_cause
    if change and change.delta.ci95 and change.delta.ci95[1] < 0 and loss and loss.cut_off > 0 and measured.metric:
        yield warning(
            "baseline-cut-off",
            f"the baseline was cut off more often than the candidate ({change.baseline:.1%} against "
            f"{change.candidate:.1%}). That gives the candidate {100 * loss.cut_off / measured.metric.unit:.1f} "
            "points, which may hide a loss; run both with a higher token limit",
        )


def _row(row: BenchmarkComparison, found: _Findings) -> BenchmarkComparison:
    verdict = combined_verdict(row.verdict, [found.growth_check.verdict]) if found.growth_check else row.verdict
    return replace(row, verdict=verdict, **found._asdict())


def _worst(counted: Sequence[Measurement], found: dict[str, _Findings], ruling: Ruling) -> str | None:
    """The explanation of the largest loss, among the failed benchmarks if there are any."""
    known = [each for each in counted if found[each.name].explanation]
    if not known or ruling.verdict in ("PASS", "INVALID"):
        return None
    worst = min(known, key=lambda each: (ruling.verdicts[each.name] != "FAIL", as_share(each).value, each.name))
    return f"{worst.name}: {found[worst.name].explanation}"


def _with_growth_checks(result: Comparison, checks: Sequence[GrowthCheck]) -> Comparison:
    on_tokens = combined_verdict("PASS", [check.verdict for check in checks])
    assert on_tokens
    verdict = combined_verdict(result.verdict, [on_tokens])
    return replace(
        result,
        verdict=verdict,
        growth_check=GrowthCheck(checks[0].limit, on_tokens, result.verdict),
        repeats_needed=result.repeats_needed if verdict == "INCONCLUSIVE" else None,
    )


def _breakdowns(counted: Sequence[Measurement], fields: Sequence[str]) -> tuple[Breakdown, ...]:
    measured = [each for each in counted if each.paired and each.gain.method]
    found = tuple(one for each in measured for one in _breakdowns_of(each, fields, named=len(counted) > 1))
    # The errors of runs that cannot be compared matter more.
    if any(each.gain.value is not None for each in counted):
        require_fields(fields, {one.by for one in found}, [run for each in measured for run in each.baseline.runs])
    return found


def _breakdowns_of(measured: Measurement, fields: Sequence[str], *, named: bool) -> Iterator[Breakdown]:
    assert measured.metric
    for by in dict.fromkeys(fields):
        names = group_names(measured.baseline.runs, [pair.baseline.scored for pair in measured.paired], by)
        if groups := by_group(measured.metric, measured.paired, names):
            yield Breakdown(by, measured.metric.name, groups, measured.name if named else None)
