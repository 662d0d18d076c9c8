"""Keeping a study's models from running tasks that a verdict may never need. This changes the cost, never a verdict."""

import math

from nelcraft.places.place import StudyJob
from nelcraft.runner.status import Tally
from nelcraft.study.standing import Standing
from nelcraft.study.verdicts import looks_at
from nelcraft.study.workspace import Workspace

# Taking turns costs one more start of each server, which a smaller benchmark cannot win back.
_FEWEST_SAMPLES_FOR_TURNS = 500
_FIRST_TURN_OF_BASELINE, _FIRST_TURN_OF_CANDIDATE = 1 / 4, 1 / 2


def is_paced(workspace: Workspace) -> bool:
    """With several benchmarks only a large loss ends a run early, so waiting would seldom save anything."""
    return workspace.study.stop_early and len(workspace.benchmarks) == 1 and bool(workspace.study.baseline.model)


def has_had_its_first_turn(standing: Standing, job: StudyJob) -> bool:
    """For models that run one at a time."""
    tally = _only_tally(standing, job)
    if not tally or tally.planned < _FEWEST_SAMPLES_FOR_TURNS:
        return False
    share = _FIRST_TURN_OF_BASELINE if job.is_baseline else _FIRST_TURN_OF_CANDIDATE
    is_ahead = job.is_baseline or not standing.baseline.finished
    return is_ahead and tally.prefix >= math.ceil(tally.tasks * share)


def task_limit(standing: Standing, job: StudyJob) -> int | None:
    """The next look that this model, or every running one on the other side, has yet to reach.

    It may go beyond that by the requests that it has in flight, so that one slow task leaves no server idle.
    """
    study = standing.workspace.study
    if not (job.job and study.stop_early and len(standing.workspace.benchmarks) == 1):
        return None
    if (tally := _only_tally(standing, job)) is None:
        return job.job.concurrency
    others = (
        other for other, state in standing.states.items() if state.active and other.is_baseline != job.is_baseline
    )
    theirs = max((_tasks_arrived(_only_tally(standing, other)) for other in others), default=tally.tasks)
    reached = min(_tasks_arrived(tally), theirs)
    look = next((look for look in looks_at(study, tally.tasks, 1)[:-1] if look.tasks > reached), None)
    return look and look.tasks + (job.job.concurrency - 1) * tally.tasks // tally.planned


def _only_tally(standing: Standing, job: StudyJob) -> Tally | None:
    tallies = list(standing.states[job].tallies.values())
    return tallies[0] if len(tallies) == 1 and tallies[0].planned else None


def _tasks_arrived(tally: Tally | None) -> int:
    return (tally.scored + tally.failed) * tally.tasks // tally.planned if tally else 0
