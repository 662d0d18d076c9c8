"""A difference between two models, from paired rewards or from summaries.

It has what a verdict needs: its interval at any error rate, and its worst case.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from statistics import fmean, stdev
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nelcraft.stats.arrays import sums_by
from nelcraft.stats.estimate import TAIL, Estimate, root, standard_error, t_quantile, unseen_share, z_quantile
from nelcraft.stats.rewards import EQUAL, Rewards, Weighting, few_differ, is_binary

Method = Literal["paired t", "Tango", "Elo sandwich"]
# From the probability that each end is wrong to the two ends.
Interval = Callable[[float], tuple[float, float]]

# A standard error this much smaller than the score is rounding.
_NO_SPREAD = 1e-10


@dataclass(frozen=True)
class Difference:
    """Candidate minus baseline. The value and the interval are None where the data cannot give them."""

    value: float | None = None
    interval: Interval | None = None
    method: Method | None = None
    tasks: float = 0
    # The loss if every task failed outright, which is usually the baseline's score.
    # It is 0 when the interval itself allows for rare failures, as Tango's does.
    collapse: float = 0
    # When the losses are few and large, what one of them takes off the value. It is 0 for symmetric differences.
    lump: float = 0

    def estimate(self) -> Estimate:
        return Estimate(self.value, self.interval(TAIL) if self.interval else None)

    def worst_case(self, tail: float = TAIL) -> float:
        """The lowest difference that the tasks do not rule out. A PASS needs this to be within the margin.

        A t interval cannot see a failure that did not occur, and is too short when only a few did.
        """
        if self.value is None or self.interval is None:
            return -math.inf
        low = self.interval(tail)[0]
        # A further loss made of more lumps would also add variance. Allowing for it gives a quadratic, as in Wilson's.
        shift = z_quantile(tail) ** 2 * self.lump / 2
        lumpy = self.value - shift - math.hypot(shift, self.value - low) if shift else low
        if not self.collapse:
            return lumpy
        # A gain offsets unseen failures only as far as it is proven.
        return min(lumpy, min(self.value, max(low, 0)) - self.collapse * unseen_share(self.tasks, tail))

    def mapped(self, change: Callable[[float], float], slope: float) -> "Difference":
        """The same difference on another scale, which is `slope` times as fine near 0."""
        original = self.interval

        def interval(tail: float) -> tuple[float, float]:
            assert original
            low, high = sorted(map(change, original(tail)))
            return low, high

        return replace(
            self,
            value=None if self.value is None else change(self.value),
            interval=interval if original else None,
            collapse=self.collapse * abs(slope),
            lump=self.lump * max(slope, 0),
        )

    def scaled(self, factor: float) -> "Difference":
        return self.mapped(lambda value: value * factor, factor)

    def lowered(self, by: float) -> "Difference":
        """Lowered by an amount that is not known, which is given as infinity, it has no value left."""
        return self.mapped(lambda value: value - by, 1) if math.isfinite(by) else Difference()


def from_task_terms(value: float, terms: ArrayLike, collapse: float, freedom: int | None = None) -> Difference:
    """The t interval of a difference whose error is a sum of one centred term for each task."""
    influences = np.asarray(terms, float)
    tasks = len(influences)
    if tasks < 2:
        return Difference(value, tasks=tasks)
    error = standard_error(influences)
    has_spread = error > _NO_SPREAD * collapse

    def interval(tail: float) -> tuple[float, float]:
        reach = t_quantile(freedom or tasks - 1, tail) * error if has_spread else collapse * unseen_share(tasks, tail)
        return value - reach, value + reach

    lump = max(-float((np.square(influences / error) * influences).sum()), 0) if has_spread else 0
    return Difference(value, interval, None, tasks, collapse, lump)


def mean_difference(differences: Sequence[Difference]) -> Difference:
    """The mean of independent differences on one scale. Each end of its interval combines the same ends of theirs."""
    values = [difference.value for difference in differences if difference.value is not None]
    intervals = [difference.interval for difference in differences if difference.interval]
    count = len(differences)
    if not count or len(values) < count:
        return Difference()
    mean = fmean(values)
    if len(intervals) < count:
        return Difference(mean)

    def interval(tail: float) -> tuple[float, float]:
        lows, highs = zip(*(each(tail) for each in intervals), strict=True)
        return mean - math.dist(values, lows) / count, mean + math.dist(values, highs) / count

    variances = [(value - each(TAIL)[0]) ** 2 for value, each in zip(values, intervals, strict=True)]
    lump = fmean([each.lump for each in differences], variances) / count if any(variances) else 0
    tasks = sum(each.tasks for each in differences)
    return Difference(mean, interval, None, tasks, fmean(each.collapse for each in differences), lump)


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


@dataclass(frozen=True)
class Measured:
    """A value, its standard error, and the degrees of freedom behind that error."""

    value: float
    error: float
    freedom: float = math.inf

    def interval(self, tail: float) -> tuple[float, float]:
        quantile = z_quantile(tail) if self.freedom == math.inf else t_quantile(max(int(self.freedom), 1), tail)
        return self.value - quantile * self.error, self.value + quantile * self.error

    def estimate(self) -> Estimate:
        return Estimate(self.value, self.interval(TAIL))


def largest_error(mean: float, low: float, high: float, questions: int) -> float:
    """What the standard error of a mean is at most: the one it has when each question scores `low` or `high`.

    Two scores are added at either end, so that a perfect run does not get an error of zero.
    """
    share = min(max((mean - low) / (high - low), 0), 1)
    share = (share * questions + 2) / (questions + 4)
    return (high - low) * math.sqrt(share * (1 - share) / questions)


def across_runs(values: Sequence[float]) -> Measured:
    return Measured(fmean(values), stdev(values) / math.sqrt(len(values)), len(values) - 1)


def compare_summaries(baseline: Measured, candidate: Measured) -> Difference:
    """Candidate minus baseline, with Welch's interval. Without any error on either side there is no interval."""
    value, error = candidate.value - baseline.value, math.hypot(baseline.error, candidate.error)
    if not error:
        return Difference(value)
    inverse_freedom = sum((side.error / error) ** 4 / side.freedom for side in (baseline, candidate))
    # The small addition keeps a whole number of degrees from being rounded down.
    freedom = 1 / inverse_freedom + 1e-9 if inverse_freedom else math.inf
    return Difference(value, Measured(value, error, freedom).interval)
