"""Elo against references of fixed rating, as Gym fits it, with task-clustered intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nelcraft.stats.difference import Difference, from_task_terms, mean_difference
from nelcraft.stats.estimate import Estimate, root, without_spread

_POINTS_PER_LOGIT = 400 / math.log(10)
# Beyond this win rate, or its opposite, Gym reports a bound in place of a rating.
_EXTREME_RATE = 0.001
# A standard error below this many Elo points is rounding.
_NO_SPREAD = 1e-6


class Matchup(NamedTuple):
    """The votes on one deliverable against one reference."""

    anchor: float
    wins: int
    losses: int
    ties: int

    @property
    def votes(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def points(self) -> float:
        return self.wins + self.ties / 2


VotesByTask = Sequence[Sequence[Matchup]]


@dataclass(frozen=True)
class Fit:
    rating: float
    # Each task's share of the rating's error. None when the rating is only a bound.
    influences: list[float] | None
    # How fast the rating falls, in Elo points, with the share of tasks on which every vote is lost.
    collapse: float = 0


def _win_probability(lead: float) -> float:
    return (1 + math.tanh(lead / _POINTS_PER_LOGIT / 2)) / 2


def lead_at(win_rate: float) -> float:
    """The Elo lead that gives this win rate."""
    rate = min(max(win_rate, _EXTREME_RATE), 1 - _EXTREME_RATE)
    return _POINTS_PER_LOGIT * math.log(rate / (1 - rate))


def normalized(rating: float) -> float:
    return (rating - 500) / 2000


def _totals(tasks: VotesByTask) -> tuple[dict[float, int], float]:
    """The votes against each anchor, and the points won in all."""
    votes_at: dict[float, int] = {}
    points = 0.0
    for task in tasks:
        for matchup in task:
            votes_at[matchup.anchor] = votes_at.get(matchup.anchor, 0) + matchup.votes
            points += matchup.points
    return votes_at, points


def _rating_at(rate: float, votes_at: dict[float, int]) -> float:
    """The rating that is expected to win this share of these votes, or Gym's bound."""
    votes = sum(votes_at.values())
    if not _EXTREME_RATE < rate < 1 - _EXTREME_RATE:
        return sum(anchor * count for anchor, count in votes_at.items()) / votes + lead_at(rate)

    def surplus(rating: float) -> float:
        return rate * votes - sum(count * _win_probability(rating - anchor) for anchor, count in votes_at.items())

    return root(surplus, min(votes_at) - 4000, max(votes_at) + 4000)


def fit(tasks: VotesByTask) -> Fit | None:
    """The rating at which the expected points equal those won. None without a vote."""
    votes_at, points = _totals(tasks)
    votes = sum(votes_at.values())
    if not votes:
        return None
    rating = _rating_at(points / votes, votes_at)
    chance = {anchor: _win_probability(rating - anchor) for anchor in votes_at}
    information = sum(count * chance[anchor] * (1 - chance[anchor]) for anchor, count in votes_at.items())
    if not information or not _EXTREME_RATE < points / votes < 1 - _EXTREME_RATE:
        return Fit(rating, None)
    residuals = (sum(matchup.points - matchup.votes * chance[matchup.anchor] for matchup in task) for task in tasks)
    per_point = _POINTS_PER_LOGIT / information
    return Fit(rating, [per_point * residual for residual in residuals], per_point * points)


def _own_error(tasks: VotesByTask, fitted: Fit) -> Difference:
    """One rating with its interval. After a clean sweep or all ties, that allows for tasks that could differ unseen."""
    if len(tasks) < 2:
        return Difference(fitted.rating)
    if fitted.influences and math.hypot(*fitted.influences) > _NO_SPREAD:
        return from_task_terms(fitted.rating, fitted.influences, fitted.collapse)
    votes_at, points = _totals(tasks)

    def interval(tail: float) -> tuple[float, float]:
        low, high = without_spread(points / sum(votes_at.values()), len(tasks), tail)
        return min(_rating_at(low, votes_at), fitted.rating), max(_rating_at(high, votes_at), fitted.rating)

    return Difference(fitted.rating, interval)


def elo(tasks: VotesByTask) -> Estimate:
    """The rating and its interval. A rating that is only a bound has none."""
    fitted = fit(tasks)
    if not fitted:
        return Estimate()
    return _own_error(tasks, fitted).estimate() if fitted.influences else Estimate(fitted.rating)


def compare_ratings(baseline: VotesByTask, candidate: VotesByTask) -> Difference:
    """Candidate minus baseline, for the same tasks in the same order."""
    before, after = fit(baseline), fit(candidate)
    if not before or not after:
        return Difference()
    if before.influences is None or after.influences is None:
        # A clean sweep is the same on every task, so pairing adds nothing. The sum of two terms is twice their mean.
        sides = _own_error(baseline, before).scaled(-2), _own_error(candidate, after).scaled(2)
        return replace(mean_difference(sides), method="Elo sandwich", collapse=0)
    terms = [new - old for old, new in zip(before.influences, after.influences, strict=True)]
    return replace(from_task_terms(after.rating - before.rating, terms, before.collapse), method="Elo sandwich")


def win_rate(tasks: VotesByTask) -> Estimate:
    """The share of votes won, a tie counting half. Its interval is that of the Elo lead, on this scale."""
    totals = [(sum(m.points for m in task), sum(m.votes for m in task)) for task in tasks]
    rates = [points / votes for points, votes in totals if votes]
    if not rates:
        return Estimate()
    rate = sum(points for points, _ in totals) / sum(votes for _, votes in totals)
    if len(rates) < 2:
        return Estimate(rate)
    lead = elo([[matchup._replace(anchor=0) for matchup in task] for task in tasks])
    if lead.ci95 and len(set(rates)) > 1:
        return Estimate(rate, lead.mapped(_win_probability).ci95)
    return Estimate(rate, without_spread(rate, len(rates)))
