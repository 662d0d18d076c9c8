"""A baseline that would hide a loss, because its replies are damaged or its score is near to guessing.

A reply is damaged if it was cut off, empty, stuck, failed or refused. For a low score, another figure may work.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import msgspec
import numpy as np

from nelcraft.analysis.compare.difference import gain_in_rewards, gain_in_votes, higher_is_better
from nelcraft.analysis.matching import Pairs
from nelcraft.analysis.score.scored import Scored, score_benchmark
from nelcraft.analysis.score.soundness import lost_to_extraction, share_not_extracted, share_wrong
from nelcraft.model.columns import Samples, Tasks
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem, warning
from nelcraft.model.run import AGREEMENT, Metric, Run
from nelcraft.model.sample import Sample
from nelcraft.stats.arrays import Array
from nelcraft.stats.difference import Difference, paired_difference
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Rewards

DAMAGED = "baseline-damaged"
# With more of its tasks lost on both sides, a benchmark shows too little of a loss.
TOO_MANY = 1 / 3
_FLAGS = ("cut_off", "empty", "loop", "not_a_number")
# A harness tries again after these, and after any status from 500 up.
_RETRIED = ("408", "429", "5")
_KINDS = "cut off, empty, stuck in a loop, failed or refused"
TOO_LOW = "baseline-too-low"
OTHER_FIGURE = "other-figure"
# Below this, the baseline's own noise hides more than half of what a candidate changes.
_LEAST_AGREEMENT = 0.5


def _are_damaged(samples: Samples) -> Array:
    damaged: Array = np.any([samples.recorded("noted_error"), *map(samples.have, _FLAGS)], axis=0)
    return damaged


def repaired_gain(metric: Metric, paired: Pairs) -> Difference | None:
    """The gain if the baseline was right wherever only its reply was damaged. None if that changes nothing."""
    baseline, candidate = paired.sides
    if not (damaged := _are_damaged(baseline.samples)).any():
        return None
    ours, theirs = baseline.means(damaged), candidate.means(_are_damaged(candidate.samples))
    # With repeats, as many of a task's damaged replies are repaired as the candidate has fewer.
    repair = damaged * (np.maximum(ours - theirs, 0) / np.where(ours > 0, ours, 1))[baseline.owner]
    if metric.kind != "mean":
        samples = [_won(sample) if share else sample for sample, share in zip(baseline.samples, repair, strict=True)]
        won = Tasks(Samples.of(samples), baseline.owner, len(baseline))
        return gain_in_votes(replace(paired, baseline=won)) if repair.any() else None
    before, after = (higher_is_better(metric, side) for side in paired.sides)
    best = 1 if metric.scale else max(before.values.max(), after.values.max())
    if not (added := repair * np.maximum(best - before.values, 0)).any():
        return None
    return gain_in_rewards(metric, replace(before, values=before.values + added), after, paired.weighting)


def _won(sample: Sample) -> Sample:
    if not (judgement := sample.judgement):
        return sample
    matchups = {name: each._replace(wins=each.votes, losses=0, ties=0) for name, each in judgement.matchups.items()}
    return msgspec.structs.replace(sample, judgement=replace(judgement, matchups=matchups))


def damage_doubts(before: Scored, after: Scored, paired: Pairs) -> Iterator[Doubt]:
    """What `repaired_gain` cannot allow for: damage that only a summary counts, and damage to much of both sides."""
    (our_rows, ours), (their_rows, theirs) = _shares(before), _shares(after)
    if (excess := min(ours - theirs, ours - (our_rows if paired else 0))) > 0:
        yield Doubt(DAMAGED, "", may_raise=excess)
    if unextracted := _excess_not_extracted(paired):
        message = (
            f"the harness found no answer in {100 * unextracted:.1f} points more of the baseline's replies than of the "
            "candidate's, which may have been right or cut off; read a few, and check the token limit and the prompt"
        )
        yield Doubt("baseline-not-extracted", message, may_raise=unextracted)
    on_both = min(ours, theirs)
    if paired and (ours, theirs) == (our_rows, their_rows):
        on_both = float(
            np.minimum(*(side.means(_lost_to_damage(side.samples, before.metric)) for side in paired.sides)).mean()
        )
    if on_both > TOO_MANY:
        remedy = (
            "raise the token limit" if before.cut_off()[1] or after.cut_off()[1] else "read a few to find the cause"
        )
        message = (
            f"on both sides, {on_both:.0%} of the replies lost points and were {_KINDS}, so the benchmark tests "
            f"little; {remedy}, and run both again"
        )
        yield Doubt("mostly-damaged", message, may_raise=UNKNOWN)


def _excess_not_extracted(paired: Pairs) -> float:
    """Both sides miss the answer format now and then, so only an excess beyond noise counts."""
    if not paired.baseline.samples.have("not_extracted").any():
        return 0
    ours, theirs = (
        Rewards((lost_to_extraction(side.samples) & ~_are_damaged(side.samples)) * 1.0, side.owner)
        for side in paired.sides
    )
    excess = paired_difference(theirs, ours, paired.weighting)
    return excess.value or 0 if excess.ci95 and excess.ci95[0] > 0 else 0


def damage_in_words(before: Scored, after: Scored, points: str) -> str:
    return (
        f"{_shares(before)[1]:.1%} of the baseline's replies were {_KINDS}, and {_shares(after)[1]:.1%} of the "
        f"candidate's. Where only the baseline's were, they may have cost it {points}, and a PASS must allow for "
        "that. Remove the cause, as with a higher token limit for both, and run again"
    )


def _lost_to_damage(samples: Samples, metric: Metric | None) -> Array:
    best = (0 if metric.lower_is_better else 1) if metric and metric.scale else np.nan
    lost: Array = _are_damaged(samples) & (samples.column("score") != best)
    return lost


def _shares(side: Scored) -> tuple[float, float]:
    """The share of the replies that were lost to damage: as the samples show it, and with what summaries add."""
    in_rows = [float(_lost_to_damage(run.scored, run.metric).mean()) if run.scored else 0 for run in side.runs]
    counted = (_in_summary(run, side.estimate, share) for run, share in zip(side.runs, in_rows, strict=True))
    return fmean(in_rows), fmean(counted)


def _in_summary(run: Run, score: Estimate, in_rows: float) -> float:
    """An agent makes several requests for a task. A refused one ends the task, but one that is cut off may not."""
    if (responses := run.responses) is None:
        return in_rows
    needed, rows_show_cut_offs = run.responses_needed, run.scored.have("cut_off").any()
    retried = sum(times for status, times in responses.refused.items() if status.startswith(_RETRIED))
    lost = sum(responses.refused.values()) - retried
    lost += min(retried, max(needed - responses.answered - lost, 0)) if needed else retried
    requests = responses.answered + sum(responses.refused.values())
    cut_off = 0 if rows_show_cut_offs else responses.cut_off or 0
    share = lost / (needed or requests or 1) + cut_off / max(needed, responses.answered, 1)
    # Without rows, an empty reply shows only as one without an answer.
    share = max(share, 0 if run.scored else responses.no_answer or 0)
    if not rows_show_cut_offs:
        # An empty or failed reply in the rows is probably among those that the summary counts.
        share -= in_rows
    return max(in_rows, min(in_rows + share, share_wrong(run, score)))


def headroom(metric: Metric | None, baseline: Scored, score: Estimate) -> float:
    """How far the baseline's score is surely better than guessing, or than 0, in points divided by 100."""
    if metric is None or score.value is None or metric.kind != "mean":
        return math.inf
    if _not_extracted(baseline) > TOO_MANY:
        # Such a figure measures the form of the answers more than whether they are right.
        return -math.inf
    if metric.name == AGREEMENT and score.value < _LEAST_AGREEMENT:
        return -math.inf
    low, high = score.ci95 or (score.value, score.value)
    if metric.scale is None:
        # A point is 1% of the figure, so the figure must not be 0. One that can only rise has no limit.
        room = math.inf if metric.lower_is_better and score.value else max(low, -high)
    else:
        room = metric.scale[1] - high if metric.lower_is_better else low - (metric.chance or metric.scale[0])
    return room * metric.share_per_unit(score.value)


def _not_extracted(side: Scored) -> float:
    return fmean(share_not_extracted(run, side.estimate) for run in side.runs) if side.runs else 0


def _why_too_low(metric: Metric, baseline: Scored, score: Estimate) -> str:
    if (share := _not_extracted(baseline)) > TOO_MANY:
        return f"the harness extracted no answer from {share:.0%} of the baseline's replies"
    factor, unit = metric.shown_as
    floor = f"guessing ({metric.chance * factor:.3g})" if metric.chance else "the worst possible score"
    return (
        f"the baseline's {(score.value or 0) * factor:.3g}{unit} on {metric.name} is not clearly more than the "
        f"margin away from {floor}"
    )


def too_low_in_words(metric: Metric, baseline: Scored, score: Estimate) -> str:
    """With the next step."""
    run = baseline.runs[0]
    if not run.is_agreement:
        step = "Choose another figure with --metric" if len(run.metrics) > 1 else "Use easier tasks"
        why = _why_too_low(metric, baseline, score)
        return f"{why}, so a loss could not show. {step}, or check the prompt and the answer format"
    steps = {
        "lower the temperature": not run.greedy,
        "add a judge that compares free text by its meaning (judge.url and judge.models)": "judge" not in run.settings,
        "ask for a label or JSON, or give the tasks answers": True,
    }
    return (
        f"the baseline agrees with itself in only {score.value or 0:.0%} of its replies, so a change could not show. "
        f"To raise that, {', or '.join(step for step, helps in steps.items() if helps)}"
    )


def _works(side: Scored, margin: float) -> bool:
    return headroom(side.metric, side, side.estimate) > margin


def working_figure(baseline: Sequence[Run], margin: float) -> tuple[str, RunProblem] | None:
    """Another figure in the baseline's files, if its usual one cannot show a loss. The candidate has no say."""
    if not baseline or len(baseline[0].metrics) < 2 or baseline[0].with_figure is None:
        return None
    usual = score_benchmark(baseline)
    if usual.metric is None or _works(usual, margin) or usual.is_unanswered:
        return None
    for name in (name for name in baseline[0].metrics if name != usual.metric.name):
        other = score_benchmark(with_figure(baseline, name) or ())
        is_usable = other.metric and other.metric.direction != "guessed" and other.has_samples >= usual.has_samples
        if is_usable and other.estimate.ci95 and _works(other, margin):
            why = _why_too_low(usual.metric, usual, usual.estimate)
            return name, warning(OTHER_FIGURE, f"the comparison is on {name}, because {why}")
    return None


def with_figure(runs: Sequence[Run], name: str) -> list[Run] | None:
    """None unless every run has that figure."""
    found = [run.with_figure(name) if run.with_figure else None for run in runs]
    return [run for run in found if run] if all(found) else None
