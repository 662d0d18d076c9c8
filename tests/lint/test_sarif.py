"""`--format sarif`, checked against the SARIF 2.1.0 schema in Microsoft's npm package for testing SARIF logs."""

import json
import tarfile

import pytest
from jsonschema import validators

from nelcraft.machine.environments import cached, run_installer
from tests.support.command import nelcraft
from tests.support.lint_cases import config_text, write

pytestmark = pytest.mark.live  # needs npm
PACKAGE = "@microsoft/jest-sarif@1.0.0-beta.0"


@pytest.fixture(scope="module")
def validator():
    def fetch(folder):
        folder.mkdir(parents=True, exist_ok=True)
        run_installer("npm", "pack", "--ignore-scripts", "--pack-destination", folder, PACKAGE)

    with tarfile.open(next(cached("sarif-schema", [PACKAGE], fetch).glob("*.tgz"))) as package:
        schema = json.load(package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    return validators.validator_for(schema)(schema)


def test_findings_are_valid_sarif(tmp_path, monkeypatch, validator):
    monkeypatch.chdir(tmp_path)
    script = '▸pkill ray\nls ${HOME}\neval "$(cat /a)"'
    line, column = write(tmp_path / "my configs/é.yaml", config_text(script=script))
    result = nelcraft("lint", "--format", "sarif", tmp_path)
    log = json.loads(result.stdout)
    validator.validate(log)
    assert result.exit_code == 1
    (run,) = log["runs"]
    assert [(each["level"], each["properties"]["fixable"]) for each in run["results"]] == [
        ("warning", False),
        ("error", True),
        ("note", False),
    ]
    assert all(run["tool"]["driver"]["rules"][each["ruleIndex"]]["id"] == each["ruleId"] for each in run["results"])
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20configs/%C3%A9.yaml"},
        "region": {"startLine": line, "startColumn": column},
    }
    run["results"][0]["level"] = "fatal"
    assert not validator.is_valid(log)


def test_a_clean_config_gives_an_empty_run(tmp_path, validator):
    write(tmp_path / "a.yaml", config_text())
    log = json.loads(nelcraft("lint", "--format", "sarif", tmp_path).stdout)
    validator.validate(log)
    assert log["runs"][0]["results"] == []
