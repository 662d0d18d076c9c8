"""Stopping early: after how many tasks to look, and how strong the evidence must be at each look."""

import functools
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

from nelcraft.stats.estimate import TAIL, root
from nelcraft.stats.verdict import Verdict

SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
FEWEST_TASKS = 30
# By a share t of the tasks, t ** power of the error rate is spent. An early PASS is harder to get than an early FAIL.
_PASS_POWER, _FAIL_POWER = 2, 1
_GRID_STEPS = 80


class Look(NamedTuple):
    """The first `tasks` of the shuffled order, and the tail probability for each verdict. A tail of 0 forbids it."""

    tasks: int
    pass_tail: float
    fail_tail: float


def looks(tasks: int, benchmarks: int = 1, *, capped: bool = False, early_pass: bool = True) -> tuple[Look, ...]:
    """The looks at one benchmark of a study. The last is at all its tasks.

    Among several benchmarks an early look can only FAIL, and they share that error rate, with the mean if `capped`.
    """
    fail_rate = TAIL if benchmarks == 1 else TAIL / (benchmarks + capped)
    sizes = [math.ceil(tasks * share) for share in SHARES]
    if sizes[-2] < FEWEST_TASKS:
        return (Look(tasks, TAIL, fail_rate),)
    fail_tails = map(_tail, bounds(fail_rate, _FAIL_POWER))
    if benchmarks == 1 and early_pass:
        pass_tails = list(map(_tail, bounds(TAIL, _PASS_POWER)))
    else:
        pass_tails = [0.0] * (len(SHARES) - 1) + [TAIL]
    return tuple(look for look in map(Look, sizes, pass_tails, fail_tails) if look.tasks >= FEWEST_TASKS)


def first_verdict(
    planned: Sequence[Look], complete: int, verdict_at: Callable[[Look], Verdict | None]
) -> tuple[Verdict | None, Look] | None:
    """The verdict of the first look that crosses a bound, or of the last look. None while more tasks are needed.

    `complete` counts the tasks from the start of the order that have every repeat scored on both sides.
    `verdict_at` judges only the look's own tasks. So the verdict does not depend on when it is asked for.
    """
    for look in planned:
        if look.tasks > complete:
            break
        verdict = verdict_at(look)
        if verdict in ("PASS", "FAIL") or look == planned[-1]:
            return verdict, look
    return None


@functools.cache
def bounds(error_rate: float, power: int) -> tuple[float, ...]:
    """The z that must be exceeded at each of SHARES, so that `error_rate * share ** power` is spent by then.

    This follows the density of the running sum over the paths that have not crossed yet, by Simpson's rule.
    """
    found = []
    paths = [(0.0, 1.0)]
    for before, share in pairwise((0, *SHARES)):
        step = NormalDist(0, math.sqrt(share - before))
        bound = _crossed_by(paths, step, error_rate * (share**power - before**power))
        found.append(bound / math.sqrt(share))
        lowest = -5 * math.sqrt(share)
        width = (bound - lowest) / _GRID_STEPS
        simpson = [1, *[4, 2] * (_GRID_STEPS // 2 - 1), 4, 1]
        grid = [(lowest + index * width, factor * width / 3) for index, factor in enumerate(simpson)]
        paths = [(to, weight * sum(mass * step.pdf(to - at) for at, mass in paths)) for to, weight in grid]
    return tuple(found)


def _crossed_by(paths: Sequence[tuple[float, float]], step: NormalDist, probability: float) -> float:
    """The level that this much probability exceeds after one more step."""
    return root(lambda level: sum(mass * step.cdf(at - level) for at, mass in paths) - probability, 0, 10)


def _tail(z: float) -> float:
    return NormalDist().cdf(-z)
