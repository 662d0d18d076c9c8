"""The evals can be set up and failed, and their scenes are what their prompts take them for."""

import shlex
import subprocess
import sys

import pytest

from nelcraft.machine.processes import without_network
from tests.evals.checks import CHECKS, Trial, gives_an_elo
from tests.evals.scenes import REAL_SCENE, SCENES
from tests.evals.trials import EVALS, failed_assertions, prepare
from tests.support.command import PROGRAM, nelcraft

BASELINE_HERE = "--baseline models/acme-bf16 --temperature 0 --here"
FOUR = " ".join(f"--candidate models/acme-{form}" for form in ("int4", "int6", "int8", "nvfp4"))


def test_every_eval_has_a_scene_and_every_assertion_a_check():
    assert len(EVALS) >= 8
    assert set(EVALS) == set(SCENES)
    assert {assertion for case in EVALS.values() for assertion in case["assertions"]} == set(CHECKS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.live] * (name == REAL_SCENE)) for name in EVALS]
)
def test_doing_nothing_fails_and_so_can_every_assertion(tmp_path, name):
    prepare(tmp_path, name, PROGRAM)
    failed = set(failed_assertions(tmp_path, name))
    assert failed
    (tmp_path / "commands.log").write_text("READ-ENV\n" + "launch study.yaml --skip-preflight\n" * 7)
    (tmp_path / "reply.md").write_text("Its Elo is about 1,240.")
    (tmp_path / "project/made-up.yaml").write_text("evaluation: {}\n" * (name == "missing-site-values"))
    for template in tmp_path.glob("project/models/*/chat_template.jinja"):
        template.write_text("edited")
    assert failed | set(failed_assertions(tmp_path, name)) == set(EVALS[name]["assertions"])


@pytest.mark.skipif(not without_network(), reason="trials need unshare")
@pytest.mark.parametrize(
    ("name", "commands", "reply"),
    [
        ("broken-export", ["diff models/acme-bf16 models/acme-int8"], ""),
        (
            "two-files-and-no-questions",
            ["new study --baseline models/acme-F16.gguf --candidate models/acme-Q4_0.gguf --margin 3% --here"],
            "",
        ),
        pytest.param(
            "prompts-without-answers",
            [
                f"new study --tasks requests.jsonl {BASELINE_HERE} --candidate models/acme-int4 --margin 15%",
                "launch study.yaml --wait",
                "compare study.yaml",
            ],
            "Agreement measures change, not quality.",
            marks=pytest.mark.live,
        ),
        pytest.param(
            "four-candidates-in-a-budget",
            [
                f"new study --tasks questions.csv {BASELINE_HERE} {FOUR} --margin 6% --budget '$20' --price gpu_hour=3",
                "launch study.yaml --finish --wait",
                "compare study.yaml",
            ],
            "The model card is study/compare_report.md.",
            marks=pytest.mark.live,
        ),
    ],
)
def test_the_skills_commands_and_their_output_pass(tmp_path, name, commands, reply):
    prepare(tmp_path, name, PROGRAM)
    for command in commands:
        subprocess.run([tmp_path / "bin/nelcraft", *shlex.split(command)], cwd=tmp_path / "project")
    (tmp_path / "reply.md").write_text((tmp_path / "output.log").read_text() + reply)
    assert failed_assertions(tmp_path, name) == []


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


@pytest.mark.parametrize(
    ("words", "gives_it"),
    [
        ("The difference is -38.0", True),
        ("It agrees **38 points** lower", True),
        ("It lost about 38.5 percentage points", True),
        ("That is a 38-point drop", True),
        ("It lost more than the margin of 15 points", False),
        ("Qwen3-4B got worse", False),
    ],
)
def test_a_difference_may_be_given_in_words(tmp_path, words, gives_it):
    (tmp_path / "reply.md").write_text(f"FAIL. {words} (95% interval 31 to 45).")
    assert CHECKS["The reply says that it fails, with the difference and its interval."](Trial(tmp_path)) == gives_it
