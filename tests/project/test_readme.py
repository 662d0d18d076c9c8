"""The README's commands, as written, with scripted models and a made-up cluster."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from nelcraft.places.slurm import Slurm
from tests.support import made_up_cluster, scripted_llama_server
from tests.support.command import REPOSITORY, nelcraft
from tests.support.exports import LAYER, export, gguf_export
from tests.support.pages import README, blocks, readme_options, readme_sessions
from tests.support.quiz_models import is_right, write_questions
from tests.support.tables import write_table

# A new block in the README fails here until it has a test.
MAKE, GDPVAL, INSTALL, STUDY_HERE, TABLES, STUDY_ON_A_CLUSTER = readme_sessions()
QWEN = {"model_type": "qwen3", "max_position_embeddings": 262_144, "num_attention_heads": 32}


def spoil_a_scale(tensors):
    tensors[f"{LAYER}.weight_scale"] = np.full_like(tensors[f"{LAYER}.weight_scale"], np.nan)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "cache"))
    export(Path("models/bf16"), config=QWEN)
    export(Path("models/fp8"), "ModelOpt-FP8", config=QWEN)
    export(Path("models/bad"), "ModelOpt-FP8", config=QWEN, edit=spoil_a_scale)
    for name, kind in (("f16", "F16"), ("q8", "Q8_0"), ("q4", "Q4_0")):
        gguf_export(Path(f"{name}.gguf"), kind)
    write_questions(Path("questions.csv"), 200)
    for name in ("bf16", "fp8"):
        write_table(Path(f"{name}.csv"), correct=[1, 1, 1, 0] * 100)
    Path("my-project").mkdir()


@pytest.fixture
def site(users_files):
    profile = (REPOSITORY / "examples/site.yaml").read_text()
    Path("site.yaml").write_text(re.sub(r"(?m)^(  output:) \S+", rf"\1 {Path.cwd() / 'runs'}", profile))


def run(session):
    return [nelcraft(*(word.removeprefix("~/") for word in words)) for program, *words in session if program != "uv"]


def test_the_skill_is_installed(users_files):
    [installed] = run(INSTALL)
    assert installed.exit_code == 0, installed.output
    assert Path("my-project/.agents/skills/evaluation/SKILL.md").is_file()


def test_two_tables_get_a_verdict(users_files):
    [compared] = run(TABLES)
    assert (compared.exit_code, compared.stdout[:4]) == (0, "PASS"), compared.output


def test_the_study_of_gguf_files_ends_with_a_recommendation(users_files, monkeypatch):
    program = Path("llama-server")
    command = f"PYTHONPATH={REPOSITORY} exec {sys.executable} -m {scripted_llama_server.__name__}"
    program.write_text(f'#!/bin/sh\n{command} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    results = run(STUDY_HERE)
    # One candidate fails, which only `compare` reports by its exit status.
    assert [result.exit_code for result in results] == [0, 0, 1], [result.output for result in results]
    assert "Recommended: q8" in results[-1].stdout


def test_the_study_on_a_cluster_runs_its_canaries_and_then_to_a_verdict(site, monkeypatch):
    cluster = made_up_cluster.MadeUpCluster(monkeypatch)
    monkeypatch.setattr(made_up_cluster, "is_right", lambda model, task: model == "bf16" and is_right("loses-0", task))
    monkeypatch.setattr(Slurm, "wait", lambda _: cluster.run())
    results = run(STUDY_ON_A_CLUSTER)
    assert [result.exit_code for result in results] == [0, 0, 0], [result.output for result in results]
    assert (len(cluster.canaries()), len(cluster.full_runs())) == (2, 2)
    assert "FAIL" in results[-1].stdout


def test_the_gdpval_config_is_written_and_its_other_commands_are_those_of_the_live_tests(site):
    """tests/live/conftest.py rehearses, and tests/cluster/test_gdpval_on_slurm.py launches and scores."""
    [written] = run(GDPVAL[:1])
    assert written.exit_code == 0, written.output
    assert Path("gdpval.yaml").is_file()
    assert [words[1:3] for words in GDPVAL[1:-1]] == [["rehearse", "gdpval.yaml"], *[["launch", "gdpval.yaml"]] * 2]
    assert GDPVAL[-1] == ["nelcraft", "score", "ID"]
    assert ["--canary" in options for options in readme_options("launch", "gdpval.yaml")] == [True, False]


def test_the_broken_export_gives_the_output_that_is_shown(users_files):
    [shown] = blocks(README, "console")
    typed, _, output = shown.partition("\n")
    result = nelcraft(*shlex.split(typed)[2:])
    assert (result.exit_code, result.stdout) == (1, output)


def test_ci_runs_the_make_targets():
    shown = {target for _make, target in MAKE}
    assert "demo" in shown
    assert shown <= set(re.findall(r"\bmake ([\w-]+)", (REPOSITORY / ".ci/run").read_text()))
