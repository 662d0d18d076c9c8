"""Checking a config against the launcher's JSON Schema."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from nelcraft.base.locations import SCHEMAS
from nelcraft.config.text import is_known
from nelcraft.config.tree import KeyPath, Node

_TYPE_NAMES = {"string": "text", "object": "a map", "array": "a list", "integer": "a whole number"}


class UnknownKey(NamedTuple):
    path: KeyPath
    known: list[str]
    is_refused: bool


class WrongValue(NamedTuple):
    path: KeyPath
    wanted: str
    choices: list[str]


@cache
def launcher_schema() -> Any:
    return json.loads((SCHEMAS / "launcher-config.schema.json").read_text(encoding="utf-8"))


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(launcher_schema())


def violations(root: Node) -> Iterator[UnknownKey | WrongValue]:
    for error in _validator().iter_errors(root.plain()):
        path = tuple(map(str, error.absolute_path))
        if error.validator == "additionalProperties":
            known, is_refused = list(error.schema["properties"]), error.schema["x-unknown-keys"] == "refused"
            yield from (UnknownKey((*path, key), known, is_refused) for key in error.instance if key not in known)
        elif error.validator == "anyOf" and is_known(error.instance):
            choices = list(filter(None, error.validator_value[0]["enum"]))
            yield WrongValue(path, f"one of {', '.join(choices)}", choices)
        elif error.validator == "required":
            yield WrongValue(path, f"a map with `{error.validator_value[0]}`", [])
        elif is_known(error.instance):
            types = error.schema["type"]
            is_described = "pattern" in error.schema
            first = types if isinstance(types, str) else types[0]
            yield WrongValue(path, error.schema["description"] if is_described else _TYPE_NAMES.get(first, first), [])


@cache
def parents_by_key() -> dict[str, list[KeyPath]]:
    """For each key, the maps in which it has a meaning. What a job can hold is listed under `evaluation`."""
    found: dict[str, list[KeyPath]] = {}
    pending: list[tuple[KeyPath, Any]] = [((), launcher_schema())]
    for path, schema in pending:
        if "$ref" in schema:
            schema = launcher_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
        for key, inner in schema.get("properties", {}).items():
            found.setdefault(key, []).append(path)
            pending.append(((*path, key), inner))
    return found
