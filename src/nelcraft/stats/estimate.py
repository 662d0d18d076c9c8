"""A value with its 95% interval, and the intervals of means."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

TAIL = 0.025
Z = NormalDist().inv_cdf(1 - TAIL)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. Each is null where the data cannot give it."""

    value: float | None = None
    ci95: tuple[float, float] | None = None

    def mapped(self, increasing: Callable[[float], float]) -> "Estimate":
        """The same estimate on another scale."""
        if self.value is None:
            return self
        return Estimate(increasing(self.value), self.ci95 and (increasing(self.ci95[0]), increasing(self.ci95[1])))


def from_influences(value: float, influences: Sequence[float]) -> Estimate:
    """The t interval of an estimate whose error is the sum of one centred term a task."""
    tasks = len(influences)
    if tasks < 2:
        return Estimate(value)
    from scipy.special import stdtrit

    half_width = float(stdtrit(tasks - 1, 1 - TAIL)) * math.sqrt(tasks / (tasks - 1)) * math.hypot(*influences)
    return Estimate(value, (value - half_width, value + half_width))


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean of one value a task, with its t interval."""
    if not values:
        return Estimate()
    mean = fmean(values)
    return from_influences(mean, [(value - mean) / len(values) for value in values])


def root(decreasing: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(decreasing, low, high, xtol=1e-12))
