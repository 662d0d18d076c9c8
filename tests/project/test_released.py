"""What a release stored still opens."""

import json
import shutil

import jsonschema
import pytest

from nelcraft import api
from nelcraft.base.locations import SCHEMAS, cache_dir
from tests.support.command import nelcraft, nelcraft_json
from tests.support.configs import SERVED, new, resolved, try_new
from tests.support.released import RELEASED

CONFIGS = ["gdpval-1.yaml", "suite-1.yaml", "gym-1.yaml"]


def changes(stored, today, path=""):
    """Where today's result lacks or changes something. It may add, reword, and correct an interval."""
    if stored in (None, []):
        return
    if isinstance(stored, dict) and isinstance(today, dict):
        yield from (f"{path}.{key} is gone" for key in stored.keys() - today.keys() - {"unchecked"})
        for key in stored.keys() & today.keys() - {"message", "versions", "unchecked", "evidence"}:
            yield from changes(stored[key], today[key], f"{path}.{key}")
    elif path.endswith(".problems"):
        yield from {problem["code"] for problem in stored} - {problem["code"] for problem in today}
    elif path == ".reports":
        yield from changes(stored, today[: len(stored)], f"{path}[:]")
    elif isinstance(stored, list) and isinstance(today, list) and len(stored) == len(today):
        for at, pair in enumerate(zip(stored, today, strict=True)):
            yield from changes(*pair, f"{path}[{at}]")
    elif ".ci95[" in path:
        yield from [f"{path} is no number"] * (not isinstance(today, int | float))
    elif today != (pytest.approx(stored) if isinstance(stored, float) else stored):
        yield f"{path} was {stored!r} and is {today!r}"


@pytest.fixture
def stored_jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "jobs", tmp_path / "jobs"))
    return tmp_path / "jobs"


@pytest.mark.parametrize(
    ("result", "schema", "status", "command"),
    [
        ("score", "score-result", 0, "score baseline --by sector"),
        ("suite-score", "score-result", 0, "score suite-baseline"),
        ("compare", "compare-result", 1, "compare baseline candidate --margin 0.02 --output-dir ."),
        ("suite-compare", "compare-result", 3, "compare suite-baseline suite-candidate --margin 2 --output-dir ."),
    ],
)
def test_a_stored_job_gives_the_stored_result(stored_jobs, result, schema, status, command):
    stored = json.loads((RELEASED / "results" / f"{result}.json").read_text())
    jsonschema.validate(stored, json.loads((SCHEMAS / "output" / f"{schema}.schema.json").read_text()))
    printed = nelcraft(*command.split(), "--format", "json")
    assert list(changes(stored, json.loads(printed.stdout.replace(f"{stored_jobs}/", "")))) == []
    assert printed.exit_code == status


@pytest.mark.parametrize(
    ("status", "command"),
    [
        (0, "score baseline --by sector --by occupation --by judge --by reference --by stage"),
        (0, "compare baseline candidate"),
        (0, "compare candidate baseline --margin 20%"),
        (1, "compare baseline suite-candidate --margin 0.02"),
        (2, "compare baseline nowhere"),
        (2, "compare baseline candidate --allow everything"),
        (2, "score baseline --min-coverage 2"),
        (2, "lint nowhere.yaml"),
        (2, "new gdpval"),
    ],
)
def test_exit_statuses(stored_jobs, status, command):
    assert nelcraft(*command.split()).exit_code == status


@pytest.mark.parametrize("record", ["gdpval_job.json", "rehearsal.json"])
def test_a_job_of_a_later_format_is_refused(stored_jobs, record):
    path = stored_jobs / "baseline" / "artifacts" / record
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    status, printed = nelcraft_json("score", "baseline")
    assert status == 2
    assert f"{record} has format 99" in printed["error"]["message"]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_of_a_later_format_is_not_launched(tmp_path, name):
    later = tmp_path / name
    later.write_text((RELEASED / name).read_text().replace("  format: 1", "  format: 99", 1))
    result = nelcraft("launch", "--dry-run", later)
    assert result.exit_code in (1, 2)
    assert "format 99" in result.output


def test_a_reference_manifest_of_a_later_format_is_refused(tmp_path):
    later = tmp_path / "references.yaml"
    later.write_text("format: 99\nsomething_new: true\n")
    assert "has format 99" in try_new(tmp_path, *SERVED, "--references", later).stderr


def test_an_install_record_of_format_1_opens_and_a_later_one_does_not(tmp_path):
    folder = tmp_path / ".agents" / "skills" / "evaluation"
    folder.mkdir(parents=True)
    stored = (RELEASED / "install-record-1.json").read_text()
    (folder / "SKILL.md").write_text("edited by its user")
    (folder / ".nelcraft-install.json").write_text(stored)
    assert api.install(tmp_path).kept == ("SKILL.md",)
    (folder / ".nelcraft-install.json").write_text(stored.replace('"format": 1', '"format": 99'))
    with pytest.raises(api.NelcraftError, match="has format 99"):
        api.install(tmp_path)


def test_a_profile_and_a_manifest_of_format_1_open_whole(tmp_path):
    config = resolved(
        new(tmp_path, *SERVED, "--references", RELEASED / "references-1.yaml", site=RELEASED / "site-1.yaml")
    )
    assert config["gdpval"]["references"] == {"model_a": 1150.5}
    assert (config["execution"]["username"], config["execution"]["walltime"]) == ("someone", "08:00:00")
    assert config["export"]["mlflow"]["experiment_name"] == "quantization"


def test_generated_configs_of_format_1_lint_clean():
    assert api.lint([RELEASED / "gdpval-1.yaml", RELEASED / "suite-1.yaml"]).passed


def test_a_gym_config_of_format_1_lints_clean_and_passes_a_dry_run(tmp_path, monkeypatch):
    monkeypatch.setenv("NELCRAFT_CACHE", str(cache_dir()))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    status, report = nelcraft_json("lint", "--strict", RELEASED / "gym-1.yaml")
    assert (status, report["findings"]) == (0, [])
    status, report = nelcraft_json("launch", "--dry-run", RELEASED / "gym-1.yaml")
    assert (status, report["step"], report["problems"]) == (0, "dry-run", [])
