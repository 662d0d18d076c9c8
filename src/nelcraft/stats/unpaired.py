"""Errors and differences where only summaries are left, so that nothing can be paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import TAIL, Estimate, t_quantile, z_quantile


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
