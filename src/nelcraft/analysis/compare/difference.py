"""The difference between two sides on one benchmark: in its score, and in the other figures that both have."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, harmonic_mean

from nelcraft.analysis.compare.results import RepeatsNeeded, SharedMetric
from nelcraft.analysis.matching import Pairs
from nelcraft.analysis.score.estimates import estimate, votes_of
from nelcraft.analysis.score.scored import Scored
from nelcraft.model.columns import Tasks
from nelcraft.model.run import MEAN_REWARD, Metric, Run
from nelcraft.model.sample import TaskFacts
from nelcraft.stats.difference import Difference, compare_rewards, compare_summaries, noise_share, paired_difference
from nelcraft.stats.elo import compare_ratings, lead_at
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Rewards, Weighting
from nelcraft.stats.verdict import repeats_to_decide, too_few_tasks

_K = re.compile(r"(?<=@)\d+|(?<=-of-)\d+")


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
    needed = repeats_to_decide(gain.estimate(), margin, repeats, 1 if share is None else share)
    if needed is None:
        return RepeatsNeeded(None, best_case=share is None)
    ours, theirs = (int((needed - side.sizes).clip(0).sum()) for side in paired.sides)
    return RepeatsNeeded(needed, best_case=share is None, more_rollouts=(ours, theirs))


def shared_metrics(pairs: Pairs, baseline: Sequence[Run], candidate: Sequence[Run]) -> tuple[SharedMetric, ...]:
    """From the paired tasks' rows where they have the figure, otherwise from the summaries. Changed ones first."""
    ours, theirs = _summarised(baseline), _summarised(candidate)
    from_rows = list(_from_rows(pairs))
    # A summary's means are of the rows' fields, and the rows give them with an interval.
    repeated = {f"mean/{metric.name}" for metric in from_rows}
    names = [name for name in ours if name in theirs and name not in repeated and (ours[name] or theirs[name])]
    summarised = [
        SharedMetric(name, ours[name], theirs[name], Estimate(theirs[name] - ours[name])) for name in _ends_of_k(names)
    ]
    return tuple(sorted([*summarised, *from_rows], key=lambda metric: not metric.delta.value))


def _from_rows(pairs: Pairs) -> Iterator[SharedMetric]:
    tasks: dict[str, list[tuple[list[float], list[float]]]] = {}
    for facts in pairs.facts:
        ours, theirs = map(_values, facts)
        for name in ours.keys() & theirs.keys():
            tasks.setdefault(name, []).append((ours[name], theirs[name]))
    for name in _ends_of_k(sorted(tasks)):
        before, after = map(Rewards.of, zip(*tasks[name], strict=True))
        if before.values.any() or after.values.any():
            means = float(before.means.mean()), float(after.means.mean())
            yield SharedMetric(name, *means, paired_difference(before, after))


def _values(known: Sequence[TaskFacts]) -> dict[str, list[float]]:
    if len(known) == 1:
        return known[0].figures
    values: dict[str, list[float]] = {}
    for facts in known:
        for name, some in facts.figures.items():
            values.setdefault(name, []).extend(some)
    return values


def _summarised(runs: Sequence[Run]) -> dict[str, float]:
    """The mean, over pooled runs, of what all their summaries have."""
    names = [name for name in runs[0].figures if all(name in run.figures for run in runs)]
    return {name: fmean(run.figures[name] for run in runs) for name in names}


def _ends_of_k(names: Iterable[str]) -> list[str]:
    """Of pass@1, pass@2 and so on, and of each such family, only the smallest and the largest k."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(_K.sub("k", name), []).append(name)
    by_k = (sorted(family, key=lambda name: [int(k) for k in _K.findall(name)]) for family in families.values())
    return [name for family in by_k for name in dict.fromkeys((family[0], family[-1]))]
