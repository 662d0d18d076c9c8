"""Looking into JSON and YAML whose shape is not known."""

from typing import Any

Fields = dict[str, Any]


def field_at(fields: object, path: str) -> Any:
    """The value at a dotted path, or None."""
    for name in path.split("."):
        if not isinstance(fields, dict):
            return None
        fields = fields.get(name)
    return fields


def mapping_at(parent: object, name: str) -> Fields:
    value = field_at(parent, name)
    return value if isinstance(value, dict) else {}
