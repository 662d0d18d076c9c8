"""The difference between two runs' rewards on the same tasks."""

import math
from collections.abc import Sequence
from statistics import fmean

from nelcraft.stats.estimate import Estimate, Z, mean_of, root

Repeats = Sequence[Sequence[float]]


def tango(gained: float, lost: float, tasks: int) -> Estimate:
    """Tango's score interval for the difference of two paired proportions."""
    observed = (gained - lost) / tasks

    def score(difference: float) -> float:
        # The likeliest share of lost tasks, were this the true difference, is the root of a quadratic.
        linear = (2 * tasks - gained + lost) * difference - gained - lost
        constant = -lost * difference * (1 - difference)
        share_lost = (math.sqrt(max(linear**2 - 8 * tasks * constant, 0)) - linear) / (4 * tasks)
        variance = (2 * share_lost + difference * (1 - difference)) / tasks
        return (observed - difference) / math.sqrt(variance) if variance > 0 else 0

    edge = 1 - 1e-9
    low = -1.0 if lost == tasks else root(lambda difference: score(difference) - Z, -edge, observed)
    high = 1.0 if gained == tasks else root(lambda difference: score(difference) + Z, observed, edge)
    return Estimate(observed, (low, high))


def few_differ(differing: int, tasks: int) -> bool:
    """Whether too few tasks differ for a t interval, which learns its width from them."""
    return differing < min(10, tasks / 2)


def needs_tango(baseline: Repeats, candidate: Repeats) -> bool:
    """For 0/1 rewards, when each task is wholly won or lost, or when few differ: t would pass real losses there."""
    tasks = [*baseline, *candidate]
    if not tasks or not all(reward in (0, 1) for task in tasks for reward in task):
        return False
    differing = sum(difference != 0 for difference in _differences(baseline, candidate))
    return all(len(set(task)) == 1 for task in tasks) or few_differ(differing, len(baseline))


def paired_difference(baseline: Repeats, candidate: Repeats) -> Estimate:
    """Candidate minus baseline, from each task's rewards on either side."""
    differences = _differences(baseline, candidate)
    if not needs_tango(baseline, candidate):
        return mean_of(differences)
    gained = sum(difference for difference in differences if difference > 0)
    lost = sum(-difference for difference in differences if difference < 0)
    return tango(gained, lost, len(differences))


def _differences(baseline: Repeats, candidate: Repeats) -> list[float]:
    return [fmean(new) - fmean(old) for old, new in zip(baseline, candidate, strict=True)]


def noise_share(baseline: Repeats, candidate: Repeats) -> float | None:
    """The part of the differences' variance that more repeats would shrink. None without repeats to tell."""
    within = [_within_variance(baseline), _within_variance(candidate)]
    known = [variance for variance in within if variance is not None]
    if not known or len(baseline) < 2:
        return None
    noise = sum(
        (known[0] if variance is None else variance) * fmean(1 / len(task) for task in side)
        for variance, side in zip(within, (baseline, candidate), strict=True)
    )
    total = _variance(_differences(baseline, candidate))
    return min(noise / total, 1) if total else 0


def _within_variance(side: Repeats) -> float | None:
    variances = [_variance(task) for task in side if len(task) > 1]
    return fmean(variances) if variances else None


def _variance(values: Sequence[float]) -> float:
    # statistics.variance works in exact fractions, which is slow over thousands of tasks.
    return math.dist(values, [fmean(values)] * len(values)) ** 2 / (len(values) - 1)
