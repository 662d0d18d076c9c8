"""Checking that a model's tool calls parse and fit the tools that it was offered."""

import functools
import re
from collections.abc import Iterable
from itertools import starmap
from typing import Any

import msgspec

from nelcraft.readers.jsonl import UNDECODABLE

# What chat templates put around a call. It stays in the message when the server cannot parse the call.
_CALL_MARKUP = re.compile(
    r"<tool_call>|<TOOLCALL>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<\|tool_call(?:s_section)?_begin\|>"
    r"|<\uff5ctool\u2581calls?\u2581begin\uff5c>|<minimax:tool_call>"
)
_ANNOTATIONS = {"description", "title", "default", "examples", "$schema"}
_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


def _parsed(text: str | bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except UNDECODABLE:
        return None


def _stricter_type(schema: object) -> Any:
    """A type whose every value fits the schema, or None for a schema that uses more than the common keywords."""
    if not isinstance(schema, dict) or not isinstance(kind := schema.get("type"), str):
        return None
    keywords = schema.keys() - _ANNOTATIONS - {"type"}
    if not keywords:
        return _SCALARS.get(kind)
    if kind == "array" and keywords == {"items"} and (item := _stricter_type(schema["items"])):
        return list[item]  # type: ignore[valid-type]
    if kind == "object" and keywords <= {"properties", "required", "additionalProperties"}:
        return _stricter_struct(schema.get("properties"), schema.get("required", []))
    return None


def _stricter_struct(properties: object, required: object) -> Any:
    if not isinstance(properties, dict) or not isinstance(required, list):
        return None
    types = {name: kind for name, rule in properties.items() if name.isidentifier() and (kind := _stricter_type(rule))}
    if not all(isinstance(name, str) and name in types for name in required):
        return None
    names = {f"field{number}": name for number, name in enumerate(types)}
    fields = [(field, types[name], msgspec.NODEFAULT if name in required else None) for field, name in names.items()]
    return msgspec.defstruct("Arguments", fields, rename=names, kw_only=True, forbid_unknown_fields=True)


class _Tool:
    """One tool's parameters. A JSON Schema validator is slow, so it sees only the calls that are not plainly valid."""

    def __init__(self, schema: object) -> None:
        self._schema = schema if isinstance(schema, dict) else {}
        plain = _stricter_type(self._schema) if self._schema.get("type") == "object" else None
        self._decode_plainly = msgspec.json.Decoder(plain or (None if self._schema else dict)).decode

    def accepts(self, arguments: object) -> bool:
        if isinstance(arguments, str):
            try:
                return self._decode_plainly(arguments) is not None
            except UNDECODABLE:
                # Servers write a call without arguments as an empty string.
                arguments = _parsed(arguments or "{}")
        return isinstance(arguments, dict) and (not self._schema or self._validator is None or self._fits(arguments))

    @functools.cached_property
    def _validator(self) -> Any:
        """None for a schema that is itself invalid, which is not the model's fault."""
        # Imported late: it takes longer than scoring a small run.
        from jsonschema import Draft202012Validator, SchemaError
        from referencing import Registry

        try:
            Draft202012Validator.check_schema(self._schema)
        except SchemaError:
            return None
        # With an empty registry, a `$ref` to a URL is never fetched.
        return Draft202012Validator(self._schema, registry=Registry())

    def _fits(self, arguments: dict[str, Any]) -> bool:
        from referencing.exceptions import Unresolvable

        try:
            return bool(self._validator.is_valid(arguments))
        except (Unresolvable, RecursionError):
            return True


_ANY_TOOL = _Tool(None)


class Tools:
    """The tools of a request, in the form of the Responses API or of chat completions. Empty if not recorded."""

    def __init__(self, definitions: object = None) -> None:
        self._by_name: dict[str, _Tool] = {}
        for definition in definitions if isinstance(definitions, list) else ():
            function = definition.get("function", definition) if isinstance(definition, dict) else None
            if isinstance(function, dict) and isinstance(function.get("name"), str):
                self._by_name[function["name"]] = _Tool(function.get("parameters"))

    def accepts(self, name: object, arguments: object) -> bool:
        """Whether the arguments are a JSON object and, if the tools are known, fit the named tool."""
        if not self._by_name:
            return _ANY_TOOL.accepts(arguments)
        tool = self._by_name.get(name) if isinstance(name, str) else None
        return tool is not None and tool.accepts(arguments)

    def has_invalid_call(self, calls: Iterable[tuple[object, object]], last_message: str = "") -> bool:
        """Whether any call (a name and its arguments) is invalid, or the last message holds one left unparsed."""
        if self._by_name and _CALL_MARKUP.search(last_message.rpartition("</think>")[2]):
            return True
        return not all(starmap(self.accepts, calls))


@functools.lru_cache(maxsize=256)
def tools_from_json(definitions: bytes) -> Tools:
    """Rows usually share their tools, so each distinct list is read once."""
    return Tools(_parsed(definitions))
