"""Elo against references of fixed rating, as Gym fits it, with task-clustered intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nelcraft.stats.estimate import TAIL, Estimate, from_influences, root

_POINTS_PER_LOGIT = 400 / math.log(10)
# Beyond this win rate, or its opposite, Gym reports a bound in place of a rating.
_EXTREME_RATE = 0.001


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


Tasks = Sequence[Sequence[Matchup]]


@dataclass(frozen=True)
class Fit:
    rating: float
    # Each task's share of the rating's error. None when the rating is only a bound.
    influences: list[float] | None


def win_probability(lead: float) -> float:
    return (1 + math.tanh(lead / _POINTS_PER_LOGIT / 2)) / 2


def lead_at(win_rate: float) -> float:
    """The Elo lead that gives this win rate."""
    rate = min(max(win_rate, _EXTREME_RATE), 1 - _EXTREME_RATE)
    return _POINTS_PER_LOGIT * math.log(rate / (1 - rate))


def normalized(rating: float) -> float:
    return (rating - 500) / 2000


def fit(tasks: Tasks) -> Fit | None:
    """The rating at which the expected points equal those won. None without a vote."""
    votes_at: dict[float, int] = {}
    points = 0.0
    for task in tasks:
        for matchup in task:
            votes_at[matchup.anchor] = votes_at.get(matchup.anchor, 0) + matchup.votes
            points += matchup.points
    votes = sum(votes_at.values())
    if not votes:
        return None
    if not _EXTREME_RATE < points / votes < 1 - _EXTREME_RATE:
        return Fit(sum(anchor * count for anchor, count in votes_at.items()) / votes + lead_at(points / votes), None)

    def surplus(rating: float) -> float:
        return points - sum(count * win_probability(rating - anchor) for anchor, count in votes_at.items())

    rating = root(surplus, min(votes_at) - 4000, max(votes_at) + 4000)
    chance = {anchor: win_probability(rating - anchor) for anchor in votes_at}
    information = sum(count * chance[anchor] * (1 - chance[anchor]) for anchor, count in votes_at.items())
    if not information:
        return Fit(rating, None)
    residuals = (sum(matchup.points - matchup.votes * chance[matchup.anchor] for matchup in task) for task in tasks)
    return Fit(rating, [_POINTS_PER_LOGIT * residual / information for residual in residuals])


def elo(tasks: Tasks) -> Estimate:
    fitted = fit(tasks)
    return from_influences(fitted.rating, fitted.influences or []) if fitted else Estimate()


def elo_difference(baseline: Tasks, candidate: Tasks) -> Estimate:
    """Candidate minus baseline, for the same tasks in the same order."""
    before, after = fit(baseline), fit(candidate)
    if not before or not after:
        return Estimate()
    if before.influences is None or after.influences is None:
        return Estimate(after.rating - before.rating)
    differences = [new - old for old, new in zip(before.influences, after.influences, strict=True)]
    return from_influences(after.rating - before.rating, differences)


def win_rate(tasks: Tasks) -> Estimate:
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
        return Estimate(rate, lead.mapped(win_probability).ci95)
    # Tasks that all agree show no spread. What remains is the share of tasks that could differ unseen.
    unseen = 1 - TAIL ** (1 / len(rates))
    return Estimate(rate, (rate * (1 - unseen), rate + (1 - rate) * unseen))
