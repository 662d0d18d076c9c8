"""The question and the answers in one of Gym's rows, as a reader needs them."""

import json
from collections.abc import Iterable

import msgspec

from nelcraft.harnesses.gym.responses import Response, transcript_of
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.sample import SampleText

# Each verifier has its own names for these.
_QUESTIONS = ("prompt", "question", "problem", "task.user_scenario.instructions")
_EXPECTED = (
    "expected_answer",
    "expected_answers",
    "answer",
    "ground_truth",
    "expected_output",
    "expected_action",
    "verifier_metadata.expected_answer",
    "rubric_pretty",
)
_EXTRACTED = ("extracted_answer", "extracted_final_answer")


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
        return _as_text(prompt) or _first(row, _QUESTIONS)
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
    said = transcript_of(msgspec.json.decode(msgspec.json.encode({"output": [item]}), type=Response))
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
