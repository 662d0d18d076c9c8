"""Conversations, tools and logged requests, in the Responses API's form, which is that of a Gym row."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields, field_at

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= {"assistant": "assistant", "gpt": "assistant", "model": "assistant"}


def structured(value: Any) -> Any:
    """A list or an object that was saved as text, in JSON or as Python prints it. Anything else stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    # numpy prints ['a' 'b'], which Python would read as one string.
    if "' '" not in value and "'\n '" not in value:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
            return found if isinstance(found := ast.literal_eval(value.strip()), list | dict) else value
    return value


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and {"role", "from"} & item.keys() for item in value)


def without_last_reply(messages: list[Any]) -> tuple[list[Any], Fields | None]:
    """A conversation that ends with the assistant's turn holds the reply that the model is to give."""
    last = messages[-1]
    is_reply = isinstance(last, dict) and (_role(last) == "assistant" or last.get("type") == "function_call")
    return (messages[:-1], last) if is_reply else (messages, None)


def input_items(messages: list[Any]) -> list[Fields]:
    items = [item for message in messages for item in _items(message)]
    if not any(item.get("role") == "user" for item in items):
        raise ValueError("the conversation has no message from the user")
    return items


def request_options(fields: Fields) -> Fields:
    """The tools and the format of the reply, which belong to the task. Sampling belongs to the study."""
    options: Fields = {}
    if tools := structured(fields.get("tools") or fields.get("functions")):
        if not isinstance(tools, list):
            raise ValueError("`tools` must be a list of functions")
        options["tools"] = list(map(_tool, tools))
        if choice := structured(fields.get("tool_choice")):
            name = field_at(choice, "function.name") or field_at(choice, "name")
            if not name and not isinstance(choice, str):
                raise ValueError("`tool_choice` must be auto, none, required or one function")
            options["tool_choice"] = {"type": "function", "name": name} if name else choice
    if isinstance(shape := structured(fields.get("response_format")), dict):
        options["text"] = {"format": {"type": shape.get("type", "text"), **(shape.get("json_schema") or shape)}}
    return options


def tool_calls(value: Any) -> list[Fields] | None:
    """Each with its name and its arguments as an object. None if the value is something else."""
    calls = []
    for call in value if isinstance(value, list) else [value]:
        function = field_at(call, "function") or call
        if not isinstance(function, dict) or not function.get("name"):
            return None
        given = [function[name] for name in ("arguments", "args", "parameters") if name in function]
        if not given or not isinstance(arguments := structured(given[0]) or {}, dict):
            return None
        calls.append({"name": function["name"], "arguments": arguments})
    return calls


def reply_in(value: Any) -> Any:
    """The tool calls or the text of a logged reply. Any other value stays as it is."""
    message = field_at(value, "body") if field_at(value, "body.choices") else value
    if isinstance(choices := field_at(message, "choices"), list) and choices:
        message = field_at(choices[0], "message")
    if not isinstance(message, dict) or _role(message) != "assistant":
        return value
    content = message.get("content") or message.get("value")
    if isinstance(content, list):
        content = "".join(field_at(part, "text") or "" for part in content)
    return message.get("tool_calls") or content


def _role(message: Fields) -> str | None:
    return _ROLES.get(str(message.get("role") or message.get("from")).lower())


def _items(message: Any) -> list[Fields]:
    if not isinstance(message, dict):
        raise ValueError("each message must be an object with `role` and `content`")
    kind = message.get("type")
    if kind == "reasoning":
        return []
    if kind == "function_call":
        return [_call(message, message.get("call_id"))]
    if kind == "function_call_output" or message.get("role") == "tool":
        output = message.get("output" if kind == "function_call_output" else "content")
        if isinstance(output, list) and all(field_at(part, "text") for part in output):
            output = "".join(part["text"] for part in output)
        call_id = message.get("call_id") or message.get("tool_call_id") or "call"
        return [{"type": "function_call_output", "call_id": call_id, "output": _as_text(output)}]
    if not (role := _role(message)):
        name = message.get("role") or message.get("from") or kind
        raise ValueError(f"a message has the role `{excerpt(name, 30)}`; use system, user, assistant or tool")
    content = message.get("content", message.get("value"))
    calls = [
        _call(field_at(call, "function") or call, field_at(call, "id")) for call in message.get("tool_calls") or ()
    ]
    if content is None and not calls:
        raise ValueError("a message has no `content`")
    content = list(map(_part, content)) if isinstance(content, list) else content and _as_text(content)
    return [{"role": role, "content": content}] * bool(content or not calls) + calls


def _call(function: Any, call_id: str | None) -> Fields:
    if not field_at(function, "name"):
        raise ValueError("a tool call has no `name`")
    arguments = _as_text(function.get("arguments") or {})
    return {"type": "function_call", "call_id": call_id or "call", "name": function["name"], "arguments": arguments}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _part(part: Any) -> Fields:
    if isinstance(text := part if isinstance(part, str) else field_at(part, "text"), str):
        return {"type": "input_text", "text": text}
    if isinstance(url := field_at(part, "image_url.url") or field_at(part, "image_url"), str):
        return {"type": "input_image", "image_url": url}
    raise ValueError(f"a message has a part of the type `{excerpt(field_at(part, 'type'), 30)}`, which cannot be sent")


def _tool(tool: Any) -> Fields:
    function = field_at(tool, "function") or tool
    if not field_at(function, "name") or field_at(tool, "type") not in (None, "function"):
        raise ValueError("only tools that are functions with a `name` can be sent")
    return {"type": "function"} | {name: value for name, value in function.items() if value is not None}
