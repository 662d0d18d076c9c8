"""The JSON form of a result."""

import dataclasses
import json

from nelcraft.documents import Document
from nelcraft.redaction import redact


def as_json(document: Document) -> str:
    text = json.dumps(dataclasses.asdict(document), indent=2, allow_nan=False)
    # String by string only when there is a key to mask: that is slower, but cannot touch a number or a quote.
    return text if redact(text) == text else json.dumps(_without_keys(json.loads(text)), indent=2)


def error_as_json(message: str) -> str:
    return json.dumps({"schema_version": Document.schema_version, "error": {"message": redact(message)}}, indent=2)


def _without_keys(value: object) -> object:
    if isinstance(value, dict):
        return {redact(name): _without_keys(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_without_keys(member) for member in value]
    return redact(value) if isinstance(value, str) else value
