"""The difference between two sides on one benchmark."""

from collections.abc import Sequence
from statistics import fmean, harmonic_mean

from nelcraft.analysis.compare.results import RepeatsNeeded
from nelcraft.analysis.join import Pair
from nelcraft.analysis.score.benchmark import Scored
from nelcraft.analysis.score.estimates import estimate, group, weighting_of
from nelcraft.analysis.score.results import Group
from nelcraft.model.run import MEAN_REWARD, Metric, Run
from nelcraft.model.sample import matchups
from nelcraft.stats.difference import Difference
from nelcraft.stats.elo import compare_ratings, lead_at, normalized
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.paired import compare_rewards, noise_share
from nelcraft.stats.unpaired import compare_summaries
from nelcraft.stats.verdict import repeats_to_decide, too_few_tasks


def common_metric(runs: Sequence[Run]) -> Metric | None:
    """Elo when every run has a rating. Where only some have one, the samples' rewards, which every mode has."""
    metrics = [run.metric for run in runs if run.metric]
    if not runs or len(metrics) < len(runs):
        return None
    kinds = {metric.kind for metric in metrics}
    if "mean" not in kinds:
        return Metric("elo", None, kind="win_rate" if kinds == {"win_rate"} else "elo")
    if len(kinds) > 1:
        return Metric(MEAN_REWARD)
    return next((metric for metric in metrics if metric.scale is None), max(metrics, key=lambda metric: metric.unit))


def share_of_scale(metric: Metric, baseline: float | None) -> float:
    """What one unit of the metric is in points divided by 100. Without a scale, points are percent of the baseline."""
    if metric.kind != "mean":
        return normalized(1) - normalized(0)
    return 1 / metric.unit if metric.scale else 1 / abs(baseline or 1)


def paired_scores(metric: Metric, paired: Sequence[Pair]) -> tuple[Estimate, Estimate]:
    sides = [pair.baseline.scored for pair in paired], [pair.candidate.scored for pair in paired]
    before, after = (_shown(metric, estimate(metric, side)) for side in sides)
    return before, after


def _shown(metric: Metric, score: Estimate) -> Estimate:
    """The anchor of a head-to-head run is arbitrary, so each side is shown as its lead over that anchor."""
    return score.mapped(lead_at) if metric.kind == "win_rate" else score


def paired_gain(metric: Metric, paired: Sequence[Pair]) -> Difference:
    """How much better the candidate is, in the unit of the metric. It is negative for a loss on any metric."""
    if metric.kind != "mean":
        return compare_ratings(
            [matchups(pair.baseline.scored) for pair in paired], [matchups(pair.candidate.scored) for pair in paired]
        )
    before, after = [pair.baseline.scores for pair in paired], [pair.candidate.scores for pair in paired]
    if metric.lower_is_better:
        best = 1 if metric.scale else 0
        before = [[best - score for score in task] for task in before]
        after = [[best - score for score in task] for task in after]
    return compare_rewards(before, after, weighting_of([pair.baseline.scored for pair in paired])).scaled(metric.unit)


def unpaired_gain(metric: Metric, before: Scored, after: Scored) -> tuple[Estimate, Estimate, Difference]:
    """Both scores and the gain, from summaries. The stated error of a win rate is not one of an Elo."""
    old, new = (_shown(side.metric or metric, side.estimate) for side in (before, after))
    if old.value is None or new.value is None:
        return old, new, Difference()
    change = Difference(new.value - old.value)
    if metric.kind != "win_rate" and before.measured and after.measured:
        change = compare_summaries(before.measured, after.measured)
    return old, new, change.scaled(-1) if metric.lower_is_better else change


def as_delta(metric: Metric, gain: Difference) -> Estimate:
    """The candidate's figure minus the baseline's."""
    return (gain.scaled(-1) if metric.lower_is_better else gain).estimate()


def repeats_needed(
    metric: Metric, gain: Difference, paired: Sequence[Pair], margin: float, greedy: bool
) -> RepeatsNeeded:
    """At temperature 0 a repeat gives the same answer again, and no repeat can show a rare failure."""
    if greedy or too_few_tasks(gain, margin):
        return RepeatsNeeded(None, best_case=False)
    sides = [pair.baseline.scores for pair in paired], [pair.candidate.scores for pair in paired]
    share = noise_share(*sides) if metric.kind == "mean" else None
    repeats = harmonic_mean([fmean(map(len, side)) for side in sides])
    return RepeatsNeeded(
        repeats_to_decide(gain.estimate(), margin, repeats, 1 if share is None else share), share is None
    )


def by_sector(metric: Metric, paired: Sequence[Pair]) -> tuple[Group, ...]:
    fields = (pair.baseline.scored[0].fields for pair in paired)
    return by_group(metric, paired, [known.get("sector") if known else None for known in fields])


def by_group(metric: Metric, paired: Sequence[Pair], names: Sequence[str | None]) -> tuple[Group, ...]:
    """The difference among the tasks of each name, with the worst first."""
    members: dict[str, list[Pair]] = {}
    for pair, name in zip(paired, names, strict=True):
        if name is not None:
            members.setdefault(name, []).append(pair)
    sign = -1 if metric.lower_is_better else 1
    groups = (group(name, len(some), as_delta(metric, paired_gain(metric, some))) for name, some in members.items())
    return tuple(sorted(groups, key=lambda found: (sign * (found.value or 0), found.name)))
