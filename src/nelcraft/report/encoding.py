"""A result as it leaves nelcraft: JSON without a key in it, and text that is harmless for a terminal."""

import json
import re

import msgspec

from nelcraft.base.documents import Document
from nelcraft.base.redaction import redact

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_json(document: Document) -> str:
    fields = msgspec.to_builtins(document)
    text = json.dumps(fields, indent=2, allow_nan=False)
    # Searched as they are, since JSON's escapes can hide what marks a key.
    strings = "\n".join(_strings(fields))
    # String by string only when there is a key to mask: that is slower, but cannot touch a number or a quote.
    return text if redact(strings) == strings else json.dumps(_without_keys(json.loads(text)), indent=2)


def error_as_json(message: str) -> str:
    return json.dumps({"schema_version": Document.schema_version, "error": {"message": redact(message)}}, indent=2)


def _strings(fields: object) -> list[str]:
    """Each once, since most are the names of keys."""
    found: dict[str, None] = {}
    waiting = [fields]
    for value in waiting:
        if isinstance(value, str):
            found[value] = None
        elif isinstance(value, dict):
            waiting += (*value, *value.values())
        elif isinstance(value, list | tuple):
            waiting += value
    return list(found)


def _without_keys(value: object) -> object:
    if isinstance(value, dict):
        return {redact(name): _without_keys(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_without_keys(member) for member in value]
    return redact(value) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Show control characters as escapes, so that they cannot move the cursor or reorder a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
