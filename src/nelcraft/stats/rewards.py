"""One run's score from its tasks' rewards: a plain mean, a ratio of sums, or a macro average."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from nelcraft.stats.estimate import Estimate, Z, standard_error, t_quantile, without_spread

# For each task, the rewards of its repeats.
Repeats = Sequence[Sequence[float]]


class WeightedMean(NamedTuple):
    value: float
    # Each task's share of the error.
    influences: list[float]
    # Degrees of freedom. They are fewer when a few heavy tasks make most of the error.
    freedom: int
    # The number of equally weighted tasks that would be as precise.
    effective_tasks: float


@dataclass(frozen=True)
class Weighting:
    """How tasks make up a headline. Each sequence has one entry for each task, in the tasks' order.

    For a ratio of sums, a task's reward is its own ratio and its weight is its denominator.
    With groups, the headline is the plain mean of the groups' means.
    """

    weights: Sequence[float] | None = None
    groups: Sequence[Hashable] | None = None

    @cached_property
    def is_equal(self) -> bool:
        return len(set(self.weights or ())) < 2 and len(set(self.groups or ())) < 2

    def mean(self, values: Sequence[float]) -> WeightedMean:
        tasks = len(values)
        if self.is_equal:
            mean = math.fsum(values) / tasks
            return WeightedMean(mean, [(value - mean) / tasks for value in values], tasks - 1, tasks)
        weights = self.weights if self.weights and any(self.weights) else [1] * tasks
        rows = [row for row in zip(self.groups or [None] * tasks, weights, values, strict=True) if row[1]]
        sizes = Counter(group for group, _, _ in rows)
        totals, means = dict.fromkeys(sizes, 0.0), dict.fromkeys(sizes, 0.0)
        for group, weight, value in rows:
            totals[group] += weight
            means[group] += weight * value
        means = {group: total / totals[group] for group, total in means.items()}
        mean = math.fsum(means.values()) / len(means)
        # A group of one task shows no spread of its own, so its distance from the other groups stands in.
        centres = {group: means[group] if size > 1 else mean for group, size in sizes.items()}
        shares = [weight / totals[group] / len(totals) for group, weight, _ in rows]
        # Centring uses up one task of each group, and `standard_error` allows for only one in all.
        lost = {group: (1 - 1 / len(rows)) * size / (size - 1) if size > 1 else 1 for group, size in sizes.items()}
        influences = [
            share * (value - centres[group]) * math.sqrt(lost[group])
            for share, (group, _, value) in zip(shares, rows, strict=True)
        ]
        squares = math.hypot(*shares) ** 2
        freedom = round(squares**2 / sum(share**4 for share in shares)) - sum(size > 1 for size in sizes.values())
        return WeightedMean(mean, influences, max(freedom, 1), 1 / squares)


EQUAL = Weighting()


def task_means(tasks: Repeats) -> list[float]:
    return [math.fsum(task) / len(task) for task in tasks]


def are_binary(tasks: Repeats) -> bool:
    return set(chain.from_iterable(tasks)) <= {0, 1}


def few_differ(differing: int, tasks: int) -> bool:
    """Whether too few tasks differ for a t interval, which learns its width from them."""
    return differing < min(10, tasks / 2)


def wilson(share: float, tasks: float) -> tuple[float, float]:
    """Wilson's score interval for a proportion."""
    pull = Z**2 / tasks
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return 0.0 if share <= 0 else centre - reach, 1.0 if share >= 1 else centre + reach


def mean_reward(tasks: Repeats, weighting: Weighting = EQUAL) -> Estimate:
    """A run's score with its 95% interval, which has some width and, for rewards from 0 to 1, stays in that range."""
    if not tasks:
        return Estimate()
    means = task_means(tasks)
    value, influences, freedom, effective_tasks = weighting.mean(means)
    if len(influences) < 2:
        return Estimate(value)
    zeros, ones = means.count(0), means.count(1)
    if are_binary(tasks) and (zeros + ones == len(means) or few_differ(len(means) - max(zeros, ones), len(means))):
        return Estimate(value, wilson(value, effective_tasks))
    lowest, highest = min(means), max(means)
    error = standard_error(influences)
    bottom, top = min(lowest, 0), max(highest, 1)
    if error < 1e-10 * (top - bottom):
        low, high = without_spread((value - bottom) / (top - bottom), effective_tasks)
        return Estimate(value, (bottom + low * (top - bottom), bottom + high * (top - bottom)))
    reach = t_quantile(freedom) * error
    if lowest >= 0 and highest <= 1:
        return Estimate(value, (max(value - reach, 0.0), min(value + reach, 1.0)))
    return Estimate(value, (value - reach, value + reach))
