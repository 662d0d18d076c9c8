"""A score from scored samples: as a whole, by any field of the tasks (for --by), and as Bayes@N."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nelcraft.analysis.matching import texts_of
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.columns import Samples, Tasks
from nelcraft.model.fields import leaves
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, Task, matchups
from nelcraft.stats.arrays import Array
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Posterior, Weighting, bayes_at_n, mean_reward

_DAMAGE = {"duplicate-rows": "duplicate rows", "unplanned-rows": "unplanned rows", "broken-line": "a broken line"}
# GDPVal's fields. A run that lacks one gets an empty breakdown, not an error.
DIMENSIONS = ("sector", "occupation", "reference", "judge", "stage")
# These describe the request and the response, not the task.
_NOT_OF_THE_TASK = ("_", "responses_create_params", "agent_ref", "mask_sample", "judge_response")


@dataclass(frozen=True)
class Group:
    name: str
    tasks: int
    value: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class Breakdown:
    """One metric for each value of one field. It has no groups when the tasks lack that field."""

    by: str
    metric: str
    groups: tuple[Group, ...]
    # Only where there are several.
    benchmark: str | None = None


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


def posterior(run: Run) -> tuple[Posterior | None, list[RunProblem]]:
    """Bayes@N, for a run of N independent trials of each task that score 0 or 1; or the reasons to refuse it."""
    if reasons := list(_faults_of_outcomes(run)) or run.check_trials():
        return None, [RunProblem("bayes-refused", f"Bayes@N cannot be computed: {reason}") for reason in reasons]
    successes = run.scored_tasks.sums(run.scored_tasks.samples.column("score"))
    return bayes_at_n(successes.tolist(), int(run.scored_tasks.sizes[0])), []


def _faults_of_outcomes(run: Run) -> Iterator[str]:
    if run.mode != "reward":
        yield f"GDPVal's {run.mode} grader gives partial credit, not just 0 or 1; use the score and its interval"
        return
    counts = run.counts
    if not run.planned:
        yield f"trials may be missing, as there is no plan; {run.advice.get_plan or 'use the score and its interval'}"
    for count, what in ((counts.missing, "missing"), (counts.failed, "failed"), (counts.masked, "masked")):
        if count:
            yield f"{counted(count, f'{what} trial')}, and dropping trials would bias it; finish the run"
    for code in _DAMAGE.keys() & {problem.code for problem in run.problems}:
        yield f"the run has {_DAMAGE[code]}; run it again into a new folder"
    if graded := [f"{sample.score:g}" for sample in run.scored if sample.score not in (0, 1)]:
        yield f"it needs rewards of 0 or 1, but this run has {some_of(graded)}; use the score and its interval"
    if len(sizes := set(run.tasks.sizes.tolist())) > 1:
        yield f"tasks have unequal trial counts ({min(sizes)} to {max(sizes)}); give all the same number of repeats"


def group_names(runs: Sequence[Run], samples: Samples, by: str) -> list[str | None]:
    """Each sample's value of a field, or None where it lacks the field. The samples come from these pooled runs."""
    if any(own := usual_field(samples, by)):
        return own
    values = {place: _value_of(text.fields, by) for place, text in texts_of(runs, samples)}
    names = {value: excerpt(value, 80) for value in set(values.values()) if value}
    return [names.get(values.get(place, "")) for place in range(len(samples))]


def usual_field(samples: Samples, name: str) -> list[str | None]:
    """One of the few fields that samples hold themselves. Empty if they hold none."""
    return [(sample.fields or {}).get(name) for sample in samples] if samples.recorded("fields").any() else []


def places_by_name(names: Sequence[str | None]) -> dict[str, Array]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        if name is not None:
            places.setdefault(name, []).append(place)
    return {name: np.array(some) for name, some in places.items()}


def _value_of(fields: Mapping[str, object], by: str) -> str:
    """A nested field goes by its dotted path, or by the end of that."""
    value = fields.get(by)
    if value is None:
        nested = _filled(fields)
        value = nested[by] if by in nested else next((nested[path] for path in nested if path.endswith(f".{by}")), None)
    return "" if value is None else ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _filled(fields: Mapping[str, object]) -> dict[str, object]:
    return {path: value for path, value in leaves(fields) if value is not None}


def require_fields(wanted: Sequence[str], found: set[str], runs: Sequence[Run]) -> None:
    """`found` are the fields that gave groups. With several benchmarks, it is enough that one has a field."""
    if unknown := [by for by in wanted if by not in found and by not in DIMENSIONS]:
        texts = [text for run in runs for _, text in texts_of([run], run.scored[:1])]
        names = [path for text in texts for path in _filled(text.fields) if not path.startswith(_NOT_OF_THE_TASK)]
        choice = f"give --by one of: {some_of(names, 30)}" if names else "these runs record no fields of their tasks"
        raise NelcraftError(f"no scored task has the field {excerpt(unknown[0])}; {choice}")
