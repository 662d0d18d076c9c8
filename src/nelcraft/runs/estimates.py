"""A run's score from its scored rollouts, as a whole and by group."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

from nelcraft.errors import NelcraftError
from nelcraft.runs.accounting import Run, by_task
from nelcraft.runs.rollouts import Rollout
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate, mean_of

Dimension = Literal["sector", "occupation", "reference", "judge", "stage"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


@dataclass(frozen=True)
class Group:
    name: str
    tasks: int
    value: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class Breakdown:
    """One metric for each value of one dimension. It has no groups when the rows lack that dimension."""

    by: Dimension
    metric: str
    groups: tuple[Group, ...]


def mean_reward(task: list[Rollout]) -> float:
    return fmean([rollout.reward for rollout in task])


def matchups(task: Iterable[Rollout]) -> list[Matchup]:
    return [matchup for rollout in task if rollout.judgement for matchup in rollout.judgement.matchups.values()]


def metric_of(run: Run) -> str:
    """The scale on which a run is estimated."""
    if run.mode != "comparison":
        return "mean_reward"
    return "win_rate" if run.head_to_head else "elo"


def estimate(metric: str, tasks: Iterable[list[Rollout]]) -> Estimate:
    if metric == "mean_reward":
        return mean_of([mean_reward(task) for task in tasks])
    return (elo if metric == "elo" else win_rate)([matchups(task) for task in tasks])


def break_down(run: Run, by: Dimension) -> Breakdown:
    if by not in DIMENSIONS:
        raise NelcraftError(f"cannot break a score down by {by}; choose from {', '.join(DIMENSIONS)}")
    if run.mode == "comparison" and by in ("reference", "judge"):
        return Breakdown(by, "win_rate", _by_votes(run, by))
    earlier = [rollout for rollout in run.earlier_stages if rollout.status == "scored"] if by == "stage" else []
    members: dict[str, list[Rollout]] = {}
    for rollout in earlier + run.scored:
        for name in _groups_of(rollout, by):
            members.setdefault(name, []).append(rollout)
    metric = metric_of(run)
    tasks = {name: by_task(rollouts).values() for name, rollouts in sorted(members.items())}
    return Breakdown(by, metric, tuple(group(name, len(some), estimate(metric, some)) for name, some in tasks.items()))


def group(name: str, tasks: int, result: Estimate) -> Group:
    return Group(name, tasks, result.value, result.ci95)


def _groups_of(rollout: Rollout, by: Dimension) -> list[str]:
    if by == "judge":
        return list(rollout.judgement.judges) if rollout.judgement else []
    value = {"sector": rollout.sector, "occupation": rollout.occupation, "stage": rollout.stage}.get(by)
    return [] if value is None else [str(value)]


def _by_votes(run: Run, by: Dimension) -> tuple[Group, ...]:
    """A rollout's votes are spread over references and judges, so the votes are grouped, not the rollouts."""
    votes: dict[str, dict[object, list[Matchup]]] = {}
    for rollout in run.scored:
        if judgement := rollout.judgement:
            for name, matchup in (judgement.judges if by == "judge" else judgement.matchups).items():
                if matchup:
                    votes.setdefault(name, {}).setdefault(rollout.task, []).append(matchup)
    return tuple(group(name, len(tasks), win_rate(list(tasks.values()))) for name, tasks in sorted(votes.items()))
