import json
from types import SimpleNamespace

import pytest

from nelcraft.assemble import writing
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
def unlinted(monkeypatch):
    """Linting the configs is most of the time that writing a study takes."""
    monkeypatch.setattr(writing, "lint", lambda paths: SimpleNamespace(passed=True, findings=()))


@pytest.fixture
def cluster(monkeypatch, unlinted):
    return MadeUpCluster(monkeypatch)
