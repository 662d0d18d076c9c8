"""Checking that a model's tool calls parse and fit the tools that it was offered."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

# What chat templates put around a call. It stays in the message when the server cannot parse the call.
_CALL_MARKUP = re.compile(
    r"<tool_call>|<TOOLCALL>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<\|tool_call(?:s_section)?_begin\|>"
    r"|<\uff5ctool\u2581calls?\u2581begin\uff5c>|<minimax:tool_call>"
)
_ANNOTATIONS = {"description", "title", "default", "examples", "$schema"}
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", *_ANNOTATIONS}
_PLAIN_VALUE = {"type", *_ANNOTATIONS}
_MOST_REMEMBERED = 4096

_decode = msgspec.json.Decoder().decode


class _Tool:
    """One tool's parameters. Validation is slow, so calls that must give the same answer are validated once."""

    def __init__(self, schema: object) -> None:
        self._schema = schema if isinstance(schema, dict) else {}
        self._known: dict[object, bool] = {}
        properties = self._schema.get("properties")
        plain = isinstance(properties, dict) and self._schema.keys() <= _PLAIN_OBJECT
        self._only_typed = {
            name
            for name, rule in (properties.items() if plain and properties else ())
            if isinstance(rule, dict) and rule.keys() <= _PLAIN_VALUE
        }

    def accepts(self, arguments: dict[str, Any]) -> bool:
        if not self._schema:
            return True
        # 2.0 is an integer and 2.5 is not, so a float's type does not settle it.
        key = tuple(
            (name, type(value) if name in self._only_typed and type(value) is not float else repr(value))
            for name, value in arguments.items()
        )
        if (fits := self._known.get(key)) is None:
            fits = self._validator is None or self._validate(arguments)
            if len(self._known) < _MOST_REMEMBERED:
                self._known[key] = fits
        return fits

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

    def _validate(self, arguments: dict[str, Any]) -> bool:
        from referencing.exceptions import Unresolvable

        try:
            return bool(self._validator.is_valid(arguments))
        except (Unresolvable, RecursionError):
            return True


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
        if isinstance(arguments, str):
            try:
                # Servers write a call without arguments as an empty string.
                arguments = _decode(arguments or "{}")
            except (ValueError, msgspec.DecodeError, RecursionError):
                return False
        if not isinstance(arguments, Mapping):
            return False
        if not self._by_name:
            return True
        tool = self._by_name.get(name) if isinstance(name, str) else None
        return tool is not None and tool.accepts(dict(arguments))

    def has_invalid_call(self, calls: Iterable[tuple[object, object]], last_message: str = "") -> bool:
        """Whether any call (a name and its arguments) is invalid, or the last message holds one left unparsed."""
        if self._by_name and _CALL_MARKUP.search(last_message.rpartition("</think>")[2]):
            return True
        return not all(self.accepts(name, arguments) for name, arguments in calls)


@functools.lru_cache(maxsize=256)
def tools_from_json(definitions: bytes) -> Tools:
    """Rows usually share their tools, so each distinct list is read once."""
    try:
        return Tools(_decode(definitions))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Tools()
