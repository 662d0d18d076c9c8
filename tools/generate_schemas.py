"""Write the JSON Schema of each command's result from its dataclass, and that of the study file.

A test checks that they are current."""

import json
import re

import msgspec

from nelcraft import api
from nelcraft.base.documents import Document
from nelcraft.base.locations import SCHEMAS
from nelcraft.study.file import study_schema
from nelcraft.study.readiness import StudyReadiness


def output_schemas() -> dict[str, str]:
    """File name and text of every schema."""
    schemas = {}
    # A study's dry run, preflight and rehearsal are only on the command line.
    for document in (*(getattr(api, name) for name in api.__all__), StudyReadiness):
        if isinstance(document, type) and issubclass(document, Document):
            name = re.sub(r"(?<!^)(?=[A-Z])", "-", document.__name__).lower()
            schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(document)}
            schemas[f"{name}.schema.json"] = json.dumps(schema, indent=2) + "\n"
    return schemas


if __name__ == "__main__":
    for name, text in output_schemas().items():
        (SCHEMAS / "output" / name).write_text(text)
    (SCHEMAS / "study.schema.json").write_text(json.dumps(study_schema(), indent=2) + "\n")
