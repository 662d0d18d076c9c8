"""Looking into JSON and YAML whose shape is not known."""

from collections.abc import Iterator, Mapping
from typing import Any

Fields = dict[str, Any]

_DEEPEST = 20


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


def leaves(tree: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested mappings, with its dotted path. A mapping that lies too deep counts as a value."""
    for name, value in tree.items():
        if isinstance(value, Mapping) and above.count(".") < _DEEPEST:
            yield from leaves(value, f"{above}{name}.")
        else:
            yield f"{above}{name}", value
