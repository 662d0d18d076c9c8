"""A score from scored samples, as a whole and by group."""

from collections.abc import Iterable, Sequence

from nelcraft.analysis.behaviour.tasks import Tasks
from nelcraft.analysis.grouping import group_names
from nelcraft.analysis.score.results import Breakdown, Group
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, Task, by_task, matchups
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import EQUAL, Weighting, mean_reward


def weighting_of(tasks: Tasks) -> Weighting:
    if all(task[0].weight == 1 and task[0].stratum is None for task in tasks):
        return EQUAL
    return Weighting([max(sample.weight for sample in task) for task in tasks], [task[0].stratum for task in tasks])


def estimate(metric: Metric, tasks: Tasks) -> Estimate:
    """In the unit of the metric's scale. Each task has only its scored samples."""
    if metric.kind != "mean":
        return (elo if metric.kind == "elo" else win_rate)([matchups(task) for task in tasks])
    low, high = metric.scale or (0, 0)
    found = mean_reward([[sample.score for sample in task] for task in tasks], weighting_of(tasks))
    return found.mapped(lambda share: min(max(share * high, low), high)) if metric.scale else found


def break_down(run: Run, metric: Metric, by: str) -> Breakdown:
    if run.mode == "comparison" and by in ("reference", "judge"):
        return Breakdown(by, "win_rate", _by_votes(run, by))
    members: dict[str, list[Sample]] = {}
    for samples, name in _named(run, by):
        if name is not None:
            members.setdefault(name, []).extend(samples)
    tasks = {name: list(by_task(samples).values()) for name, samples in sorted(members.items())}
    groups = (group(name, len(some), estimate(metric, some)) for name, some in tasks.items())
    return Breakdown(by, metric.name, tuple(groups))


def _named(run: Run, by: str) -> Iterable[tuple[Sequence[Sample], str | None]]:
    """Samples with their group. A judge or a stage belongs to a sample, and any other field to a whole task."""
    if by == "judge" and run.judgements:
        return (([sample], name) for sample in run.scored if sample.judgement for name in sample.judgement.judges)
    tasks = run.scored_tasks
    if by == "stage":
        tasks = [[sample] for sample in (*run.earlier_stages, *run.scored) if sample.status == "scored"]
    return zip(tasks, group_names([run], tasks, by), strict=True)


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
