"""Why a candidate lost: its behaviour, the exact split of the difference by cause, and a sentence on the main one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from nelcraft.analysis.behaviour import CAUSES, FAULTS, BehaviourComparison, Cause, apparent_limit, compare_behaviour
from nelcraft.analysis.compare.measurement import Measurement
from nelcraft.analysis.compare.results import BenchmarkComparison, LossByCause
from nelcraft.analysis.matching import Pairs
from nelcraft.model.columns import Tasks
from nelcraft.model.run import AGREEMENT
from nelcraft.stats.arrays import Array
from nelcraft.stats.rewards import Weighting

# In characters.
_LONG_REPLY = 100
# A second cause is named when it is at least this share of the loss.
_NOTABLE_SHARE = 0.2
_DESCRIPTIONS: dict[Cause, str] = {
    "loop": "responses stuck in a loop",
    "cut_off": "responses cut off at {limit}",
    "empty": "empty answers",
    "invalid_tool_call": "invalid tool calls",
    "not_extracted": "replies from which the harness extracted no answer",
    "not_a_number": "log-likelihoods that are NaN",
    "failed": "requests that failed",
    "other": "{wrong} answers",
}
_NEXT_STEPS: dict[Cause, str] = {
    "loop": "A higher token limit will not help. Check that both models use the recommended sampling settings, "
    "then try a milder quantization.",
    "cut_off": "Run both models with a higher token limit to see whether the candidate is wrong or only wordier.",
    "empty": "Check the candidate's chat template, end-of-sequence tokens and reasoning parser.",
    "invalid_tool_call": "Check the candidate's chat template and tool-call parser, then try a milder quantization.",
    "not_extracted": "Read a few of them: the answer may be right, but in a form that the grader does not look for.",
    "not_a_number": "That is an overflow or a broken kernel, not a weaker model. Check the export's scales and the "
    "server's data type.",
    "failed": "That may not be the model's fault. Fix the errors in the warning below, and run it again.",
    "other": "Try a milder quantization.",
}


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


def loss_by_cause(pairs: Pairs, unit: float = 1) -> LossByCause:
    """A sample loses what it lacks of a full score, all to one cause. `unit` is the value of a full score.

    A fault that only one side records is ignored, or the other side would seem to be free of it.
    """
    faults = [fault for fault in FAULTS if all(side.samples.recorded(fault).any() for side in pairs.sides)]
    before, after = (_losses(side, faults, pairs.weighting) for side in pairs.sides)
    return LossByCause(**{cause: (before[cause] - after[cause]) * unit for cause in CAUSES})


def _losses(tasks: Tasks, faults: Sequence[Cause], weighting: Weighting) -> dict[Cause, float]:
    losses, unexplained = dict.fromkeys(CAUSES, 0.0), 1 - tasks.samples.column("score")
    applies: dict[Cause, Array | bool] = {"failed": tasks.samples.recorded("noted_error")}
    for cause, wanted in (
        applies | {fault: tasks.samples.have(fault) for fault in faults} | {CAUSES[-1]: True}
    ).items():
        lost = np.where(wanted, unexplained, 0)
        if lost.any():
            losses[cause], unexplained = weighting.mean(tasks.means(lost)).value, unexplained - lost
    return losses


def mean_loss(parts: Sequence[tuple[LossByCause | None, float]], difference: float) -> LossByCause:
    """The split of a mean over benchmarks, each given with the value of its full score.

    A benchmark without a split counts as `other`.
    """
    named: dict[str, float] = {
        fault: fmean(getattr(loss, fault) / unit if loss else 0 for loss, unit in parts) for fault in CAUSES[:-1]
    }
    return LossByCause(**named, other=difference - sum(named.values()))


def explain(
    loss: LossByCause,
    unit: float,
    token_limit: int | None,
    *,
    is_certain: bool,
    knows_cut_offs: bool = True,
    is_graded: bool = False,
) -> str | None:
    """The main cause of a loss and the next step. `is_certain` is false when the loss could be noise."""
    points = {cause: -100 * getattr(loss, cause) / unit for cause in CAUSES}
    total = sum(points.values())
    if total < 0.05:
        return None
    main, second, *_ = sorted(points, key=lambda cause: -points[cause])
    limit = f"{token_limit:,} tokens" if token_limit else "the token limit"
    words = {"limit": limit, "wrong": "weaker" if is_graded else "wrong"}
    what = _DESCRIPTIONS[main].format(**words)
    part, whole = _figure(points[main]), _figure(total)
    if part == whole:
        sentence = f"The whole loss of {whole} point{'s' * (whole != '1')} is {what}"
    elif points[main] > total:
        sentence = f"{what[:1].upper()}{what[1:]} cost {part} points. The net loss is {whole}"
        sentence += ", because the baseline also fails some of those tasks or the candidate gains on others"
    else:
        sentence = f"{part} of the {whole} points lost are {what}"
        if points[second] >= _NOTABLE_SHARE * total:
            sentence += f", and {_figure(points[second])} are {_DESCRIPTIONS[second].format(**words)}"
    if main == "other" and not knows_cut_offs:
        sentence += " (or cut-offs, which these runs do not record)"
    if main == "other" and not is_certain:
        return f"{sentence}. This may be noise."
    return f"{sentence}. {_NEXT_STEPS[main]}"


def _figure(points: float) -> str:
    return f"{points:.1f}".removesuffix(".0")
