"""Gym's rows as samples. Only the fields that a score needs are decoded."""

import zlib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from nelcraft.base.wording import excerpt
from nelcraft.catalog.benchmarks import Headline
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.sample import LARGEST_SCORE, Categories, Sample, Task
from nelcraft.readers.content import note_answer
from nelcraft.readers.figures import as_number
from nelcraft.readers.gym.gdpval import read_judgement
from nelcraft.readers.gym.identity import ids_of, inputs_digest, kind_of, passage_of, question_of
from nelcraft.readers.gym.responses import Dialogue, RowResponse, record_behaviour, record_dialogue
from nelcraft.readers.jsonl import BrokenLine, decode, read_rows
from nelcraft.readers.nested_errors import hides_cause, short_cause
from nelcraft.runner.attempts import End
from nelcraft.runner.gym.roles import THE_MODELS_FAULTS, lacks_a_verdict

# Whether a model reasons is plain long before this many transcripts. GDPVal's are all read.
_TRANSCRIPTS_READ = 1000
_Reward = Annotated[float, msgspec.Meta(ge=-LARGEST_SCORE, le=LARGEST_SCORE)]
_FAILURE_FIELDS = ("_ng_failure_response_body", "error_message", "_ng_failure_message", "failure_reason")
_NO_VERDICT = "the judge gave no usable result"
_ABSENT = msgspec.Raw(b"")
Key = tuple[int | None, Task, int]


class Rollout(Sample, gc=False):
    """`task` is Gym's task index wherever that serves. `at` is the line in the rollouts or the failures file."""

    agent: str | None = None
    plan_line: int | None = None
    stage: int | None = None
    # What a multistage row says of the plan.
    final_stage: int | None = None
    stage_size: int | None = None

    @property
    def key(self) -> Key:
        return self.stage, self.task, self.repeat


class _Agent(msgspec.Struct, gc=False):
    name: str | None = None


class _Request(msgspec.Struct, gc=False):
    tools: msgspec.Raw = _ABSENT


class _PlannedRow(msgspec.Struct, gc=False):
    task_index: int | None = msgspec.field(default=None, name="_ng_task_index")
    repeat: int | None = msgspec.field(default=None, name="_ng_rollout_index")
    agent_ref: _Agent | None = None
    task_id: Any = None
    occupation: Any = None


class _Row(_PlannedRow, gc=False):
    reward: _Reward | bool | None = None
    responses_create_params: _Request | list[Any] | str | float | bool | None = None
    response: RowResponse | str | list[Any] | msgspec.UnsetType | None = msgspec.UNSET
    result: Dialogue | list[Any] | str | float | bool | None = None
    extracted_answer: Any = msgspec.UNSET
    mask_sample: Any = None
    failure_class: Any = msgspec.field(default=None, name="_ng_failure_class")
    ended: Any = msgspec.field(default=None, name="_ng_ended")
    weight: float = msgspec.field(default=1.0, name="_ng_weight")
    stratum: str | None = msgspec.field(default=None, name="_ng_stratum")
    likelihoods: msgspec.Raw = msgspec.field(default=_ABSENT, name="_ng_likelihoods")
    judge_evaluations: Any = None
    failure_kind: Any = None
    failure_reason: Any = None
    invalid_judge_response: Any = None
    verify_mode: Any = None
    sector: Any = None
    stage_index: int | None = None
    expected_final_stage_index: int | None = None
    expected_stage_row_count: int | None = None


def is_mean_reward(headline: Headline) -> bool:
    return headline.field == "reward" and not (headline.total or headline.stratum)


def read_plan(path: Path, broken: list[BrokenLine], *, pairing: bool) -> list[Rollout]:
    """The rollouts of a single-pass run, all still missing."""
    planned = []
    contents: dict[Task, tuple[int | None, int | None, int | None, Categories | None]] = {}
    seen: Counter[Task] = Counter()
    for number, row, line in read_rows(path, _PlannedRow, broken):
        rollout = _place(row, number, line, seen)
        rollout.plan_line = number
        if rollout.task not in contents:
            fields = decode(line, Fields)
            length, categories = kind_of(fields) if pairing else (None, None)
            contents[rollout.task] = question_of(fields), passage_of(fields), length, categories
        rollout.question_hash, rollout.passage_hash, rollout.prompt_length, rollout.categories = contents[rollout.task]
        if row.occupation:
            rollout.fields = {"occupation": str(row.occupation)}
        planned.append(rollout)
    return planned


def read_rollouts(path: Path, headline: Headline, broken: list[BrokenLine]) -> list[Rollout]:
    """The rows of a rollouts or failures file, duplicates included."""
    rollouts: list[Rollout] = []
    seen: Counter[Task] = Counter()
    is_plain = is_mean_reward(headline)
    for number, row, line in read_rows(path, _Row, broken):
        rollout = _place(row, number, line, seen)
        rollout.at = number
        if row.verify_mode or row.stage_index is not None or row.sector or row.occupation:
            try:
                _add_gdpval(rollout, row, line)
            except msgspec.ValidationError as error:
                broken.append(BrokenLine(path, number, excerpt(error)))
                continue
        if row.failure_class or row.invalid_judge_response or (rollout.judgement and rollout.judgement.error):
            rollout.status, rollout.cause = "failed", _cause_of_failure(rollout, line)
        elif row.mask_sample or row.reward is None:
            rollout.status, rollout.cause = "masked", _why_masked(row)
        elif is_plain:
            rollout.status, rollout.score = "scored", float(row.reward)
            rollout.weight, rollout.stratum = row.weight, row.stratum
        else:
            _score_by(headline, rollout, decode(line, Fields))
        _add_behaviour(rollout, row, number)
        if len(row.likelihoods):
            rollout.not_a_number, rollout.ended = row.ended == End.UNPARSABLE, None
            rollout.likelihood_hash = None if rollout.not_a_number else zlib.crc32(row.likelihoods)
        rollouts.append(rollout)
    return rollouts


def _place(row: _PlannedRow, number: int, line: bytes, seen: Counter[Task]) -> Rollout:
    task: Task | None = row.task_index
    label, repeat = row.task_id, row.repeat
    if task is None:
        fields = decode(line, Fields)
        label = next(iter(ids_of(fields).values()), None)
        # Different tasks may share an id or a prompt, so it takes both to make a row a repeat of another.
        task = f"line {number}" if label is None else f"{label} {inputs_digest(fields)}"
    if repeat is None:
        repeat = seen[task]
        seen[task] += 1
    rollout = Rollout(task, repeat, 0.0, "missing", None, label)
    if row.agent_ref:
        rollout.agent = row.agent_ref.name
    return rollout


def _score_by(headline: Headline, rollout: Rollout, row: Fields) -> None:
    found = field_at(row, headline.field)
    value = as_number(headline.values.get(str(found)) if headline.values else found)
    total = as_number(field_at(row, headline.total)) if headline.total else 1
    if value is None or total is None:
        rollout.status, rollout.cause = "masked", f"no usable `{headline.field}`"
        return
    rollout.status, rollout.score, rollout.weight = "scored", value / total if total > 0 else 0.0, max(total, 0)
    if headline.stratum:
        rollout.stratum = str(field_at(row, headline.stratum))


def _add_behaviour(rollout: Rollout, row: _Row, number: int) -> None:
    if row.failure_kind and row.failure_kind not in THE_MODELS_FAULTS:
        rollout.noted_error = str(row.failure_kind)
    if row.judge_evaluations and lacks_a_verdict(row.judge_evaluations):
        rollout.noted_error = _NO_VERDICT
    if row.ended and row.ended != End.ANSWERED:
        rollout.ended = str(row.ended)
    if type(row.response) is RowResponse and (row.response.output or not len(row.likelihoods)):
        if (details := row.response.incomplete_details) and field_at(details, "reason") == "content_filter":
            rollout.noted_error = "the server's content filter"
        if error := row.response.error or (row.response.status == "failed" and "the request failed"):
            rollout.noted_error = short_cause(str(field_at(error, "message") or error))
        request = row.responses_create_params
        transcript = record_behaviour(rollout, row.response, request.tools if type(request) is _Request else _ABSENT)
        if (number <= _TRANSCRIPTS_READ or rollout.judgement) and transcript and row.response.output:
            rollout.reasons, rollout.last_tool = transcript.shows_reasoning, transcript.last_tool
    elif row.response is None and rollout.score <= 0:
        rollout.empty = True
    if type(row.result) is Dialogue:
        record_dialogue(rollout, row.result)
    if row.extracted_answer is not msgspec.UNSET:
        note_answer(rollout, "" if row.extracted_answer is None else str(row.extracted_answer))


def _add_gdpval(rollout: Rollout, row: _Row, line: bytes) -> None:
    fields = {"sector": row.sector, "occupation": row.occupation, "stage": row.stage_index}
    rollout.fields = {name: str(value) for name, value in fields.items() if value not in (None, "")}
    if row.verify_mode in ("rubric", "comparison"):
        rollout.judgement = read_judgement(line)
    if row.stage_index is not None:
        # The plan of a stage names its tasks by id.
        rollout.stage, rollout.task = row.stage_index, rollout.name
        rollout.final_stage, rollout.stage_size = row.expected_final_stage_index, row.expected_stage_row_count


def _why_masked(row: _Row) -> str:
    if row.failure_reason:
        return short_cause(str(row.failure_reason))
    return "mask_sample is set" if row.mask_sample else "no finite reward (it is absent, null or NaN)"


def _cause_of_failure(rollout: Rollout, line: bytes) -> str:
    fields = decode(line, Fields)
    judgement = rollout.judgement
    of_judge = (fields.get("_ng_failure_judge_error"), *(judgement.vote_errors if judgement else ()))
    causes = [
        *(f"the judge failed: {short_cause(str(error))}" for error in of_judge if error),
        *(short_cause(str(fields[name])) for name in _FAILURE_FIELDS if fields.get(name)),
    ]
    if causes:
        return min(causes, key=hides_cause)
    if judgement and judgement.error:
        return f"{_NO_VERDICT}: {short_cause(judgement.error)}"
    return excerpt(fields.get("_ng_failure_class") or _NO_VERDICT)
