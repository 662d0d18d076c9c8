"""The JSON form of a result."""

import dataclasses
import json

from nelcraft.documents import Document


def as_json(document: Document) -> str:
    return json.dumps(dataclasses.asdict(document), indent=2, allow_nan=False)
