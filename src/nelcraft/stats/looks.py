"""Stopping early: after how many tasks to look, and how strong the evidence must be at each look."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

from nelcraft.stats.estimate import TAIL, root
from nelcraft.stats.verdict import Evidence, Rates, Rule, Verdict, decide, usual_fail_tail

SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
FEWEST_TASKS = 30
# By a share t of the tasks, t ** power of the error rate is spent. An early PASS is harder to get than an early FAIL.
_PASS_POWER, _FAIL_POWER = 2, 1
# The error rates of all extensions of a study add up to this.
_RATE_OF_EXTENSIONS = 0.01
_GRID_STEPS = 80


class Look(NamedTuple):
    """The first `tasks` of one benchmark, and the tail probability for each verdict. A tail of 0 forbids it."""

    # None for a benchmark that has no shuffled order, and is taken as it is.
    tasks: int | None
    pass_tail: float
    fail_tail: float
    # It was within its limit at an earlier look.
    has_passed: bool = False

    def applied_to(self, evidence: Evidence) -> Evidence:
        return replace(evidence, tails=(self.pass_tail, self.fail_tail), has_passed=self.has_passed)


@dataclass(frozen=True)
class JointLook:
    """One look at the benchmarks of a study."""

    each: Mapping[str, Look] = field(default_factory=dict)
    rates: Rates = field(default_factory=Rates)
    # Its place in SHARES.
    number: int = len(SHARES) - 1


def pass_rate(extensions: int) -> float:
    """The chance of a false PASS that a study may spend: 2.5% at first, then 0.5%, 0.25% and so on."""
    return _RATE_OF_EXTENSIONS / 2**extensions if extensions else TAIL


def _is_small(tasks: int) -> bool:
    return math.ceil(tasks * SHARES[-2]) < FEWEST_TASKS


def tasks_at_looks(sizes: Mapping[str, int]) -> dict[int, dict[str, int]]:
    """For each look, by its place in SHARES, the tasks that it takes of each benchmark. The last takes all.

    A small benchmark runs ahead of its share. That ties the looks more closely together, so the bounds still hold.
    """

    def taken(tasks: int, share: float) -> int:
        return tasks if _is_small(tasks) else max(math.ceil(tasks * share), FEWEST_TASKS)

    largest = max(sizes.values(), default=0)
    return {
        number: {name: taken(tasks, share) for name, tasks in sizes.items()}
        for number, share in enumerate(SHARES)
        if share == 1 or math.ceil(largest * share) >= FEWEST_TASKS
    }


@dataclass(frozen=True)
class Schedule:
    """What the looks of a study depend on, besides the sizes of its benchmarks."""

    benchmarks: int = 1
    capped: bool = False
    early_pass: bool = True
    # How often the study was extended after it had given no PASS.
    extensions: int = 0
    # The same count for the benchmarks that later extensions left as they were. Their test is the one they had then.
    unchanged_since: dict[str, int] = field(default_factory=dict)

    def looks(self, sizes: Mapping[str, int], earlier: Mapping[str, Look] = {}) -> list[JointLook]:
        """At benchmarks that advance together, once the `earlier` ones are over. Nothing passes while any is absent.

        With a cap, the mean gets half the error rate of FAIL, and the benchmarks share the rest.
        """
        absent, largest = self.benchmarks - len(sizes) - len(earlier), max(sizes.values())
        shared = TAIL / 2 if self.capped else TAIL

        def tails(tasks: int, number: int, of_pass: float, of_fail: float) -> tuple[float, float]:
            if _is_small(tasks):
                return of_pass, of_fail
            fail_tail = _tail(bounds(of_fail, _FAIL_POWER)[number])
            if self.early_pass and not absent:
                return _tail(bounds(of_pass, _PASS_POWER)[number]), fail_tail
            return of_pass * (SHARES[number] == 1), fail_tail

        def look(number: int, taken: Mapping[str, int]) -> JointLook:
            own = {
                name: Look(taken[name], *tails(tasks, number, self._pass_rate(name), shared / self.benchmarks))
                for name, tasks in sizes.items()
            }
            of_mean = tails(largest, number, pass_rate(self.extensions), shared)
            return JointLook({**earlier, **own}, Rates(of_mean, absent), number)

        return [look(number, taken) for number, taken in tasks_at_looks(sizes).items()]

    def only_look(self, names: Iterable[str], earlier: Mapping[str, Look] = {}) -> JointLook:
        """At benchmarks that can be judged only when they are over."""
        fail_tail = usual_fail_tail(self.benchmarks, capped=self.capped)
        each = {**earlier, **{name: Look(None, self._pass_rate(name), fail_tail) for name in names}}
        return JointLook(each, Rates((pass_rate(self.extensions), fail_tail), self.benchmarks - len(each)))

    def last_pass_tail(self, tasks: int) -> float:
        """For a benchmark of this size. Its earlier looks have spent some of the error rate."""
        rate = pass_rate(self.extensions)
        return _tail(bounds(rate, _PASS_POWER)[-1]) if self.early_pass and not _is_small(tasks) else rate

    def _pass_rate(self, name: str) -> float:
        return pass_rate(self.unchanged_since.get(name, self.extensions))


def reached(planned: Iterable[JointLook], complete: Mapping[str, int]) -> Iterator[JointLook]:
    """`complete` counts each benchmark's tasks, from the start of its order, that have every repeat on both sides.

    A look does not wait for a benchmark that is far behind, as one that has failed is. It can then only FAIL another.
    """
    for look in planned:
        lacking = {name: tasks for name in complete if complete[name] < (tasks := look.each[name].tasks or 0)}
        if len(lacking) == len(complete) or any(2 * complete[name] >= tasks for name, tasks in lacking.items()):
            return
        rates = Rates((0, 0), look.rates.absent + len(lacking)) if lacking else look.rates
        yield replace(look, each={name: own for name, own in look.each.items() if name not in lacking}, rates=rates)


def verdicts(
    looks: Iterable[JointLook], evidence_at: Callable[[JointLook], Mapping[str, Evidence]], rule: Rule
) -> Iterator[tuple[JointLook, Verdict | None]]:
    """Each look with its verdict. The first PASS or FAIL is the study's, so it does not depend on when anyone asks."""
    passed: set[str] = set()
    for look in looks:
        evidence = evidence_at(look)
        each = {name: own._replace(has_passed=name in passed) for name, own in look.each.items()}
        judged = [own.applied_to(found) if (own := each.get(name)) else found for name, found in evidence.items()]
        decision = decide(judged, rule, rates=look.rates)
        passed |= {name for name, ruling in zip(evidence, decision.each, strict=True) if ruling.on_score == "PASS"}
        yield replace(look, each=each), decision.overall.verdict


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
