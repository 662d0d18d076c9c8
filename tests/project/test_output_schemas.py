import json

import jsonschema
import pytest

from nelcraft.base.locations import SCHEMAS
from tests.support.command import REPOSITORY, nelcraft_json
from tests.support.configs import SERVED, SITE
from tools.generate_schemas import output_schemas

RECORDED = REPOSITORY / "examples" / "rehearsals"


def test_the_shipped_schemas_are_those_of_the_results():
    shipped = {path.name: path.read_text() for path in (SCHEMAS / "output").iterdir()}
    assert shipped == output_schemas(), "run `make generate`"


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("new-report", ("new", "gdpval", "--site", SITE, *SERVED)),
        ("lint-report", ("lint", REPOSITORY / ".agents")),
        (
            "launch-report",
            ("launch", "--dry-run", REPOSITORY / ".agents/skills/evaluation/recipes/examples/gdpval.yaml"),
        ),
        ("check-report", ("check", RECORDED / "baseline")),
        ("score-result", ("score", RECORDED / "baseline")),
        ("compare-result", ("compare", RECORDED / "baseline", RECORDED / "candidate", "--output-dir", ".")),
        ("install-report", ("install",)),
    ],
)
def test_what_a_command_prints_fits_its_schema(tmp_path, monkeypatch, schema, words):
    monkeypatch.chdir(tmp_path)
    _, printed = nelcraft_json(*words)
    jsonschema.validate(printed, json.loads((SCHEMAS / "output" / f"{schema}.schema.json").read_text()))
    assert printed["schema_version"] == 1
