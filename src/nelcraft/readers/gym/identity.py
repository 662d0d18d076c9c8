"""Telling which task a row belongs to, and whether two rows had the same inputs."""

import hashlib
import json
from collections.abc import Iterable

import msgspec

from nelcraft.model.fields import Fields, field_at
from nelcraft.model.identity import ID_FIELDS
from nelcraft.model.sample import Categories
from nelcraft.readers.identity import categories_of, passage_hash, question_hash

# What a scored row keeps of its task, beside the messages.
TASK_FIELDS = ("prompt", "question", "problem", "expected_answer", "rubric_json", "verifier_metadata")
# The parts of a request, beside its messages, that belong to the task and not to the run's settings.
PER_TASK = ("instructions", "tools", "text")
_NOT_THE_TASK = ("_ng_", "agent_ref", "task_source", "responses_create_params")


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
