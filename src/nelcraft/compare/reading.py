"""One run as a comparison needs it: its tasks with their identities, and the other figures in its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.harnesses.jsonl import read_rows
from nelcraft.model.fields import Fields, field_at
from nelcraft.runs.accounting import Run, by_task, read_run
from nelcraft.runs.identity import ID_FIELDS, as_id, digest, ids_of, inputs_digest, planned_digest
from nelcraft.runs.locate import RunFiles, find_run
from nelcraft.runs.rollouts import LARGEST, Rollout, Task
from nelcraft.runs.score import ScoreResult, score_rows, score_summary
from nelcraft.runs.settings import Settings, read_settings
from nelcraft.runs.transcript import REUSE_NOTICE

# Identities that are no field of a row.
INPUTS = "inputs"
PLANNED_INPUTS = "planned inputs"
WHOLE_PLAN_ROW = "whole plan row"
POSITION = "position"

_BOOKKEEPING = ("_ng_", "expected_", "accepted_stage", "stage_index", "invalid_judge", "mask_sample")
# The score has its own line, and GDPVal's tallies depend on which references a task met.
_NO_METRICS = {"reward", "seed", "win", "loss", "tie", "total_wins", "total_losses", "total_ties", *ID_FIELDS}
_USAGE = ("input_tokens", "output_tokens")


@dataclass
class TaskRecord:
    rollouts: list[Rollout]
    # By the name of a key. A value that differs among the task's repeats is None.
    identities: dict[str, str | None] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    responses: set[str] = field(default_factory=set)

    def learn(self, identities: Mapping[str, str | None]) -> None:
        for key, value in identities.items():
            if value is not None and self.identities.setdefault(key, value) != value:
                self.identities[key] = None


@dataclass(frozen=True, kw_only=True)
class Reading:
    given: str
    files: RunFiles
    score: ScoreResult
    settings: Settings
    # None when there are only summaries.
    run: Run | None = None
    tasks: Sequence[TaskRecord] = ()


def is_metric(field_name: str) -> bool:
    return field_name not in _NO_METRICS and not field_name.startswith(_BOOKKEEPING)


def read(path: str | Path, agent: str | None, key: str | None) -> Reading:
    files = find_run(path)
    if not files.has_rows:
        return Reading(
            given=str(path), files=files, score=score_summary(files, agent), settings=read_settings(files, {})
        )
    run = read_run(files, agent)
    id_fields = [*ID_FIELDS, *([key] if key and key not in (INPUTS, POSITION) else [])]
    tasks = {task: TaskRecord(rollouts) for task, rollouts in by_task(run.rollouts).items()}
    for order, (task, record) in enumerate(tasks.items()):
        # Rows without Gym's index have only their order.
        position = task if isinstance(task, int) else order
        record.learn({POSITION: str(position), "task_id": as_id(record.rollouts[0].task_id)})
    input_fields = _read_plan(run, tasks, id_fields)
    sample = _read_scored_rows(run, tasks, id_fields, input_fields)
    settings = read_settings(files, sample)
    return Reading(
        given=str(path), files=files, score=score_rows(run), settings=settings, run=run, tasks=[*tasks.values()]
    )


def _read_plan(run: Run, tasks: dict[Task, TaskRecord], id_fields: list[str]) -> set[str]:
    """Learn the tasks' identities from the plan, which knows the lost ones too. Returns the names of its fields."""
    names: set[str] = set()
    for _, row, _ in read_rows(run.files.plan, Fields) if run.files.plan and run.stage is None else ():
        record = tasks.get(row.get("_ng_task_index", ""))
        if record and field_at(row, "agent_ref.name") not in run.other_agents:
            names.update(row)
            record.learn(ids_of(row, id_fields))
            record.learn({PLANNED_INPUTS: inputs_digest(row), WHOLE_PLAN_ROW: planned_digest(row)})
    return names


def _read_scored_rows(run: Run, tasks: dict[Task, TaskRecord], id_fields: list[str], input_fields: set[str]) -> Fields:
    """Add what the rollouts file says of each task. Returns a scored row, for the settings that it shows."""
    at_line = {rollout.line: rollout for rollout in run.rollouts if rollout.status in ("scored", "masked")}
    not_metrics = {*id_fields, *input_fields}
    sample: Fields = {}
    for number, row, _ in read_rows(run.files.rollouts, Fields) if run.files.rollouts else ():
        if not (rollout := at_line.get(number)):
            continue
        record = tasks[rollout.task]
        record.learn(ids_of(row, id_fields) | {INPUTS: inputs_digest(row)})
        if rollout.status != "scored":
            continue
        # A task with audio or video goes to a part of the panel only.
        if not sample or field_at(sample, "judge_response.av_routed"):
            sample = row
        figures = {name: field_at(row, f"response.usage.{name}") for name in _USAGE} | row
        for name, value in figures.items():
            if isinstance(value, int | float) and abs(value) <= LARGEST and name not in not_metrics and is_metric(name):
                record.metrics.setdefault(name, []).append(value)
        if response := _response_digest(row):
            record.responses.add(response)
    return sample


def _response_digest(row: Fields) -> str | None:
    """What the model said and called, without the ids and times that differ even in a replay."""
    output = field_at(row, "response.output")
    said = [
        field_at(item, "arguments") or field_at(item, "content") or field_at(item, "summary")
        for item in (output if isinstance(output, list) else ())
        if field_at(item, "role") in ("assistant", None) and field_at(item, "type") != "function_call_output"
    ]
    return digest(said) if any(said) and REUSE_NOTICE not in str(said[0]) else None
