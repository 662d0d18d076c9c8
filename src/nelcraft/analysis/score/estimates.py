"""A score from scored samples, as a whole and by group."""

from collections.abc import Iterable, Sequence

from nelcraft.analysis.score.results import Breakdown, Group
from nelcraft.errors import NelcraftError
from nelcraft.model.fields import field_at
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, Task, by_task, matchups
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import EQUAL, Weighting, mean_reward
from nelcraft.wording import excerpt, some_of

# Any field of the tasks will do. These are GDPVal's.
DIMENSIONS = ("sector", "occupation", "reference", "judge", "stage")

Tasks = Sequence[Sequence[Sample]]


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
    earlier = [sample for sample in run.earlier_stages if sample.status == "scored"] if by == "stage" else []
    members: dict[str, list[Sample]] = {}
    for sample, name in group_names(run, earlier + run.scored, by):
        members.setdefault(name, []).append(sample)
    if not members and run.scored and by not in DIMENSIONS:
        fields = [name for _, text in run.read_texts(run.scored[:1]) for name in text.fields if name[:1] != "_"]
        raise NelcraftError(f"no task has the field {excerpt(by)}; give --by one of: {some_of(fields, 20) or 'none'}")
    tasks = {name: list(by_task(samples).values()) for name, samples in sorted(members.items())}
    return Breakdown(
        by, metric.name, tuple(group(name, len(some), estimate(metric, some)) for name, some in tasks.items())
    )


def group_names(run: Run, samples: Sequence[Sample], by: str) -> Iterable[tuple[Sample, str]]:
    """Each sample with its value of a field. One that lacks the field is left out."""
    if by == "judge" and run.judgements:
        return ((sample, name) for sample in samples if sample.judgement for name in sample.judgement.judges)
    if any(sample.fields and by in sample.fields for sample in samples):
        return ((sample, sample.fields[by]) for sample in samples if sample.fields and by in sample.fields)
    one_of_each = [task[0] for task in by_task(samples).values()]
    values = (
        (one.task, text.fields.get(by, field_at(dict(text.fields), by))) for one, text in run.read_texts(one_of_each)
    )
    found = {
        task: value if isinstance(value, str) else repr(value) for task, value in values if value not in (None, "")
    }
    names = {value: excerpt(value, 80) for value in set(found.values())}
    return ((sample, names[found[sample.task]]) for sample in samples if sample.task in found)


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
