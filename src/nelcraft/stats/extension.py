"""After INCONCLUSIVE: the smallest run that is likely to decide, from the differences and the spread so far."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import TAIL, Z
from nelcraft.stats.looks import Look
from nelcraft.stats.paired import noise_share
from nelcraft.stats.power import clearing
from nelcraft.stats.rewards import Rewards, Weighting
from nelcraft.stats.verdict import MOST_REPEATS, Evidence, Rule

# The chance of a verdict that an extension should have, and the least at which one is still advised.
WANTED_CHANCES = (0.7, 0.5)
# From one size to the next.
_STEP = 1.2
_NORMAL = NormalDist()
_NO_ERROR = 1e-9


@dataclass(frozen=True)
class Size:
    """One way to run a benchmark."""

    # Its rollouts, in all.
    cost: int
    # The variance of the difference, and the number of independent tasks, as multiples of the present ones.
    variance: float = 1
    tasks: float = 1


@dataclass(frozen=True)
class Growth:
    """What a benchmark shows so far, and the sizes that it could have. They rise, and the first is the present one."""

    evidence: Evidence
    sizes: Sequence[Size]
    # The last look of the extended study.
    look: Look
    # Whether it is within its limit now. It stays so unless it grows.
    has_passed: bool
    # The baseline's score. With repeats, the interval no longer allows by itself for tasks that fail outright.
    collapse: float = 0


def paired_noise(baseline: Rewards, candidate: Rewards, weighting: Weighting) -> float | None:
    """The share of the variance that repeats shrink. It is taken from pairs of samples, since those share a seed."""
    if np.array_equal(baseline.owner, candidate.owner):
        differences = Rewards(candidate.values - baseline.values, baseline.owner)
        return noise_share(Rewards(0 * baseline.values, baseline.owner), differences, weighting)
    return noise_share(baseline, candidate, weighting)


def with_more_repeats(tasks: int, repeats: int, noise: float | None, *, best_case: bool = False) -> dict[int, Size]:
    """By their repeats. A share of noise that is not known is taken to be all of the variance.

    It is a ratio of two estimated variances, and `best_case` takes the upper end of its interval.
    """
    share = 1 if noise is None else noise
    if best_case and repeats > 1:
        share = min(share * math.exp(Z * math.sqrt(2 * repeats / (repeats - 1) / tasks)), 1)
    counts = _steps(repeats, MOST_REPEATS if share else repeats)
    return {count: Size(tasks * count, 1 - share * (1 - repeats / count)) for count in counts}


def with_more_tasks(tasks: int, repeats: int, most: int) -> dict[int, Size]:
    return {count: Size(count * repeats, tasks / count, count / tasks) for count in _steps(tasks, most)}


def _steps(count: int, most: int) -> Iterator[int]:
    yield count
    while count < most:
        yield (count := min(math.ceil(count * _STEP), most))


def cheapest_growth(
    benchmarks: Sequence[Growth], rule: Rule, mean_tails: tuple[float, float], wanted: float
) -> tuple[list[int], float] | None:
    """Which size of each benchmark, and the chance of PASS or FAIL with these. None if none has the chance wanted.

    A benchmark that has passed must pass again if it grows at all, so the search also starts with those left alone.
    """
    forecast = _Forecast(benchmarks, rule, mean_tails)

    def cost(chosen: Sequence[int]) -> int:
        return sum(each.sizes[size].cost for each, size in zip(benchmarks, chosen, strict=True))

    def shrunk(chosen: list[int]) -> list[int]:
        """Each step shrinks the benchmark that gives up the least chance for each rollout saved."""
        while True:
            chance, steps = forecast.chance(chosen), []
            for at in (at for at, size in enumerate(chosen) if size):
                smaller, sizes = [*chosen[:at], chosen[at] - 1, *chosen[at + 1 :]], benchmarks[at].sizes
                if any(smaller) and (left := forecast.chance(smaller)) >= wanted:
                    steps.append(((chance - left) / (sizes[chosen[at]].cost - sizes[smaller[at]].cost), smaller))
            if not steps:
                return chosen
            chosen = min(steps)[1]

    largest = [len(each.sizes) - 1 for each in benchmarks]
    starts = largest, [0 if each.has_passed else size for each, size in zip(benchmarks, largest, strict=True)]
    found = [shrunk(start) for start in starts if any(start) and forecast.chance(start) >= wanted]
    return (best := min(found, key=cost), forecast.chance(best)) if found else None


class _Forecast:
    """The true difference is as uncertain as its interval says, so the estimate moves by what its variance loses."""

    def __init__(self, benchmarks: Sequence[Growth], rule: Rule, mean_tails: tuple[float, float]) -> None:
        self._rule, self._mean_tails = rule, mean_tails
        self._terms = [np.array([self._terms_at(each, size) for size in each.sizes]) for each in benchmarks]

    def _terms_at(self, benchmark: Growth, size: Size) -> list[float]:
        """Logarithms of the chances that it passes and does not fail, and its parts of the mean. They all add up."""
        evidence, look, shrinking = benchmark.evidence, benchmark.look, math.sqrt(size.variance)
        cautious, hopeful = evidence.cautious_gain or evidence.gain, evidence.hopeful_gain or evidence.gain
        error = math.fsum(_reaches(evidence.gain, TAIL)) / (2 * Z)
        move = max(error * math.sqrt(1 - size.variance), _NO_ERROR)
        collapse = benchmark.collapse if size.variance < 1 and size.tasks == 1 else evidence.gain.collapse
        limit, tasks = self._rule.limit or 0, evidence.gain.tasks * size.tasks
        low, high = cautious.value or 0, hopeful.value or 0
        down, up = _reaches(cautious, look.pass_tail)[0], _reaches(hopeful, look.fail_tail)[1]
        passes = clearing(limit, down * shrinking, 0 if self._rule.cap else collapse, tasks, look.pass_tail, low, move)
        stands = _NORMAL.cdf((high + up * shrinking + limit) / move)
        if size == benchmark.sizes[0]:
            passes, stands = benchmark.has_passed, 1
        of_mean = _reaches(cautious, self._mean_tails[0])[0], _reaches(hopeful, self._mean_tails[1])[1]
        logarithms = [math.log(max(each, _NO_ERROR)) for each in (passes, stands)]
        return [*logarithms, low, high, move**2, *(each**2 * size.variance for each in of_mean), collapse, tasks]

    def chance(self, chosen: Sequence[int]) -> float:
        totals = np.sum([terms[size] for terms, size in zip(self._terms, chosen, strict=True)], axis=0)
        passes, stands = np.exp(totals[:2])
        if self._rule.cap is not None and (margin := self._rule.margin):
            low, high, move, down, up, collapse = np.r_[totals[2:4], np.sqrt(totals[4:7]), totals[7]] / len(chosen)
            passes *= clearing(margin, down, collapse, totals[8], self._mean_tails[0], low, move)
            stands *= _NORMAL.cdf((high + up + margin) / move)
        return float(min(passes + 1 - stands, 1))


def _reaches(gain: Difference, tail: float) -> tuple[float, float]:
    """How far the interval reaches down, and up."""
    assert gain.interval
    low, high = gain.interval(tail)
    return (gain.value or 0) - low, high - (gain.value or 0)
