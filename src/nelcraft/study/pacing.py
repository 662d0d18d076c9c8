"""Keeping a study's models from running tasks that a verdict may never need. This changes the cost, never a verdict."""

import math
from collections.abc import Collection

from nelcraft.model.run import Run
from nelcraft.study.standing import Standing
from nelcraft.study.verdicts import looks_at
from nelcraft.study.workspace import Job, Workspace

# Taking turns costs one more start of each server, which a smaller benchmark cannot win back.
_FEWEST_SAMPLES_FOR_TURNS = 500
_FIRST_TURN_OF_BASELINE, _FIRST_TURN_OF_CANDIDATE = 1 / 4, 1 / 2


def is_paced(workspace: Workspace) -> bool:
    """With several benchmarks only a large loss ends a run early, so waiting would seldom save anything."""
    return workspace.study.stop_early and len(workspace.benchmarks) == 1 and bool(workspace.study.baseline.model)


def has_had_its_first_turn(standing: Standing, job: Job) -> bool:
    """For models that run one at a time."""
    run = _only_run(standing, job)
    if not run or len(run.samples) < _FEWEST_SAMPLES_FOR_TURNS:
        return False
    share = _FIRST_TURN_OF_BASELINE if job.is_baseline else _FIRST_TURN_OF_CANDIDATE
    is_ahead = job.is_baseline or not standing.baseline.finished
    return is_ahead and run.complete_prefix >= math.ceil(len(run.tasks) * share)


def should_pause(standing: Standing, job: Job, running: Collection[Job]) -> bool:
    """For models that run at once: whether this one has reached a look that the other side has not."""
    run = _only_run(standing, job)
    others = [other for other in running if other.is_baseline != job.is_baseline]
    if not run or not others or not is_paced(standing.workspace):
        return False
    # Failed samples count as reached, because they are only run again at the end.
    reached = max(_tasks_tried(_only_run(standing, other)) for other in others)
    early = looks_at(standing.workspace.study, len(run.tasks), 1)[:-1]
    return any(reached < look.tasks <= run.complete_prefix for look in early)


def _only_run(standing: Standing, job: Job) -> Run | None:
    runs = standing.seen[job].runs
    return runs[0] if len(runs) == 1 else None


def _tasks_tried(run: Run | None) -> int:
    return int((run.tasks.sums(run.tasks.samples.have("status", "missing")) == 0).sum()) if run else 0
