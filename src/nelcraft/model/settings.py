"""The settings that a run recorded. Every one of them is compared, unless its harness lists it as harmless."""

import json
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from nelcraft.model.fields import leaves
from nelcraft.redaction import is_secret_name, without_keys

# A difference of kind "server" is only shown. Any other makes a comparison INVALID. "version" is the harness's,
# "tasks" is for the data set and its scoring, "anchors" for the opponents in a rating, and "setup" for all the rest.
Kind = Literal["sampling", "prompt", "tasks", "judge", "anchors", "version", "setup", "server"]


class Setting(NamedTuple):
    kind: Kind
    value: str


# By where they were recorded, such as "request", and then by name. Between two runs that have the same record, a
# name that one of them lacks is unset there. A record that only one of them has is "not checked".
Settings = dict[str, dict[str, Setting]]
UNSET = "unset"


def recorded(
    tree: object, kind: Kind = "setup", *, kinds: Mapping[str, Kind] | None = None, ignored: Collection[str] = ()
) -> dict[str, Setting]:
    """Every value in nested mappings, by its dotted name. Secrets and null values are left out.

    `kinds` and `ignored` hold patterns such as `judge.*`. The first pattern that matches gives a setting its kind.
    """
    tree = without_keys(tree)
    found = leaves(tree) if isinstance(tree, Mapping) else [("", tree)]
    texts = ((name, _as_text(value)) for name, value in found if value not in (None, "", [], ()))
    return {
        name: Setting(next((k for pattern, k in (kinds or {}).items() if fnmatchcase(name, pattern)), kind), text)
        for name, text in texts
        if not is_secret_name(name) and not any(fnmatchcase(name, pattern) for pattern in ignored)
    }


def _as_text(value: object) -> str:
    """1 and 1.0 are the same setting."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False, sort_keys=True)
