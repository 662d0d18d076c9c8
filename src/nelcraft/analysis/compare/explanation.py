"""What explains a comparison: behaviour, the loss by cause, and the difference by groups of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nelcraft.analysis.behaviour.causes import explain, loss_by_cause
from nelcraft.analysis.behaviour.measures import apparent_limit, compare_behaviour
from nelcraft.analysis.behaviour.results import FAULTS, BehaviourComparison
from nelcraft.analysis.compare.benchmark import Measurement
from nelcraft.analysis.compare.difference import by_group
from nelcraft.analysis.compare.results import BenchmarkComparison
from nelcraft.analysis.grouping import group_names, require_fields, usual_field
from nelcraft.analysis.join import Pairs
from nelcraft.analysis.score.results import Breakdown, Group
from nelcraft.model.columns import Tasks
from nelcraft.model.run import AGREEMENT

# In characters.
_LONG_REPLY = 100


def explained(row: BenchmarkComparison, measured: Measurement) -> BenchmarkComparison:
    paired, metric = measured.paired, measured.metric
    behaviour = compare_behaviour(paired)
    row = replace(row, behaviour=behaviour)
    if metric and metric.name == AGREEMENT:
        return replace(row, explanation=None if row.verdict in ("PASS", "INVALID") else _on_agreement(measured))
    # Only a mean of scores with a known best splits exactly.
    if not (measured.gain.method and metric and metric.kind == "mean" and metric.scale and not metric.lower_is_better):
        return row
    loss = loss_by_cause(paired, metric.unit)
    on_score = row.growth_check.verdict_on_score if row.growth_check else row.verdict
    if on_score in ("PASS", "INVALID") or not (loss.failed or any(getattr(behaviour, fault) for fault in FAULTS)):
        return replace(row, loss_by_cause=loss)
    scores = paired.candidate.samples.column("score")
    explanation = explain(
        loss,
        metric.unit,
        measured.candidate.runs[0].token_limit or apparent_limit(paired.candidate.samples),
        is_certain=measured.shows_a_loss,
        knows_cut_offs=behaviour.cut_off is not None or behaviour.empty is None,
        is_graded=bool(((scores > 0) & (scores < 1)).any()),
    )
    return replace(row, loss_by_cause=loss, explanation=explanation)


def _on_agreement(measured: Measurement) -> str | None:
    if not measured.shows_a_loss:
        return None
    samples, run = measured.paired.candidate.samples, measured.candidate.runs[0]
    changed = samples.where(samples.column("score") <= 0)
    is_long = (changed.column("response_length") > _LONG_REPLY).mean() > 0.5
    advice = " Without a judge, free text counts as changed when only its wording is; set judge.url and judge.models."
    return "A changed reply need not be a worse one, so read some." + advice * bool(
        is_long and "judge" not in run.settings
    )


def behaviour_over_all(measured: Sequence[Measurement], rows: Sequence[BenchmarkComparison]) -> BehaviourComparison:
    """Changed answers are pooled only where every benchmark counts them in the same way."""
    before, after = (Tasks.joined([each.paired.sides[side] for each in measured]) for side in (0, 1))
    pooled = compare_behaviour(Pairs(before, after))
    own = [row.behaviour.answers_changed for row in rows if row.paired and row.behaviour]
    ways = {changed and (changed.basis, changed.between_baseline_repeats is None) for changed in own}
    return pooled if len(ways) == 1 else replace(pooled, answers_changed=None)


def worst_explanation(measured: Sequence[Measurement], rows: Sequence[BenchmarkComparison]) -> str | None:
    """The explanation of the largest loss, among the failed benchmarks if there are any."""
    known = [
        (row.verdict != "FAIL", (each.gain.value or 0) * each.share_per_unit, f"{row.name}: {row.explanation}")
        for each, row in zip(measured, rows, strict=True)
        if row.explanation
    ]
    return min(known)[2] if known else None


def sectors(counted: Sequence[Measurement]) -> Iterator[Group]:
    for each in counted:
        if each.metric and each.gain.method:
            yield from by_group(each.metric, each.paired, usual_field(each.paired.baseline.first, "sector"))


def breakdowns(counted: Sequence[Measurement], fields: Sequence[str]) -> tuple[Breakdown, ...]:
    measured = [each for each in counted if each.paired and each.gain.method]
    found = tuple(one for each in measured for one in _breakdowns_of(each, fields, named=len(counted) > 1))
    # The errors of runs that cannot be compared matter more.
    if any(each.gain.value is not None for each in counted):
        require_fields(fields, {one.by for one in found}, [run for each in measured for run in each.baseline.runs])
    return found


def _breakdowns_of(measured: Measurement, fields: Sequence[str], *, named: bool) -> Iterator[Breakdown]:
    assert measured.metric
    for by in dict.fromkeys(fields):
        names = group_names(measured.baseline.runs, measured.paired.baseline.first, by)
        if groups := by_group(measured.metric, measured.paired, names):
            yield Breakdown(by, measured.metric.name, groups, measured.name if named else None)
