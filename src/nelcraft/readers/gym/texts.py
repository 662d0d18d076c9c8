"""Reading rollouts again for their text, and for what the verifier or the judge said of them."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from nelcraft.model.fields import Fields, field_at
from nelcraft.model.sample import Sample, SampleText
from nelcraft.readers import ReadOptions
from nelcraft.readers.gym.files import RunFiles, find_within
from nelcraft.readers.gym.gdpval import find_deliverables, ran_out_of_turns, rationale
from nelcraft.readers.gym.responses import RowResponse, transcript_of
from nelcraft.readers.gym.rollouts import Rollout
from nelcraft.readers.jsonl import decode, lines_at
from nelcraft.readers.nested_errors import short_cause

# Each verifier has its own names for these.
_QUESTIONS = ("prompt", "question", "problem", "task.user_scenario.instructions")
_EXPECTED = (
    "expected_answer",
    "expected_answers",
    "expected_tool_calls",
    "answer",
    "ground_truth",
    "expected_output",
    "expected_action",
    "verifier_metadata.expected_answer",
    "rubric_pretty",
)
_EXTRACTED = ("extracted_answer", "extracted_final_answer")
_VERIFIER_FIELDS = ("test_output", "verifier_stdout", "verifier_output")
_AGENT_ERROR_FIELDS = (
    "agent_error",
    "agent_error_kind",
    "agent_timed_out",
    "agent_timeout_error",
    "context_length_exceeded_error",
    "memory_limit_exceeded_error",
    "response.error",
)
# More than any tail keeps of a line, on average, so that a key at the cut is still whole when it is masked.
_BYTES_A_LINE = 1000


def read_texts(files: RunFiles, options: ReadOptions, samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    at_line = {each.at: each for each in samples if isinstance(each, Rollout) and each.status in ("scored", "masked")}
    # Gym drops some of a task's fields from its scored rows.
    plan_lines = {rollout.plan_line for rollout in at_line.values() if rollout.plan_line}
    planned = {
        number: decode(line, Fields) | {"responses_create_params": None}
        for number, line in (lines_at(files.plan, plan_lines) if files.plan else ())
    }
    for number, line in lines_at(files.rollouts, at_line) if files.rollouts else ():
        rollout = at_line[number]
        row = planned.get(rollout.plan_line or 0, {}) | decode(line, Fields)
        source, evidence = _evidence(files, row, options) if options.tail else (None, None)
        folder = find_deliverables(files, rollout)
        text = replace(
            text_of_row(row),
            evidence=evidence,
            evidence_source=source,
            agent_error="ran out of turns" if ran_out_of_turns(files, rollout) else _agent_error(row),
            deliverables=str(folder) if folder else None,
        )
        yield rollout, text


def text_of_row(row: Fields) -> SampleText:
    response = row.get("response")
    return SampleText(
        question=_question(row),
        expected=_first(row, _EXPECTED),
        response=_response(response) if isinstance(response, dict) else _as_text(response),
        answer=_first(row, _EXTRACTED),
        fields={name: value for name, value in row.items() if name != "response"},
    )


def _question(row: Fields) -> str | None:
    """The user's last message. The earlier ones are usually examples."""
    prompt = field_at(row, "responses_create_params.input")
    if not isinstance(prompt, list):
        return _first(row, _QUESTIONS) or _as_text(prompt)
    asked = [field_at(message, "content") for message in prompt if field_at(message, "role") == "user"]
    if asked and isinstance(asked[-1], list):
        return "\n".join(str(field_at(part, "text") or f"[{field_at(part, 'type')}]") for part in asked[-1])
    return _as_text(asked[-1]) if asked else _first(row, _QUESTIONS)


def _response(response: Fields) -> str | None:
    if not isinstance(response.get("output"), list):
        return _as_text(response.get("output"))
    items = [item for item in response["output"] if field_at(item, "type") != "function_call_output"]
    return "\n\n".join(filter(None, map(_item, items)))


def _item(item: object) -> str:
    said = transcript_of(msgspec.json.decode(msgspec.json.encode({"output": [item]}), type=RowResponse))
    if said is None:
        return ""
    if said.calls:
        name, arguments = said.calls[0]
        return f"[tool call] {name}({_as_text(arguments) or ''})"
    text = "".join(said.texts)
    return f"<think>{text}</think>" if said.has_reasoning_item and text else text


def _first(row: Fields, names: Iterable[str]) -> str | None:
    return next((text for name in names if (text := _as_text(field_at(row, name)))), None)


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _agent_error(row: Fields) -> str | None:
    for name in _AGENT_ERROR_FIELDS:
        if (value := field_at(row, name)) and value != "none":
            return name if value == 1 else short_cause(str(value))
    return None


def _evidence(files: RunFiles, row: Fields, options: ReadOptions) -> tuple[str | None, str | None]:
    """Where the evidence is from, and its text."""
    logs = row.get("verifier_logs_dir")
    if logs and isinstance(logs, str):
        roots = [*options.logs_roots, *files.folders]
        if (path := find_within(f"{logs}/test-stdout.txt", roots)) and path.is_file():
            return str(path), _end_of(path, options.tail)
    for name in _VERIFIER_FIELDS:
        if row.get(name):
            return name, str(row[name])
    if reasons := rationale(row.get("judge_response")):
        return reasons
    return ("verifier log not found inside the run; give --logs-root" if logs else None), None


def _end_of(path: Path, lines: int) -> str:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - max(lines, 10) * _BYTES_A_LINE, 0))
        return file.read().decode(errors="replace")
