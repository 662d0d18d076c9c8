"""Reading the YAML files that users keep: each is checked against its JSON Schema, and every fault is named at once."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import SCHEMAS
from nelcraft.catalog.engines import ENGINES
from nelcraft.config.spelling import did_you_mean
from nelcraft.model.fields import field_at

# By the JSON Schema keyword that a value breaks.
_REQUIREMENTS = {
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "exclusiveMaximum": "must be below {}",
    "minItems": "must list at least {}",
    "maxItems": "may list at most {}",
    "minProperties": "must list at least {}",
    "minLength": "must not be empty",
    "pattern": "does not have the expected form",
}


def without_blanks(data: Any) -> Any:
    """A key with nothing after it counts as left out, and blanks around a quoted value as not typed."""
    if isinstance(data, dict):
        return {key: without_blanks(value) for key, value in data.items() if value not in (None, "")}
    return data.strip() if isinstance(data, str) else data


def validate(data: object, schema_name: str, origin: str, schema: dict[str, Any] | None = None) -> None:
    schema = schema or json.loads((SCHEMAS / f"{schema_name}.schema.json").read_text())
    if images := schema["properties"].get("images"):
        # So that a new engine needs no edit of the schema.
        images["properties"] |= {engine.image_key.partition(".")[2]: {"type": "string"} for engine in ENGINES.values()}
    # First, since the keys of a later format would all look like mistakes.
    require_known(field_at(data, "format"), max(schema["properties"]["format"]["enum"]), origin)
    faults = [fault for error in Draft202012Validator(schema).iter_errors(data) for fault in _faults(error)]
    if faults:
        raise NelcraftError("\n  ".join([f"{origin} is not a valid {schema_name.replace('-', ' ')}:", *faults]))


def _faults(error: ValidationError) -> Iterator[str]:
    """In words of our own, since the library's repeat the value, which may be a key."""
    path = [str(part) for part in error.absolute_path]
    place = ".".join(path) or "the file"
    schema: Any = error.schema
    expected: Any = error.validator_value
    found: Any = error.instance
    hint = f" ({schema['description'].rstrip('.')})" if path and "description" in schema else ""
    if error.validator == "additionalProperties":
        for key in sorted(set(found) - set(schema["properties"])):
            advice = did_you_mean(key, schema["properties"]) or f"; known: {', '.join(schema['properties'])}"
            yield f"{'.'.join([*path, key])}: unknown key{advice}"
    elif error.validator == "type":
        yield f"{place}: must be of type {expected if isinstance(expected, str) else ' or '.join(expected)}{hint}"
    elif "propertyNames" in error.absolute_schema_path or error.validator == "required":
        yield f"{place}: {error.message}"
    else:
        requirement = _REQUIREMENTS.get(str(error.validator), "is not a value that this key takes")
        yield f"{place}: {requirement.format(expected)}{hint}"
