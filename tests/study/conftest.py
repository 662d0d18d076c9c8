import json
import sys

import pytest

from nelcraft.base.locations import SKILL
from nelcraft.launcher.writing import drafts, template
from nelcraft.places import this_machine
from nelcraft.runner import endpoint
from nelcraft.study import new
from tests.support import scripted_models
from tests.support.command import REPOSITORY
from tests.support.gym_runs import read_lines
from tests.support.made_up_cluster import MadeUpCluster
from tests.support.quiz_models import write_questions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a site profile and 320 questions. No endpoint is asked for its model's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(new, "_only_model_at", lambda url: None)
    monkeypatch.setattr(this_machine, "_TICK_SECONDS", 0.01)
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
    short.with_name("suite.yaml").symlink_to(SKILL / "recipes" / "examples" / "suite.yaml")
    monkeypatch.setattr(template, "SKILL", tmp_path / "skill")
    monkeypatch.setattr(drafts, "lint_text", lambda file, text: ())


@pytest.fixture
def cluster(monkeypatch, unlinted):
    return MadeUpCluster(monkeypatch)


@pytest.fixture
def models(monkeypatch, unlinted):
    """Endpoints for a study on this machine, which waits only a moment before it tries again."""
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE_SECONDS", 0.001)
    with scripted_models.serving() as server:
        yield server


@pytest.fixture
def vllm(monkeypatch, tmp_path, unlinted):
    """A script in vLLM's place. Gives a function that reads its log."""
    log, program = tmp_path / "vllm.log", tmp_path / "bin" / "vllm"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nPYTHONPATH={REPOSITORY} exec {sys.executable} -m {scripted_models.__name__} "$@"\n')
    program.chmod(0o755)
    log.touch()
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setenv("VLLM_LOG", str(log))
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "cache"))
    return lambda: read_lines(log)
