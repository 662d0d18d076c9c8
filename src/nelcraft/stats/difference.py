"""A difference between two models, with what a verdict needs: its interval at any error rate, and its worst case."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nelcraft.stats.estimate import TAIL, Estimate, standard_error, t_quantile, unseen_share, z_quantile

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
