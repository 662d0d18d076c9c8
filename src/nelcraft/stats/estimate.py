"""A value with its 95% interval, and the intervals of means."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from nelcraft.stats.arrays import Array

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


def standard_error(influences: Array) -> float:
    """The standard error of an estimate whose error is a sum of one centred term for each task."""
    return math.sqrt(len(influences) / (len(influences) - 1) * np.square(influences).sum())


def from_influences(value: float, influences: Array) -> Estimate:
    """The t interval of an estimate whose error is a sum of one centred term for each task."""
    if len(influences) < 2:
        return Estimate(value)
    half_width = t_quantile(len(influences) - 1) * standard_error(influences)
    return Estimate(value, (value - half_width, value + half_width))


def mean_of(values: ArrayLike) -> Estimate:
    """The mean of one value for each task, with its t interval. For rewards, use `rewards.mean_reward`."""
    each = np.asarray(values, float)
    if not each.size:
        return Estimate()
    mean = float(each.mean())
    return from_influences(mean, (each - mean) / each.size)


def unseen_share(tasks: float, tail: float = TAIL) -> float:
    """The largest share of tasks that could behave in a way that none of these did: about 3.7 / tasks."""
    return 1 - math.pow(tail, 1 / tasks)


def without_spread(share: float, tasks: float, tail: float = TAIL) -> tuple[float, float]:
    """The interval of a score from 0 to 1 on which all tasks agree: unseen tasks could score 0, or 1."""
    unseen = unseen_share(tasks, tail)
    return share * (1 - unseen), share + (1 - share) * unseen


def root(decreasing: Callable[[float], float], low: float, high: float) -> float:
    """Where a decreasing function crosses zero, by bisection."""
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if decreasing(middle) > 0 else (low, middle)
    return (low + high) / 2


def z_quantile(tail: float) -> float:
    """The value that a standard normal variable exceeds with probability `tail`."""
    return -NormalDist().inv_cdf(tail)


@functools.cache
def t_quantile(freedom: int, tail: float = TAIL) -> float:
    """The value that Student's t exceeds with probability `tail`.

    Importing SciPy for this takes longer than scoring 220 long transcripts. The tests check it against SciPy's.
    """
    z = z_quantile(tail)
    if freedom > 1000:
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return root(lambda t: 1 - 2 * tail - _t_mass_within(t, freedom), z, 1 / tail)


def _t_mass_within(t: float, freedom: int) -> float:
    """P(|T| < t), which for whole degrees of freedom is a finite series."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    series, term = 0.0, math.sin(angle) * math.cos(angle) ** odd
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + series) * 2 / math.pi if odd else series
