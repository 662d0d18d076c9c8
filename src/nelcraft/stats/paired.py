"""The difference between two runs' rewards on the same tasks."""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from nelcraft.stats.arrays import sums_by
from nelcraft.stats.difference import Difference, from_task_terms
from nelcraft.stats.estimate import TAIL, Estimate, root, standard_error, z_quantile
from nelcraft.stats.rewards import EQUAL, Rewards, Weighting, few_differ, is_binary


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


def compare_rewards(
    baseline: Rewards, candidate: Rewards, weighting: Weighting = EQUAL, *, can_collapse: bool = True
) -> Difference:
    """Candidate minus baseline, from each task's rewards on either side. Higher is better.

    `can_collapse` is false for a reward that never fails outright, such as a mean over the tokens of a document.
    """
    if not baseline:
        return Difference()
    before, after = weighting.by_cluster(baseline.means), weighting.by_cluster(candidate.means)
    differences, units = after - before, weighting.of_clusters
    mean, changed = units.mean(differences), int(np.count_nonzero(differences))
    are_binary = baseline.are_binary and candidate.are_binary
    score = units.mean(before).value
    collapse = float(score - min(0, before.min(), after.min()) or abs(score) or np.abs(after).max())
    # With whole wins and losses, or few changes, a t interval would pass real losses.
    are_whole = weighting.is_equal and is_binary(before) and is_binary(after)
    if are_binary and (are_whole or few_differ(changed, len(differences))):
        # With repeats, a task may change only in part. Such changes count as whole flips of their typical size.
        gained, lost = (units.mean(np.maximum(sign * differences, 0)).value for sign in (1, -1))
        size = units.mean(np.square(differences)).value / (gained + lost) if gained + lost and not are_whole else 1
        tasks = mean.effective_tasks
        interval = partial(tango, gained / size * tasks, lost / size * tasks, tasks)
        flips = Difference(0, interval, "Tango", tasks).scaled(size)
        return replace(flips, value=mean.value, collapse=collapse if size < 1 else 0)
    if not can_collapse:
        collapse = float(np.abs(differences).max())
    found = from_task_terms(mean.value, mean.influences, collapse, mean.freedom)
    return replace(found, method="paired t", tasks=mean.effective_tasks)


def paired_difference(baseline: Rewards, candidate: Rewards, weighting: Weighting = EQUAL) -> Estimate:
    """The 95% interval alone, for a figure that gets no verdict."""
    return compare_rewards(baseline, candidate, weighting).estimate()


def noise_share(baseline: Rewards, candidate: Rewards, weighting: Weighting = EQUAL) -> float | None:
    """The part of the difference's variance that more repeats would shrink. None without repeats to tell."""
    within = [within_variance(baseline), within_variance(candidate)]
    known = [variance for variance in within if variance is not None]
    influences = Weighting(clusters=weighting.clusters).mean(candidate.means - baseline.means).influences
    if not known or len(influences) < 2:
        return None
    noise = sum(
        (known[0] if variance is None else variance) * float((1 / side.counts).mean())
        for variance, side in zip(within, (baseline, candidate), strict=True)
    )
    total = len(baseline) * standard_error(influences) ** 2
    return min(noise / total, 1) if total else 0


def within_variance(side: Rewards) -> float | None:
    """The mean variance between a task's repeats. None unless most tasks have repeats."""
    repeated = side.counts > 1
    if not repeated.any() or repeated.mean() < 0.5:
        return None
    squares = sums_by(side.owner, np.square(side.values - side.means[side.owner]))
    return float((squares[repeated] / (side.counts[repeated] - 1)).mean())
