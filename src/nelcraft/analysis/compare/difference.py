"""The difference between two sides on one benchmark."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import harmonic_mean

from nelcraft.analysis.compare.results import RepeatsNeeded
from nelcraft.analysis.grouping import places_by_name
from nelcraft.analysis.join import Pairs
from nelcraft.analysis.score.benchmark import Scored
from nelcraft.analysis.score.estimates import estimate, group, votes_of
from nelcraft.analysis.score.results import Group
from nelcraft.model.columns import Tasks
from nelcraft.model.run import MEAN_REWARD, Metric, Run
from nelcraft.stats.difference import Difference
from nelcraft.stats.elo import compare_ratings, lead_at
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.paired import compare_rewards, noise_share
from nelcraft.stats.rewards import Rewards, Weighting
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
    widest = next((each for each in metrics if each.scale is None), max(metrics, key=lambda each: each.unit))
    chance = max((each.chance / each.unit for each in metrics if each.chance), default=None)
    return replace(widest, chance=chance and chance * widest.unit)


def paired_scores(metric: Metric, paired: Pairs) -> tuple[Estimate, Estimate]:
    before, after = (_shown(metric, estimate(metric, side, paired.weighting)) for side in paired.sides)
    return before, after


def _shown(metric: Metric, score: Estimate) -> Estimate:
    """The anchor of a head-to-head run is arbitrary, so each side is shown as its lead over that anchor."""
    return score.mapped(lead_at) if metric.kind == "win_rate" else score


def paired_gain(metric: Metric, paired: Pairs) -> Difference:
    """How much better the candidate is, in the unit of the metric. It is negative for a loss on any metric."""
    if metric.kind != "mean":
        return gain_in_votes(paired)
    before, after = (higher_is_better(metric, side) for side in paired.sides)
    return gain_in_rewards(metric, before, after, paired.weighting)


def gain_in_votes(paired: Pairs) -> Difference:
    return compare_ratings(votes_of(paired.baseline, paired.weighting), votes_of(paired.candidate, paired.weighting))


def higher_is_better(metric: Metric, tasks: Tasks) -> Rewards:
    rewards = tasks.rewards()
    return replace(rewards, values=bool(metric.scale) - rewards.values) if metric.lower_is_better else rewards


def gain_in_rewards(metric: Metric, before: Rewards, after: Rewards, weighting: Weighting) -> Difference:
    gain = compare_rewards(before, after, weighting, can_collapse=not metric.is_likelihood)
    if not metric.is_exponential:
        return gain.scaled(metric.unit)
    exponent = -weighting.mean(before.means).value
    perplexity = metric.figure(exponent)
    return gain.mapped(lambda fall: perplexity - metric.figure(exponent - fall), perplexity)


def unpaired_gain(metric: Metric, before: Scored, after: Scored) -> tuple[Estimate, Estimate, Difference]:
    """Both scores and the gain, from summaries. The stated error of a win rate is not one of an Elo."""
    old, new = (_shown(side.metric or metric, side.estimate) for side in (before, after))
    if old.value is None or new.value is None:
        return old, new, Difference()
    change = Difference(new.value - old.value)
    if metric.kind != "win_rate" and before.measured and after.measured:
        change = compare_summaries(before.measured, after.measured)
    return old, new, change.scaled(metric.sign)


def as_delta(metric: Metric, gain: Difference) -> Estimate:
    """The candidate's figure minus the baseline's."""
    return gain.scaled(metric.sign).estimate()


def repeats_needed(metric: Metric, gain: Difference, paired: Pairs, margin: float, greedy: bool) -> RepeatsNeeded:
    """At temperature 0 a repeat gives the same answer again, and no repeat can show a rare failure."""
    if greedy or metric.is_likelihood or too_few_tasks(gain, margin):
        return RepeatsNeeded(None, best_case=False)
    before, after = (side.rewards() for side in paired.sides)
    share = noise_share(before, after, paired.weighting) if metric.kind == "mean" else None
    repeats = harmonic_mean([float(side.sizes.mean()) for side in paired.sides])
    return RepeatsNeeded(
        repeats_to_decide(gain.estimate(), margin, repeats, 1 if share is None else share), share is None
    )


def by_group(metric: Metric, paired: Pairs, names: Sequence[str | None]) -> tuple[Group, ...]:
    """The difference among the tasks of each name, with the worst first."""
    groups = (
        group(name, len(places), as_delta(metric, paired_gain(metric, paired.take(places))))
        for name, places in places_by_name(names).items()
    )
    return tuple(sorted(groups, key=lambda found: (metric.sign * (found.value or 0), found.name)))
