"""The difference between two runs' rewards on the same tasks."""

import math
from collections.abc import Sequence
from statistics import fmean

from nelcraft.stats.estimate import Estimate, Z, mean_of, root

Repeats = Sequence[Sequence[float]]


def tango(gained: int, lost: int, tasks: int) -> Estimate:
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


def is_binary(*sides: Sequence[float]) -> bool:
    return all(value in (0, 1) for side in sides for value in side)


def paired_difference(baseline: Sequence[float], candidate: Sequence[float]) -> Estimate:
    """Candidate minus baseline, from each task's mean on either side."""
    differences = [new - old for old, new in zip(baseline, candidate, strict=True)]
    if differences and is_binary(baseline, candidate):
        return tango(differences.count(1), differences.count(-1), len(differences))
    return mean_of(differences)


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
    total = _variance([fmean(new) - fmean(old) for old, new in zip(baseline, candidate, strict=True)])
    return min(noise / total, 1) if total else 0


def _within_variance(side: Repeats) -> float | None:
    variances = [_variance(task) for task in side if len(task) > 1]
    return fmean(variances) if variances else None


def _variance(values: Sequence[float]) -> float:
    # statistics.variance works in exact fractions, which is slow over thousands of tasks.
    return math.dist(values, [fmean(values)] * len(values)) ** 2 / (len(values) - 1)
