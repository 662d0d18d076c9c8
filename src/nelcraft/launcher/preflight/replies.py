"""What a model's reply must hold. Each check says what was good about it, or raises a NelcraftError."""

from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.model.fields import field_at

Reply = dict[str, Any]


def first_choice(reply: Reply) -> Reply:
    choices = reply.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        raise NelcraftError("the reply has no `choices`; name an endpoint that speaks OpenAI's API")
    return choices[0]


def text_of(reply: Reply) -> str:
    return str(field_at(first_choice(reply), "message.content") or "")


def answers(reply: Reply) -> str:
    choice = first_choice(reply)
    is_whole = choice.get("finish_reason") == "stop" and not field_at(choice, "message.tool_calls")
    if is_whole and not text_of(reply) and _reasoning(choice):
        raise NelcraftError(
            "the whole reply was returned as reasoning, so every answer would be empty. If this model does not "
            "reason, restart its server without the reasoning parser"
        )
    return "answers"


def answers_with_text(reply: Reply) -> str:
    if not text_of(reply):
        raise NelcraftError("the reply has no text, so Gym could not read a verdict; choose another model")
    return "answers a request with Gym's fields"


def calls_a_tool(reply: Reply) -> str:
    _refuse(_tool_faults(first_choice(reply)))
    return "calls a tool"


def reasons_and_calls_a_tool(reply: Reply) -> str:
    choice = first_choice(reply)
    fault = (
        "shows no reasoning, although the request turns thinking on; check the switch in params_to_add and the "
        "server's reasoning parser, or use `new --reasoning-parser none` for a model that does not reason"
    )
    _refuse([fault] * (not _reasoning(choice)) + _tool_faults(choice))
    return "reasons and calls a tool"


def _reasoning(choice: Reply) -> str:
    thought, closed, _ = str(field_at(choice, "message.content") or "").partition("</think>")
    tagged = thought.replace("<think>", "") if closed else ""
    return str(field_at(choice, "message.reasoning_content") or field_at(choice, "message.reasoning") or tagged).strip()


def _tool_faults(choice: Reply) -> list[str]:
    if choice.get("finish_reason") == "length":
        return ["ran out of tokens before it called the tool; check the chat template, and try again"]
    if not field_at(choice, "message.tool_calls"):
        return [
            "calls no tool; give the server this model's tool-call parser (for vLLM, --enable-auto-tool-choice and "
            "--tool-call-parser) and a chat template that lists the tools"
        ]
    return []


def _refuse(faults: list[str]) -> None:
    if faults:
        raise NelcraftError("the reply " + ". It also ".join(faults))
