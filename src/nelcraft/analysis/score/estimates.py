"""A score from scored samples, as a whole and by group."""

import numpy as np

from nelcraft.analysis.grouping import group_names, places_by_name
from nelcraft.analysis.score.results import Breakdown, Group
from nelcraft.model.columns import Samples, Tasks
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, Task, matchups
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Weighting, mean_reward


def estimate(metric: Metric, tasks: Tasks, weighting: Weighting) -> Estimate:
    """In the unit of the metric's scale. Each task has only its scored samples."""
    if metric.kind != "mean":
        return (elo if metric.kind == "elo" else win_rate)(votes_of(tasks, weighting))
    found = mean_reward(tasks.rewards(), weighting).mapped(metric.figure)
    low, high = metric.scale or (-np.inf, np.inf)
    return found.mapped(lambda value: min(max(value, low), high))


def votes_of(tasks: Tasks, weighting: Weighting) -> list[list[Matchup]]:
    """For each task, or each cluster of tasks."""
    if weighting.clusters is not None:
        tasks = Tasks.in_order(tasks.samples, weighting.clusters[tasks.owner], weighting.clusters.max() + 1)
    return [matchups(task) for task in tasks]


def break_down(run: Run, metric: Metric, by: str) -> Breakdown:
    if run.mode == "comparison" and by in ("reference", "judge"):
        return Breakdown(by, "win_rate", _by_votes(run, by))
    tasks = sorted(_members(run, by).items())
    groups = (group(name, len(some), estimate(metric, some, some.weighting)) for name, some in tasks)
    return Breakdown(by, metric.name, tuple(groups))


def _members(run: Run, by: str) -> dict[str, Tasks]:
    """A judge or a stage belongs to a sample, and any other field to a whole task."""
    if by == "judge" and run.judgements:
        judged: dict[str, list[Sample]] = {}
        for sample in run.scored:
            for name in sample.judgement.judges if sample.judgement else ():
                judged.setdefault(name, []).append(sample)
        return {name: Tasks.of(Samples.of(samples)) for name, samples in judged.items()}
    if by == "stage":
        samples = Samples.of([sample for sample in (*run.earlier_stages, *run.scored) if sample.status == "scored"])
        stages = places_by_name(group_names([run], samples, by))
        return {name: Tasks.of(samples.take(places)) for name, places in stages.items()}
    groups = places_by_name(group_names([run], run.scored_tasks.first, by))
    return {name: run.scored_tasks.take(places) for name, places in groups.items()}


def group(name: str, tasks: int, result: Estimate) -> Group:
    return Group(name, tasks, result.value, result.ci95)


def _by_votes(run: Run, by: str) -> tuple[Group, ...]:
    """A sample's votes are spread over references and judges, so the votes are grouped, not the samples."""
    votes: dict[str, dict[Task, list[Matchup]]] = {}
    for sample in run.scored:
        if judgement := sample.judgement:
            for name, matchup in (judgement.judges if by == "judge" else judgement.matchups).items():
                if matchup:
                    votes.setdefault(name, {}).setdefault(sample.task, []).append(matchup)
    return tuple(group(name, len(tasks), win_rate(list(tasks.values()))) for name, tasks in sorted(votes.items()))
