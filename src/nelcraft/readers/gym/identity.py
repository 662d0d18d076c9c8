"""Telling which task a row belongs to, and whether a task's repeats are independent trials with the same inputs."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from nelcraft.base.wording import some_of
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.sample import ID_FIELDS, Categories, Sample
from nelcraft.readers.content import categories_of, passage_hash, question_hash
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.jsonl import decode, read_rows

# What a scored row keeps of its task, beside the messages.
TASK_FIELDS = ("prompt", "question", "problem", "expected_answer", "rubric_json", "verifier_metadata")
# The parts of a request, beside its messages, that belong to the task and not to the run's settings.
PER_TASK = ("instructions", "tools", "text")
_NOT_THE_TASK = ("_ng_", "agent_ref", "task_source", "responses_create_params")

_KEYS = ("_ng_task_index", "_ng_rollout_index")
# No inputs of a question: these may differ among its trials, or between its plan and its rows.
_PER_TRIAL = (*_KEYS, "_ng_rollout_id", "_ng_attempt_index", "seed", "agent_ref")
_RUN_AGAIN = "run again into a new folder"
_UNKEYED = (
    "a row lacks _ng_task_index or _ng_rollout_index, so it cannot be checked against the plan; use Gym's own files"
)
_DUPLICATE = "the plan has duplicate keys ({}); " + _RUN_AGAIN
_CHANGED = "inputs changed between the trials of a question, or since the plan ({}); " + _RUN_AGAIN
_SAME_SEED = "a seed is repeated within a question ({}), so its trials are not independent; use num_repeats_add_seed"


def digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()


def as_id(value: object) -> str | None:
    """An id as text, so that 7 and "7" are one task."""
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return None if value in (None, "") else str(value)


def ids_of(row: Fields, fields: Iterable[str] = ID_FIELDS) -> dict[str, str]:
    """The ids that the row has, by field."""
    present = [field for field in fields if field in row or ("." in field and field.partition(".")[0] in row)]
    return {field: value for field in present if (value := as_id(field_at(row, field)))}


def messages(row: Fields) -> list[tuple[object, object]]:
    """The prompt's roles and contents, without the defaults that Gym fills in on the way to a scored row."""
    prompt = field_at(row, "responses_create_params.input") or []
    if not isinstance(prompt, list):
        return [("user", prompt)]
    return [(field_at(message, "role"), _content(field_at(message, "content"))) for message in prompt]


def _content(content: object) -> object:
    if not isinstance(content, list):
        return content
    parts = [field_at(part, "text") or field_at(part, "image_url") for part in content]
    return parts[0] if len(parts) == 1 else parts


def inputs_digest(row: Fields) -> str:
    request = row.get("responses_create_params")
    framing = [request.get(name) or None for name in PER_TASK] if isinstance(request, dict) else []
    return digest([messages(row), *filter(None, framing), *map(row.get, TASK_FIELDS)])


def planned_digest(row: Fields) -> str:
    """All that a row of the plan says of its task, without Gym's bookkeeping and the sampling settings."""
    return digest([messages(row), {name: value for name, value in row.items() if not name.startswith(_NOT_THE_TASK)}])


def question_of(row: Fields, *, scored: bool = False) -> int | None:
    """Equal for copies of a task. Without a user's message, an agent may build the task from its id."""
    request = row.get("responses_create_params")
    if not isinstance(request, dict) or not _has_question(request.get("input")):
        return None
    # A scored row also holds the response and the verifier's findings.
    own = {name: row[name] for name in row if (name in TASK_FIELDS if scored else not name.startswith(_NOT_THE_TASK))}
    if isinstance(metadata := own.get("verifier_metadata"), dict):
        own["verifier_metadata"] = question_hash(metadata)
    own["responses_create_params"] = [request["input"], *map(request.get, PER_TASK)]
    return question_hash(own)


def _has_question(prompt: object) -> bool:
    if not isinstance(prompt, list):
        return bool(prompt)
    return any(
        isinstance(message, dict) and message.get("role") == "user" and message.get("content") for message in prompt
    )


def kind_of(row: Fields) -> tuple[int | None, Categories | None]:
    """The length of the prompt's text, and the task's categories."""
    parts = (part for _, content in messages(row) for part in (content if isinstance(content, list) else [content]))
    length = sum(len(part) for part in parts if isinstance(part, str) and not part.startswith("data:"))
    return length or None, categories_of(row, row.get("verifier_metadata"), row.get("metadata"))


def passage_of(row: Fields) -> int | None:
    return passage_hash(row, row.get("verifier_metadata"), row.get("metadata"))


def faults_of_trials(files: RunFiles, other_agents: Collection[str], samples: Sequence[Sample]) -> list[str]:
    questions: dict[int, Fields] = {}
    tasks_with: dict[str, list[int]] = defaultdict(list)
    for path in (files.plan, files.rollouts):
        seen: set[tuple[str, int, object]] = set()
        for row in _rows_of_agent(path, other_agents):
            task, repeat = (row.get(key) for key in _KEYS)
            if not isinstance(task, int) or not isinstance(repeat, int):
                return [_UNKEYED]
            seeds = take_seeds(row)
            for fault, mark in ((_DUPLICATE, repeat), (_SAME_SEED, digest(seeds) if seeds else None)):
                if mark is not None and (fault, task, mark) in seen:
                    tasks_with[fault].append(task)
                seen.add((fault, task, mark))
            inputs = _inputs(row)
            planned = questions.setdefault(task, inputs)
            if not (planned == inputs if path == files.plan else _still_holds(planned, inputs)):
                tasks_with[_CHANGED].append(task)
    names = {sample.task: sample.name for sample in samples}
    return [fault.format(some_of(names.get(task, task) for task in tasks)) for fault, tasks in tasks_with.items()]


def _rows_of_agent(path: Path | None, other_agents: Collection[str]) -> Iterator[Fields]:
    rows = read_rows(path, Fields) if path else ()
    return (row for _, row, _ in rows if field_at(row, "agent_ref.name") not in other_agents)


def take_seeds(row: Fields) -> list[object]:
    """Remove the sampling seeds from a row, and return them."""
    request = row.get("responses_create_params")
    metadata = field_at(request, "metadata")
    if isinstance(body := field_at(metadata, "extra_body"), str):
        # Gym keeps the seed that it adds in a JSON string.
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            metadata["extra_body"] = decode(body.encode(), Fields)
    holders = (request, field_at(request, "extra_body"), metadata, field_at(metadata, "extra_body"))
    seeds = [holder.pop("seed", None) for holder in holders if isinstance(holder, dict)]
    return [seed for seed in seeds if seed is not None]


def _inputs(row: Fields) -> Fields:
    inputs = {name: value for name, value in row.items() if name not in _PER_TRIAL}
    if isinstance(request := row.get("responses_create_params"), dict):
        inputs["responses_create_params"] = request | {"input": digest(messages(row))}
    return inputs


def _still_holds(planned: object, scored: object) -> bool:
    """A scored row drops some of the plan's fields and adds many. Those that it keeps must be the same."""
    if isinstance(planned, dict) and isinstance(scored, dict):
        return all(_still_holds(value, scored.get(name)) for name, value in planned.items())
    if isinstance(planned, list) and isinstance(scored, list):
        return len(planned) == len(scored) and all(map(_still_holds, planned, scored))
    return planned is None or scored is None or planned == scored
