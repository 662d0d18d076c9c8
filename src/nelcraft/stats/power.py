"""Before a run: how wide the intervals will be, and the chance that a model with no loss passes."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from nelcraft.stats.estimate import TAIL, root, t_quantile, unseen_share
from nelcraft.stats.looks import Schedule
from nelcraft.stats.paired import tango
from nelcraft.stats.rewards import few_differ
from nelcraft.stats.verdict import MOST_REPEATS

WANTED_CHANCE = 0.8
_NORMAL = NormalDist()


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
