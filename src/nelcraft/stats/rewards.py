"""One run's score from its tasks' rewards: a plain mean, a ratio of sums, a macro average, or Bayes@N."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np

from nelcraft.stats.arrays import Array, numbered, sums_by
from nelcraft.stats.estimate import Estimate, Z, standard_error, t_quantile, without_spread


@dataclass(frozen=True, eq=False)
class Rewards:
    """The rewards of all repeats of some tasks. `owner` gives each reward's task, and every task has a reward."""

    values: Array
    owner: Array

    @staticmethod
    def of(tasks: Sequence[Sequence[float]]) -> "Rewards":
        """From the rewards of each task."""
        sizes = np.array([len(task) for task in tasks], int)
        return Rewards(np.array(list(chain.from_iterable(tasks)), float), np.repeat(np.arange(len(tasks)), sizes))

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.owner)

    @cached_property
    def means(self) -> Array:
        means: Array = sums_by(self.owner, self.values) / self.counts
        return means

    @property
    def are_binary(self) -> bool:
        return is_binary(self.values)


class WeightedMean(NamedTuple):
    value: float
    # Each task's share of the error.
    influences: Array
    # Degrees of freedom. They are fewer when a few heavy tasks make most of the error.
    freedom: int
    # The number of equally weighted tasks that would be as precise.
    effective_tasks: float


@dataclass(frozen=True, eq=False)
class Weighting:
    """How tasks make up a headline. Each array has one entry for each task, in the tasks' order.

    For a ratio of sums, a task's reward is its own ratio and its weight is its denominator.
    With groups, the headline is the plain mean of the groups' means.
    Tasks with the same number in `clusters` are not independent, so an interval counts them as one heavier task.
    """

    weights: Array | None = None
    groups: Array | None = None
    clusters: Array | None = None

    @cached_property
    def is_equal(self) -> bool:
        """Whether all tasks weigh the same."""
        return all(each is None or (each == each[:1]).all() for each in (self.weights, self.groups))

    def _weights_of(self, tasks: int) -> Array:
        return self.weights if self.weights is not None and self.weights.any() else np.ones(tasks)

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """Each task's cluster, and each cluster's first task. A cluster that spans groups is split."""
        assert self.clusters is not None
        return numbered(self.clusters) if self.groups is None else numbered(self.clusters, self.groups)

    @cached_property
    def of_clusters(self) -> "Weighting":
        """The weighting of the values that `by_cluster` gives."""
        if self.clusters is None:
            return self
        unit, first = self._units
        return Weighting(
            sums_by(unit, self._weights_of(len(unit))), None if self.groups is None else self.groups[first]
        )

    def by_cluster(self, values: Array) -> Array:
        if self.clusters is None:
            return values
        unit, _ = self._units
        weights = self._weights_of(len(unit))
        totals = sums_by(unit, weights)
        means: Array = sums_by(unit, weights * values) / np.where(totals > 0, totals, 1)
        return means

    def mean(self, values: Array) -> WeightedMean:
        if self.clusters is not None:
            return self.of_clusters.mean(self.by_cluster(values))
        tasks = len(values)
        if self.is_equal:
            mean = float(values.mean())
            return WeightedMean(mean, (values - mean) / tasks, tasks - 1, tasks)
        weights = self._weights_of(tasks)
        kept = weights != 0
        weights, values = weights[kept], values[kept]
        group = np.zeros(len(values), int) if self.groups is None else numbered(self.groups[kept])[0]
        sizes, totals = np.bincount(group), sums_by(group, weights)
        means = sums_by(group, weights * values) / totals
        mean = float(means.mean())
        # A group of one task shows no spread of its own, so its distance from the other groups stands in.
        centres = np.where(sizes > 1, means, mean)
        shares = weights / totals[group] / len(totals)
        # Centring uses up one task of each group, and `standard_error` allows for only one in all.
        lost = np.where(sizes > 1, (1 - 1 / len(values)) * sizes / np.maximum(sizes - 1, 1), 1)
        influences = shares * (values - centres[group]) * np.sqrt(lost[group])
        squares = float(np.square(shares).sum())
        freedom = round(squares**2 / float(np.square(np.square(shares)).sum())) - int((sizes > 1).sum())
        return WeightedMean(mean, influences, max(freedom, 1), 1 / squares)


EQUAL = Weighting()


def is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def few_differ(differing: int, tasks: int) -> bool:
    """Whether too few tasks differ for a t interval, which learns its width from them."""
    return differing < min(10, tasks / 2)


def wilson(share: float, tasks: float) -> tuple[float, float]:
    """Wilson's score interval for a proportion."""
    pull = Z**2 / tasks
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return 0.0 if share <= 0 else centre - reach, 1.0 if share >= 1 else centre + reach


def mean_reward(rewards: Rewards, weighting: Weighting = EQUAL) -> Estimate:
    """A run's score with its 95% interval, which has some width and, for rewards from 0 to 1, stays in that range."""
    if not rewards:
        return Estimate()
    means = weighting.by_cluster(rewards.means)
    value, influences, freedom, effective_tasks = weighting.of_clusters.mean(means)
    if len(influences) < 2:
        return Estimate(value)
    zeros, ones = int((means == 0).sum()), int((means == 1).sum())
    if rewards.are_binary and (zeros + ones == len(means) or few_differ(len(means) - max(zeros, ones), len(means))):
        return Estimate(value, wilson(value, effective_tasks))
    lowest, highest = float(means.min()), float(means.max())
    error = standard_error(influences)
    bottom, top = min(lowest, 0), max(highest, 1)
    if error < 1e-10 * (top - bottom):
        low, high = without_spread((value - bottom) / (top - bottom), effective_tasks)
        return Estimate(value, (bottom + low * (top - bottom), bottom + high * (top - bottom)))
    reach = t_quantile(freedom) * error
    if lowest >= 0 and highest <= 1:
        return Estimate(value, (max(value - reach, 0.0), min(value + reach, 1.0)))
    return Estimate(value, (value - reach, value + reach))


@dataclass(frozen=True)
class Posterior:
    """The posterior of the mean success rate, after `n` trials of each question."""

    n: int
    mean: float
    std: float


def bayes_at_n(successes: Sequence[float], trials: int) -> Posterior:
    """For a verifier that answers 0 or 1. Each question's rate has a uniform prior, and so a beta posterior."""
    means = [(count + 1) / (trials + 2) for count in successes]
    variance = math.fsum(mean * (1 - mean) / (trials + 3) for mean in means)
    return Posterior(trials, fmean(means), math.sqrt(variance) / len(means))
