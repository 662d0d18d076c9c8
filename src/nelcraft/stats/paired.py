"""The difference between two runs' rewards on the same tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from statistics import fmean

from nelcraft.stats.difference import Difference, from_task_terms
from nelcraft.stats.estimate import TAIL, Estimate, root, z_quantile
from nelcraft.stats.rewards import EQUAL, Repeats, Weighting, are_binary, few_differ, task_means


@lru_cache(maxsize=4096)
def tango(gained: float, lost: float, tasks: float, tail: float = TAIL) -> tuple[float, float]:
    """Tango's score interval for the difference of two paired proportions."""
    observed, z = (gained - lost) / tasks, z_quantile(tail)

    def score(difference: float) -> float:
        # The likeliest share of lost tasks, if this were the true difference, is the root of a quadratic.
        linear = (2 * tasks - gained + lost) * difference - gained - lost
        constant = -lost * difference * (1 - difference)
        share_lost = (math.sqrt(max(linear**2 - 8 * tasks * constant, 0)) - linear) / (4 * tasks)
        variance = (2 * share_lost + difference * (1 - difference)) / tasks
        return (observed - difference) / math.sqrt(variance) if variance > 0 else 0

    edge = 1 - 1e-9
    low = -1.0 if observed <= -edge else root(lambda difference: score(difference) - z, -edge, observed)
    high = 1.0 if observed >= edge else root(lambda difference: score(difference) + z, observed, edge)
    return low, high


def compare_rewards(baseline: Repeats, candidate: Repeats, weighting: Weighting = EQUAL) -> Difference:
    """Candidate minus baseline, from each task's rewards on either side. Higher is better."""
    if not baseline:
        return Difference()
    before, after = task_means(baseline), task_means(candidate)
    differences = [new - old for old, new in zip(before, after, strict=True)]
    # With whole wins and losses, or few changes, a t interval would pass real losses.
    if weighting.is_equal and {*before, *after} <= {0, 1} and are_binary(baseline) and are_binary(candidate):
        return _from_flips(differences.count(1), differences.count(-1), len(differences))
    mean = weighting.mean(differences)
    score = weighting.mean(before).value
    collapse = score - min(0, *before, *after) or abs(score) or max(map(abs, after))
    changed = len(differences) - differences.count(0)
    if few_differ(changed, len(differences)) and are_binary(baseline) and are_binary(candidate):
        # With repeats, a task may change only in part. Such changes count as whole flips of their typical size.
        gained, lost = (weighting.mean([max(sign * each, 0) for each in differences]).value for sign in (1, -1))
        size = weighting.mean([each**2 for each in differences]).value / (gained + lost) if gained + lost else 1
        flips = _from_flips(*(share * mean.effective_tasks for share in (gained / size, lost / size, 1)))
        return replace(flips.scaled(size), value=mean.value, collapse=collapse if size < 1 else 0)
    found = from_task_terms(mean.value, mean.influences, collapse, mean.freedom)
    return replace(found, method="paired t", tasks=mean.effective_tasks)


def _from_flips(gained: float, lost: float, tasks: float) -> Difference:
    return Difference((gained - lost) / tasks, partial(tango, gained, lost, tasks), "Tango", tasks)


def paired_difference(baseline: Repeats, candidate: Repeats, weighting: Weighting = EQUAL) -> Estimate:
    """The 95% interval alone, for a figure that gets no verdict."""
    return compare_rewards(baseline, candidate, weighting).estimate()


def _differences(baseline: Repeats, candidate: Repeats) -> list[float]:
    return [fmean(new) - fmean(old) for old, new in zip(baseline, candidate, strict=True)]


def noise_share(baseline: Repeats, candidate: Repeats) -> float | None:
    """The part of the differences' variance that more repeats would shrink. None without repeats to tell."""
    within = [within_variance(baseline), within_variance(candidate)]
    known = [variance for variance in within if variance is not None]
    if not known or len(baseline) < 2:
        return None
    noise = sum(
        (known[0] if variance is None else variance) * fmean(1 / len(task) for task in side)
        for variance, side in zip(within, (baseline, candidate), strict=True)
    )
    total = _variance(_differences(baseline, candidate))
    return min(noise / total, 1) if total else 0


def within_variance(side: Repeats) -> float | None:
    """The mean variance between a task's repeats. None without repeats."""
    variances = [_variance(task) for task in side if len(task) > 1]
    return fmean(variances) if variances else None


def _variance(values: Sequence[float]) -> float:
    # statistics.variance works in exact fractions, which is slow over thousands of tasks.
    return math.dist(values, [fmean(values)] * len(values)) ** 2 / (len(values) - 1)
