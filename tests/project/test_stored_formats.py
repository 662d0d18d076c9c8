"""The files that a study, a job and `drift` store: format 1 opens whole, and a later format is refused."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from nelcraft.config.yaml_file import load_yaml
from nelcraft.drift import scores
from nelcraft.readers.gym.manifest import read_manifest
from nelcraft.study.file import read_study
from nelcraft.study.record import read_record
from tests.support.command import nelcraft, nelcraft_json
from tests.support.logprob_servers import StandIn, serving
from tests.support.released import RELEASED

# For each stored file: the place that it has in a project, how nelcraft reads it, and a command that needs it.
FORMATS = {
    "study-1.yaml": ("study.yaml", read_study, "check study.yaml"),
    "study-record-1.json": ("study/record.json", lambda path: read_record(path.parent), "check study.yaml"),
    "job-manifest-1.json": ("job/artifacts/nelcraft_job.json", lambda path: read_manifest(path.parent), "score job"),
    "drift-baseline-1.json": ("saved.json", scores.load, "drift saved.json http://127.0.0.1:9/v1"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (place, _, _) in FORMATS.items():
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(RELEASED / name, place)


def values(data, path=""):
    """Each plain value, by its place."""
    if not isinstance(data, dict | list):
        return {path: data}
    children = data.items() if isinstance(data, dict) else enumerate(data)
    return {place: value for key, child in children for place, value in values(child, f"{path}/{key}").items()}


@pytest.mark.parametrize("name", FORMATS)
def test_every_stored_value_is_read(name):
    place, read, _ = FORMATS[name]
    path = Path(place)
    stored = load_yaml(path) if path.suffix == ".yaml" else json.loads(path.read_text())
    assert stored.pop("format") == 1
    found = json.loads(msgspec.json.encode(read(path)))
    found |= {name: found[name]["bare"] for name in ("margin", "cap") if name in found}
    assert values(stored).items() - values(found).items() == set()


@pytest.mark.parametrize("name", FORMATS)
def test_a_later_format_is_refused_with_advice(name):
    place, _, command = FORMATS[name]
    path = Path(place)
    path.write_text(re.sub(r'(format"?: ?)1', r"\g<1>99", path.read_text(), count=1))
    refused = nelcraft(*command.split())
    assert refused.exit_code == 2
    assert re.search(f"{path.name} has format 99.*upgrade", refused.stderr), refused.stderr


def test_the_saved_baseline_still_matches_the_model_that_it_came_from():
    with serving(StandIn()) as url:
        status, result = nelcraft_json("drift", "saved.json", url)
    [found] = result["candidates"]
    assert (status, found["kl"]["value"], found["perplexity_ratio"]["value"]) == (0, pytest.approx(0, abs=1e-6), None)
