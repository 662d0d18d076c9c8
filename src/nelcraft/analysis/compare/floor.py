"""A baseline so near to guessing that no loss could show, and the search for a figure that works instead."""

import math
from collections.abc import Sequence
from statistics import fmean

from nelcraft.analysis.compare.damage import TOO_MANY
from nelcraft.analysis.score.benchmark import Scored, score_benchmark
from nelcraft.analysis.score.soundness import share_not_extracted
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import AGREEMENT, Metric, Run
from nelcraft.stats.estimate import Estimate

TOO_LOW = "baseline-too-low"
OTHER_FIGURE = "other-figure"
# Below this, the baseline's own noise hides more than half of what a candidate changes.
_LEAST_AGREEMENT = 0.5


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


def why_too_low(metric: Metric, baseline: Scored, score: Estimate) -> str:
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
        why = why_too_low(metric, baseline, score)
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
            why = why_too_low(usual.metric, usual, usual.estimate)
            return name, warning(OTHER_FIGURE, f"the comparison is on {name}, because {why}")
    return None


def with_figure(runs: Sequence[Run], name: str) -> list[Run] | None:
    """None unless every run has that figure."""
    found = [run.with_figure(name) if run.with_figure else None for run in runs]
    return [run for run in found if run] if all(found) else None
