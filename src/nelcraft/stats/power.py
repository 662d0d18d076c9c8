"""The chance of a verdict, and the cheapest run that is likely to give one.

Before a run, that follows from a `Design`. After INCONCLUSIVE, it follows from each benchmark's `Growth`.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

import numpy as np

from nelcraft.stats.difference import Difference, noise_share, tango
from nelcraft.stats.estimate import TAIL, Z, root, t_quantile, unseen_share
from nelcraft.stats.looks import Look, Schedule
from nelcraft.stats.rewards import Rewards, Weighting, few_differ
from nelcraft.stats.verdict import MOST_REPEATS, Evidence, Rule

WANTED_CHANCE = 0.8
_NORMAL = NormalDist()
# The chance of a verdict that an extension should have, and the least at which one is still advised.
WANTED_CHANCES = (0.7, 0.5)
# From one size to the next.
_STEP = 1.2
_NO_ERROR = 1e-9


@dataclass(frozen=True)
class Design:
    """One benchmark as it will be run on both sides, on a scale of 0 to 1."""

    tasks: int
    repeats: int
    # The variance of one sample's reward within a task. For rewards of 0 or 1 it is the mean of p(1 - p).
    variance: float
    # The baseline's score.
    score: float
    binary: bool = True
    # At temperature 0 every repeat is the same, so only more tasks help.
    greedy: bool = False
    # Its repeats cannot be changed.
    fixed: bool = False
    # The probability in the lower tail at which PASS is decided. Looks on the way make it smaller.
    pass_tail: float = TAIL
    # Where `tasks` counts clusters, such as the copies of a question: how many rows each has on average.
    rows_per_task: float = 1

    @property
    def attempts(self) -> float:
        return self.repeats * self.rows_per_task

    @property
    def error(self) -> float:
        """The standard error of the paired difference."""
        return math.sqrt(2 * max(self.variance, 1e-6) / (self.tasks * (1 if self.greedy else self.attempts)))

    @property
    def uses_tango(self) -> bool:
        differing = self.tasks * (1 - (1 - 2 * min(self.variance, 0.25)) ** self.attempts)
        return self.binary and (self.greedy or self.attempts == 1 or few_differ(round(differing), self.tasks))

    @property
    def collapse(self) -> float:
        return 0 if self.uses_tango else self.score

    @property
    def unseen_loss(self) -> float:
        """What tasks that fail completely could cost, though none of them is among these."""
        return self.collapse * unseen_share(self.tasks, self.pass_tail)


@functools.lru_cache(maxsize=4096)
def half_width(design: Design, tail: float = TAIL) -> float:
    """How far the interval of the difference is expected to reach on each side."""
    if design.tasks < 2:
        return 1
    if not design.uses_tango:
        return t_quantile(design.tasks - 1, tail) * design.error
    changed = design.tasks * design.variance
    return tango(changed, changed, design.tasks, tail)[1]


def pass_chance(designs: Sequence[Design], margin: float, cap: float | None = None) -> float:
    """The chance of an overall PASS for a candidate that is exactly as good as the baseline."""
    if cap is None or len(designs) == 1:
        limit = min(margin, cap or margin)
        return math.prod(
            clearing(limit, half_width(each, each.pass_tail), each.collapse, each.tasks, each.pass_tail, 0, each.error)
            for each in designs
        )
    # Given that each benchmark clears the cap, its difference is a normal variable cut off from below.
    all_clear, shift, variance = 1.0, 0.0, 0.0
    for design in designs:
        cut = (half_width(design, design.pass_tail) - cap) / design.error
        clears = _above(cut)
        if not clears:
            return 0
        hazard = _NORMAL.pdf(cut) / clears
        all_clear *= clears
        shift += design.error * hazard
        variance += design.error**2 * max(1 + cut * hazard - hazard**2, 1e-9)
    count, tail = len(designs), min(each.pass_tail for each in designs)
    reach = math.hypot(*(half_width(each, tail) for each in designs)) / count
    collapse, tasks = fmean(each.collapse for each in designs), sum(each.tasks for each in designs)
    return all_clear * clearing(margin, reach, collapse, tasks, tail, shift / count, math.sqrt(variance) / count)


def early_pass_chances(
    designs: Mapping[str, Design], schedule: Schedule, margin: float, cap: float | None = None
) -> dict[float, float]:
    """By the share of the rollouts that each early look takes: the chance that a lossless model has passed by then."""
    chances, rollouts = {}, sum(each.tasks * each.attempts for each in designs.values())
    for look in schedule.looks({name: each.tasks for name, each in designs.items()})[:-1]:
        parts = [
            replace(designs[name], tasks=own.tasks or 0, pass_tail=own.pass_tail) for name, own in look.each.items()
        ]
        if all(each.pass_tail for each in parts):
            chances[sum(each.tasks * each.attempts for each in parts) / rollouts] = pass_chance(parts, margin, cap)
    return chances


def clearing(
    margin: float, reach: float, collapse: float, tasks: float, tail: float, mean: float, error: float
) -> float:
    """The chance that a normally distributed difference passes; see `Difference.worst_case`."""
    unseen = collapse * unseen_share(tasks, tail)
    needed = max(reach, unseen) - margin if margin > unseen else reach + unseen - margin
    return _above((needed - mean) / error)


def _above(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def cheapest_repeats(designs: Sequence[Design], margin: float, cap: float | None = None) -> tuple[int, ...] | None:
    """Repeats for each benchmark, no fewer than now, that reach WANTED_CHANCE. None if MOST_REPEATS would not.

    Each step adds repeats where they raise the chance most for each extra rollout.
    """

    def with_repeats(repeats: Sequence[int]) -> float:
        return pass_chance([replace(each, repeats=n) for each, n in zip(designs, repeats, strict=True)], margin, cap)

    most = [each.repeats if each.greedy or each.fixed else max(each.repeats, MOST_REPEATS) for each in designs]
    if with_repeats(most) < WANTED_CHANCE:
        return None
    repeats = [each.repeats for each in designs]

    def raised(index: int, by: int) -> list[int]:
        return [n + by * (at == index) for at, n in enumerate(repeats)]

    def worth(index: int) -> float:
        gain = math.log(max(with_repeats(raised(index, 1)), 1e-300) / max(chance, 1e-300))
        return gain / designs[index].tasks

    while (chance := with_repeats(repeats)) < WANTED_CHANCE:
        repeats = raised(max((at for at, n in enumerate(repeats) if n < most[at]), key=worth), 1)
    # The last step may have made some of the earlier ones unnecessary.
    for index in sorted(range(len(designs)), key=lambda at: -designs[at].tasks):
        while repeats[index] > designs[index].repeats and with_repeats(raised(index, -1)) >= WANTED_CHANCE:
            repeats = raised(index, -1)
    return tuple(repeats)


def smallest_limits(designs: Sequence[Design], margin: float, cap: float | None = None) -> tuple[float, float | None]:
    """The margin at which these designs reach WANTED_CHANCE. The cap grows with it only if it has to."""

    def rounded_up(limit: float) -> float:
        return math.ceil(limit * 1000 - 1e-6) / 1000

    if cap is None or pass_chance(designs, cap, cap) >= WANTED_CHANCE:
        return rounded_up(root(lambda wider: WANTED_CHANCE - pass_chance(designs, wider, cap), margin, 2)), cap
    # A little room above the wanted chance is left for the condition on the mean.
    wider_cap = rounded_up(root(lambda wider: WANTED_CHANCE + 0.02 - pass_chance(designs, wider, wider), cap, 2))
    return smallest_limits(designs, margin, wider_cap)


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
