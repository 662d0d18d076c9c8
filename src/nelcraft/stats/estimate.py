"""A value with its 95% interval, and the intervals of means."""

import functools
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
    half_width = t_quantile(tasks - 1) * math.sqrt(tasks / (tasks - 1)) * math.hypot(*influences)
    return Estimate(value, (value - half_width, value + half_width))


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean of one value a task, with its t interval."""
    if not values:
        return Estimate()
    mean = fmean(values)
    return from_influences(mean, [(value - mean) / len(values) for value in values])


def root(decreasing: Callable[[float], float], low: float, high: float) -> float:
    """Where a decreasing function crosses zero, by bisection."""
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if decreasing(middle) > 0 else (low, middle)
    return (low + high) / 2


@functools.cache
def t_quantile(freedom: int) -> float:
    """The 97.5th percentile of Student's t.

    Importing SciPy for this takes longer than scoring 220 long transcripts. The tests hold it to SciPy's.
    """
    if freedom > 1000:
        return Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)
    return root(lambda t: 1 - 2 * TAIL - _t_mass_within(t, freedom), Z, 13)


def _t_mass_within(t: float, freedom: int) -> float:
    """P(|T| < t), which for whole degrees of freedom is a finite series."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    series, term = 0.0, math.sin(angle) * math.cos(angle) ** odd
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + series) * 2 / math.pi if odd else series
