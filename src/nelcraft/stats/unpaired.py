"""Errors and differences where only summaries are left, so that nothing can be paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from nelcraft.stats.estimate import Estimate, Z, t_quantile


@dataclass(frozen=True)
class Measured:
    """A value, its standard error, and the degrees of freedom behind that error."""

    value: float
    error: float
    freedom: float = math.inf

    def estimate(self) -> Estimate:
        reach = self.error * (Z if self.freedom == math.inf else t_quantile(max(int(self.freedom), 1)))
        return Estimate(self.value, (self.value - reach, self.value + reach))


def largest_error(mean: float, low: float, high: float, questions: int) -> float:
    """What the standard error of a mean is at most: the one it has when each question scores `low` or `high`.

    Two scores are added at either end, so that a perfect run does not get an error of zero.
    """
    share = min(max((mean - low) / (high - low), 0), 1)
    share = (share * questions + 2) / (questions + 4)
    return (high - low) * math.sqrt(share * (1 - share) / questions)


def across_runs(values: Sequence[float]) -> Measured:
    return Measured(fmean(values), stdev(values) / math.sqrt(len(values)), len(values) - 1)


def welch_difference(baseline: Measured, candidate: Measured) -> Estimate:
    error = math.hypot(baseline.error, candidate.error)
    unsureness = sum((side.error / error) ** 4 / side.freedom for side in (baseline, candidate))
    # The small addition keeps a whole number of degrees from being rounded down.
    freedom = 1 / unsureness + 1e-9 if unsureness else math.inf
    return Measured(candidate.value - baseline.value, error, freedom).estimate()
