"""Gym's rows as small records. Only the fields that the accounting needs are decoded."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from nelcraft.harnesses.jsonl import BrokenLine, decode, read_rows
from nelcraft.model.fields import Fields
from nelcraft.runs.identity import ids_of, inputs_digest
from nelcraft.runs.judgement import Judgement, read_judgement
from nelcraft.runs.transcript import Transcript, read_transcript
from nelcraft.wording import excerpt

Status = Literal["scored", "failed", "masked", "missing"]
Task = int | str
Key = tuple[int | None, Task, int]

# Whether a model reasons is plain long before this many transcripts. GDPVal's are all read.
_TRANSCRIPTS_READ = 1000
# Sums and squares of larger numbers would overflow.
LARGEST = 1e100
_Reward = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]


class Rollout(msgspec.Struct, gc=False):
    """One repeat of one task, planned or done."""

    stage: int | None
    # Tells tasks apart within this run only: Gym's task index wherever that serves.
    task: Task
    repeat: int
    agent: str | None = None
    task_id: Any = None
    status: Status = "missing"
    # In the rollouts file; for a failure that is not there, in the failures file.
    line: int | None = None
    reward: float = 0.0
    cause: str | None = None
    sector: str | None = None
    occupation: str | None = None
    judgement: Judgement | None = None
    transcript: Transcript | None = None
    # What a multistage row says of the plan.
    final_stage: int | None = None
    stage_size: int | None = None

    @property
    def key(self) -> Key:
        return self.stage, self.task, self.repeat

    @property
    def name(self) -> str:
        """The task, for people."""
        return f"#{self.task}" if self.task_id is None else str(self.task_id)


class _Agent(msgspec.Struct, gc=False):
    name: str | None = None


class _Response(msgspec.Struct, gc=False):
    output: list[msgspec.Raw] | str | None = None


class _PlannedRow(msgspec.Struct, gc=False):
    task_index: int | None = msgspec.field(default=None, name="_ng_task_index")
    repeat: int | None = msgspec.field(default=None, name="_ng_rollout_index")
    agent_ref: _Agent | None = None
    task_id: Any = None
    occupation: Any = None


class _Row(_PlannedRow, gc=False):
    reward: _Reward | bool | None = None
    response: _Response | str | list[Any] | None = None
    mask_sample: Any = None
    failure_class: Any = msgspec.field(default=None, name="_ng_failure_class")
    invalid_judge_response: Any = None
    verify_mode: Any = None
    sector: Any = None
    stage_index: int | None = None
    expected_final_stage_index: int | None = None
    expected_stage_row_count: int | None = None


def read_plan(path: Path, broken: list[BrokenLine]) -> list[Rollout]:
    """The rollouts of a single-pass run, all still missing."""
    planned = []
    seen: Counter[Task] = Counter()
    for number, row, line in read_rows(path, _PlannedRow, broken):
        rollout = _place(row, number, line, seen)
        rollout.occupation = row.occupation
        planned.append(rollout)
    return planned


def read_rollouts(path: Path, broken: list[BrokenLine]) -> list[Rollout]:
    """The rows of a rollouts or failures file, duplicates included."""
    rollouts: list[Rollout] = []
    seen: Counter[Task] = Counter()
    for number, row, line in read_rows(path, _Row, broken):
        rollout = _place(row, number, line, seen)
        if row.verify_mode or row.stage_index is not None or row.sector or row.occupation:
            try:
                _add_gdpval(rollout, row, line)
            except msgspec.ValidationError as error:
                broken.append(BrokenLine(path, number, excerpt(error)))
                continue
        if row.failure_class or row.invalid_judge_response or (rollout.judgement and rollout.judgement.error):
            rollout.status, rollout.cause = "failed", _cause_of_failure(rollout, line)
        elif row.mask_sample or row.reward is None:
            rollout.status, rollout.cause = "masked", "mask_sample is set" if row.mask_sample else "no finite reward"
        else:
            rollout.status, rollout.reward = "scored", float(row.reward)
        if (number <= _TRANSCRIPTS_READ or rollout.judgement) and isinstance(row.response, _Response):
            output = row.response.output
            rollout.transcript = read_transcript(output) if isinstance(output, list) else None
        rollouts.append(rollout)
    return rollouts


def _place(row: _PlannedRow, number: int, line: bytes, seen: Counter[Task]) -> Rollout:
    task: Task | None = row.task_index
    task_id, repeat = row.task_id, row.repeat
    if task is None:
        fields = decode(line, Fields)
        task_id = next(iter(ids_of(fields).values()), None)
        # Different tasks may share an id or a prompt, so it takes both to make a row a repeat of another.
        task = f"line {number}" if task_id is None else f"{task_id} {inputs_digest(fields)}"
    if repeat is None:
        repeat = seen[task]
        seen[task] += 1
    return Rollout(None, task, repeat, row.agent_ref.name if row.agent_ref else None, task_id, "missing", number)


def _add_gdpval(rollout: Rollout, row: _Row, line: bytes) -> None:
    rollout.sector = str(row.sector) if row.sector else None
    rollout.occupation = str(row.occupation) if row.occupation else None
    if row.verify_mode in ("rubric", "comparison"):
        rollout.judgement = read_judgement(line)
    if row.stage_index is not None:
        # The plan of a stage names its tasks by id.
        rollout.stage, rollout.task = row.stage_index, rollout.name
        rollout.final_stage, rollout.stage_size = row.expected_final_stage_index, row.expected_stage_row_count


def _cause_of_failure(rollout: Rollout, line: bytes) -> str:
    fields = decode(line, Fields)
    judge_error = rollout.judgement and rollout.judgement.error
    causes = (
        fields.get("error_message"),
        fields.get("_ng_failure_message"),
        judge_error and f"the judge gave no usable result: {judge_error}",
        fields.get("_ng_failure_class"),
    )
    return excerpt(next(filter(None, causes), "the judge gave no usable result"))
