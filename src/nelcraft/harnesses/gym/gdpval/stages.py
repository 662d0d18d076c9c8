"""The plan of a multistage run."""

from pathlib import Path

import msgspec

from nelcraft.harnesses.gym.rollout import Rollout
from nelcraft.harnesses.jsonl import BrokenLine, read_rows


class _Entry(msgspec.Struct):
    stage_index: int | None = None
    status: str | None = None
    task_ids: list[str] = []


def read_stage_plans(path: Path, broken: list[BrokenLine]) -> dict[int, list[str]]:
    """Each stage's tasks. The journal's "complete" is not believed: older Gyms say it of incomplete stages."""
    plans: dict[int, list[str]] = {}
    for _, entry, _ in read_rows(path, _Entry, broken):
        if entry.stage_index is None:
            continue
        if entry.status == "planned":
            plans[entry.stage_index] = entry.task_ids
        elif entry.status == "restart_from_stage":
            plans = {stage: tasks for stage, tasks in plans.items() if stage <= entry.stage_index}
    return plans


def final_stage(plans: dict[int, list[str]], rows: list[Rollout]) -> int:
    """The stage that gives the score, even if the run has not reached it."""
    declared = [row.final_stage for row in rows if row.final_stage is not None]
    return max(declared or [*plans, *(row.stage for row in rows if row.stage is not None)], default=0)


def plan_of_stage(stage: int, task_ids: list[str], rows: list[Rollout]) -> list[Rollout]:
    """The journal does not record repeats; the rows do."""
    declared = max((row.stage_size or 0 for row in rows if row.stage == stage), default=0)
    repeats = max(declared // max(len(task_ids), 1), 1 + max((row.repeat for row in rows), default=0))
    return [
        Rollout(task, repeat, status="missing", label=task, stage=stage)
        for task in task_ids
        for repeat in range(repeats)
    ]
