"""Keeping a study's models from running tasks that a verdict may never need. This changes the cost, never a verdict."""

from collections.abc import Mapping

import msgspec

from nelcraft.catalog.benchmarks import Headline, on_gym
from nelcraft.model.run import Run
from nelcraft.places.place import JobState, StudyJob
from nelcraft.runner.board import GIVEN_BASELINE, ORDERS, Orders, Scores, Scoring
from nelcraft.runner.job import Benchmark
from nelcraft.runner.status import Tally
from nelcraft.stats.looks import SHARES, tasks_at_looks
from nelcraft.study.standing import Standing
from nelcraft.study.verdicts import rule_of
from nelcraft.study.workspace import Workspace

# Taking turns costs one more start of each server, which a smaller study cannot win back.
_FEWEST_SAMPLES_FOR_TURNS = 500
_FIRST_TURN_OF_BASELINE, _FIRST_TURN_OF_CANDIDATE = 1 / 4, 1 / 2


def is_paced(workspace: Workspace) -> bool:
    return workspace.study.stop_early and bool(workspace.study.baseline.model)


def has_had_its_first_turn(standing: Standing, job: StudyJob) -> bool:
    """For models that run one at a time."""
    tallies = _tallies(standing.states[job])
    if sum(each.planned for each in tallies.values()) < _FEWEST_SAMPLES_FOR_TURNS:
        return False
    share = _FIRST_TURN_OF_BASELINE if job.is_baseline else _FIRST_TURN_OF_CANDIDATE
    is_ahead = job.is_baseline or not standing.baseline.has_finished(job.benchmarks)
    passed = list(_looks(tallies))[:-1][: looks_passed(standing.states[job])]
    return is_ahead and any(SHARES[number] >= share for number in passed)


def task_limit(standing: Standing, job: StudyJob) -> dict[str, int] | None:
    """By benchmark, the next look that this model, or every running one on the other side, has yet to reach.

    It may go beyond that by the requests that it has in flight, so that one slow task leaves no server idle.
    """
    if not (job.job and standing.workspace.study.stop_early):
        return None
    if not (tallies := _tallies(standing.states[job])):
        return dict.fromkeys(job.benchmarks, job.job.concurrency)
    others = (
        other
        for other, state in standing.states.items()
        if state.active and other.job and other.is_baseline != job.is_baseline
    )
    own, planned = _share_arrived(tallies), sum(each.planned for each in tallies.values())
    arrived = min(own, max((_share_arrived(_tallies(standing.states[other])) for other in others), default=own))
    for look in list(_looks(tallies).values())[:-1]:
        if sum(look[name] * each.planned // each.tasks for name, each in tallies.items()) / planned > arrived:
            return {
                name: look[name] + (job.job.concurrency - 1) * each.tasks // planned for name, each in tallies.items()
            }
    return None


def looks_passed(state: JobState) -> int:
    tallies = _tallies(state)
    looks = _looks(tallies).values() if tallies else ()
    return sum(all(look[name] <= each.prefix for name, each in tallies.items()) for look in looks)


def _tallies(state: JobState) -> dict[str, Tally]:
    return {name: each for name, each in state.tallies.items() if each.tasks and not each.is_given_up}


def _looks(tallies: Mapping[str, Tally]) -> dict[int, dict[str, int]]:
    return tasks_at_looks({name: each.tasks for name, each in tallies.items()})


def _share_arrived(tallies: Mapping[str, Tally]) -> float:
    planned = sum(each.planned for each in tallies.values())
    return sum(each.scored + each.failed for each in tallies.values()) / (planned or 1)


def board_files(standing: Standing) -> dict[str, bytes]:
    """What the runner's jobs need in their shared folder to take the looks themselves, by file name."""
    workspace, study = standing.workspace, standing.workspace.study
    jobs = {job.model: job for job in workspace.jobs if job.job}
    if not (first := next((job.job for job in jobs.values()), None)):
        return {}
    schedules = standing.open_schedules() if study.stop_early else {}
    orders = Orders(
        rule=rule_of(study, len(workspace.benchmarks)),
        baseline=jobs[study.baseline.name].name if study.baseline.name in jobs else GIVEN_BASELINE,
        candidates={jobs[name].name: schedule for name, schedule in schedules.items() if name in jobs},
        scoring={each.name: _scoring(each) for each in first.benchmarks},
        overruled={job.name: workspace.entry(job).overruled for job in jobs.values()},
    )
    names = [each.name for each in first.benchmarks]
    given = {run.benchmark: _scores(run) for run in standing.given if run.benchmark in names and run.seed == first.seed}
    files = {ORDERS: orders, **({f"{GIVEN_BASELINE}.json": given} if given else {})}
    return {name: msgspec.json.encode(content) for name, content in files.items()}


def _scoring(benchmark: Benchmark) -> Scoring:
    known = on_gym(benchmark.config) if benchmark.config else None
    line = known.gym.headline if known and known.gym else Headline()
    lowest, chance = line.scale[0] / line.scale[1], (known and known.chance) or 0
    return Scoring(line.field, line.values, line.total, line.stratum, lowest, chance)


def _scores(run: Run) -> Scores:
    tasks = list(run.tasks)[: run.complete_prefix]
    return Scores(
        len(run.tasks),
        [[sample.score if sample.status == "scored" else None for sample in task] for task in tasks],
        [[bool(sample.cut_off) for sample in task] for task in tasks],
        [task[0].weight for task in tasks],
        [task[0].stratum or "" for task in tasks],
    )
