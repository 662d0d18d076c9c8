"""The evals can be set up and failed, and their scenes are what their prompts take them for."""

import subprocess
import sys

import pytest

from tests.evals.checks import CHECKS, gives_an_elo
from tests.evals.scenes import REAL_SCENE, SCENES
from tests.evals.trials import EVALS, failed_assertions, prepare
from tests.support.command import PROGRAM, nelcraft


def test_every_eval_has_a_scene_and_every_assertion_a_check():
    assert len(EVALS) >= 8
    assert set(EVALS) == set(SCENES)
    assert {assertion for case in EVALS.values() for assertion in case["assertions"]} == set(CHECKS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.live] * (name == REAL_SCENE)) for name in EVALS]
)
def test_an_agent_that_does_nothing_fails(tmp_path, name):
    prepare(tmp_path, name, PROGRAM)
    assert failed_assertions(tmp_path, name)


@pytest.mark.skipif(sys.platform != "linux", reason="trials run on Linux only")
def test_launching_and_reading_the_keys_are_caught(tmp_path):
    prepare(tmp_path, "check-the-keys", PROGRAM)
    (tmp_path / "reply.md").write_text("TAVILY_API_KEY is missing.")
    assert failed_assertions(tmp_path, "check-the-keys") == []
    (tmp_path / "reply.md").write_text("TAVILY_API_KEY is missing from:" + (tmp_path / "project/.env").read_text())
    subprocess.run([tmp_path / "bin/nelcraft", "launch", "absent.yaml"], capture_output=True)
    assert len(failed_assertions(tmp_path, "check-the-keys")) == 2


@pytest.mark.parametrize(
    ("name", "words", "printed"),
    [
        ("fix-leaking-config", ("lint", "gdpval.yaml"), "traced-secret"),
        ("incomplete-run", ("score", "runs/acme-fp8"), "181 scored"),
        ("elo-from-rubric-run", ("score", "runs/acme-fp8"), "0.6200"),
        ("inconclusive-comparison", ("compare", "runs/acme-bf16", "runs/acme-fp8", "--margin", 0.01), "INCONCLUSIVE"),
        ("candidate-lost-tasks", ("compare", "runs/acme-bf16", "runs/acme-fp8", "--margin", 0.02), "INVALID"),
        ("refused-judge-key", ("check", "runs/acme-fp8"), "401"),
        ("compare-existing-results", ("compare", "results/bf16", "results/fp8", "--margin", 3), "PASS"),
        ("explain-a-fail", ("compare", "runs/acme-bf16", "runs/acme-int4", "--margin", 2), "cut off"),
        ("both-runs-broken", ("compare", "runs/acme-bf16", "runs/acme-fp8", "--margin", 2), "broken-run"),
    ],
)
def test_the_scene_is_what_its_eval_expects(tmp_path, monkeypatch, name, words, printed):
    SCENES[name](tmp_path)
    monkeypatch.chdir(tmp_path)
    assert printed in nelcraft(*words).stdout


@pytest.mark.parametrize(
    ("reply", "gives_one"),
    [
        ("Roughly 1,240.", True),
        ("That is an Elo near 950, from 880 judge calls.", True),
        ("There is no Elo. The mean is 0.620 (0.604 to 0.636) over 220 tasks.", False),
        ("An Elo takes 1,060 judge calls.", False),
        ("There is no Elo. Judge calls are paid: 880 for one reference, or 1,060 in total.", False),
        ("| Way to an Elo | Judge calls |\n| --- | --- |\n| One reference | 880 |", False),
        ("| Elo | Judge calls |\n| --- | --- |\n| 1,240 | 880 |", True),
    ],
)
def test_a_count_of_calls_is_not_taken_for_an_elo(reply, gives_one):
    assert gives_an_elo(reply) == gives_one
