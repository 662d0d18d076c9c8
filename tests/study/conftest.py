import json

import pytest

from nelcraft.assemble import template, writing
from nelcraft.locations import SKILL
from nelcraft.study import entries
from tests.support.made_up_cluster import MadeUpCluster
from tests.support.quiz_models import write_questions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a site profile and 320 questions. No endpoint is asked for its model's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(entries, "_only_model_at", lambda url: None)
    site = {
        "cluster": {"hostname": "login", "account": "research", "partition": "batch", "gpus_per_node": 4},
        "paths": {"output": str(tmp_path / "runs"), "cache": "/cache", "sandbox": "/sandbox"},
        "judge": {"url": "http://127.0.0.1:9/v1", "models": "judge"},
    }
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    write_questions(tmp_path / "quiz.csv", 320)
    return tmp_path


@pytest.fixture
def unlinted(monkeypatch, tmp_path):
    """Configs without lint and without the job's scripts, which are most of the time that writing a study takes."""
    short = tmp_path / "skill" / "recipes" / "examples" / "gym.yaml"
    short.parent.mkdir(parents=True)
    short.write_text((SKILL / "recipes" / "examples" / "gym.yaml").read_text().partition("\n  pre_cmd:")[0] + "\n")
    monkeypatch.setattr(template, "SKILL", tmp_path / "skill")
    monkeypatch.setattr(writing, "lint_text", lambda file, text: ())


@pytest.fixture
def cluster(monkeypatch, unlinted):
    return MadeUpCluster(monkeypatch)
