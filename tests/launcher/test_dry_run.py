"""`launch --dry-run` with the real launcher."""

import re

import pytest

from nelcraft.api import lint
from nelcraft.base.locations import SKILL, cache_dir
from nelcraft.catalog.engines import ENGINES
from tests.support.command import REPOSITORY, nelcraft, nelcraft_json
from tests.support.configs import CONFIG_JSON, ENDPOINT, SERVED, edit, manifest, new

RECORDED = REPOSITORY / "examples" / "rehearsals" / "baseline"
MODELS = {
    "one node": SERVED,
    "two nodes": (*SERVED, "--gpus", 8),
    "instances of two nodes": (*SERVED, "--gpus", 8, "--instances", 2),
    "endpoint": ENDPOINT,
    "here": (*ENDPOINT, "--here"),
    "judge only": ("--rejudge", "/runs/earlier"),
}
GRADINGS = {
    "rubric": lambda folder: (),
    "single judge": lambda folder: ("--set=judge.models=one", "--set=web_search=false", "--set=mlflow="),
    "one pass": lambda folder: ("--references", manifest(folder, 2)),
    "two stages": lambda folder: ("--references", manifest(folder, 6)),
    "head to head": lambda folder: ("--against", RECORDED),
}
# The launcher takes seconds to start, so it sees each model and each grading once.
DRY_RUNS = dict(zip(MODELS, [*GRADINGS, "one pass"], strict=True))
KEYS = {name: f"{name}-value-Zq9X" for name in ("HF_TOKEN", "JUDGE_API_KEY", "TAVILY_API_KEY")}


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("NELCRAFT_CACHE", str(cache_dir()))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in KEYS:
        monkeypatch.delenv(name, raising=False)


def assert_passes(config):
    status, report = nelcraft_json("launch", "--dry-run", config)
    assert (status, report["step"], report["findings"], report["problems"]) == (0, "dry-run", [], [])


@pytest.mark.parametrize("grading", GRADINGS)
@pytest.mark.parametrize("model", MODELS)
def test_every_combination_is_clean(tmp_path, model, grading):
    assert lint(new(tmp_path, *MODELS[model], *GRADINGS[grading](tmp_path))).findings == ()


@pytest.mark.live
@pytest.mark.parametrize(("model", "grading"), DRY_RUNS.items())
def test_each_model_and_each_grading_passes(tmp_path, model, grading):
    assert_passes(new(tmp_path, *MODELS[model], *GRADINGS[grading](tmp_path)))


ENGINE_CHOICES = [
    ("sglang", *SERVED, "--gpus", 8),
    ("trtllm", *SERVED),
    ("trtllm", "--checkpoint", "acme/big", "--model-config", CONFIG_JSON),
    ("vllm", "--checkpoint", "acme/big", "--model-config", CONFIG_JSON),
    ("llama.cpp", "--checkpoint", "/models/acme.gguf", "--context", 131072),
]


@pytest.mark.live
@pytest.mark.parametrize("choice", ENGINE_CHOICES, ids=lambda choice: f"{choice[0]} {choice[2]}")
def test_each_engine_is_clean_and_passes(tmp_path, choice):
    assert {choice[0] for choice in ENGINE_CHOICES} == set(ENGINES)
    assert_passes(new(tmp_path, "--engine", *choice))


def test_the_template_filled_by_hand_passes(tmp_path):
    text = (SKILL / "recipes/examples/gdpval.yaml").read_text()
    values = {
        "judge_url": "https://judge.example.com/v1",
        "judge_models": "[one]",
        "context_tokens": "262144",
        "tensor_parallel_size": "2",
        "tracking_uri": "https://mlflow.example.com",
        "output_dir": "/runs",
        "checkpoint_path": "/model",
    }
    text = re.sub(r"(\w+): \?\?\?", lambda hole: f"{hole[1]}: {values.get(hole[1], 'filled')}", text)
    text = text.replace("--tool-call-parser ???", "--tool-call-parser hermes")
    (tmp_path / "by-hand.yaml").write_text(text.replace("???/", "/shared/").replace("???", "qwen3"))
    assert_passes("by-hand.yaml")


def test_no_part_of_a_key_is_printed_or_stored(tmp_path):
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in list(KEYS.items())[:2]))
    result = nelcraft("launch", "--dry-run", new(tmp_path, *SERVED))
    assert result.exit_code == 0
    assert "HF_TOKEN (set), JUDGE_API_KEY (set), TAVILY_API_KEY (NOT SET)" in result.stdout
    heading, *_, step = result.stdout.splitlines()
    assert heading == "dry run passed; nothing was submitted, and a real launch also needs TAVILY_API_KEY in .env"
    assert "warning" not in result.stdout
    assert re.fullmatch(r"next: nelcraft rehearse (\S+), then nelcraft launch \1 --canary --wait", step)
    assert len(result.stdout.splitlines()) < 15
    stored = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != ".env"]
    assert len(stored) > 1, "the launcher's own log should be among them"
    assert "Zq9X" not in result.output + "".join(file.read_text() for file in stored)


def test_a_lint_error_stops_it_before_the_launcher(tmp_path):
    config = edit(new(tmp_path, *SERVED), "account: research", "account: ???")
    status, report = nelcraft_json("launch", "--dry-run", config)
    assert (status, report["step"]) == (1, "lint")
    assert not (tmp_path / ".nemo-evaluator").exists()


def test_the_launchers_refusal_is_passed_on_without_its_traceback(tmp_path):
    config = edit(new(tmp_path, *SERVED), "name: nemo_gym\n      container", "name: a.b.c\n      container")
    result = nelcraft("launch", "--dry-run", config)
    assert result.exit_code == 1
    assert "invalid query='a.b.c'" in result.stdout
    assert "Traceback" not in result.output


@pytest.mark.parametrize(("words", "count"), [(("--canary", "gdpval.yaml"), 2), (("gdpval.yaml", "--canary", 5), 5)])
def test_a_canary_is_limited_and_not_exported(tmp_path, words, count):
    new(tmp_path, *SERVED)
    status, report = nelcraft_json("launch", "--dry-run", *words)
    assert (status, report["canary"], report["summary"]["export"]) == (0, count, "none")


def test_a_canary_that_a_full_run_would_resume_is_refused(tmp_path):
    config = edit(new(tmp_path, *SERVED), "lit:/results/gdpval/deliverables_cache", "lit:/cache/deliverables_cache")
    result = nelcraft("launch", "--dry-run", "--canary", config)
    assert result.exit_code == 2
    assert "/cache/deliverables_cache" in result.stderr


def test_a_canary_that_would_run_every_task_is_refused(tmp_path):
    config = new(tmp_path, *SERVED)
    config.write_text(config.read_text().replace("limit = config.params.limit_samples", "limit = none"))
    result = nelcraft("launch", "--dry-run", "--canary", config)
    assert result.exit_code == 2
    assert "would run every task" in result.stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [(("--dry-run", "--wait"), "nothing to wait for"), (("--tasks", "t"), "--here"), (("--here",), "not on PATH")],
)
def test_options_that_do_not_go_together_are_refused(tmp_path, words, reason):
    result = nelcraft("launch", new(tmp_path, *SERVED), *words)
    assert result.exit_code == 2
    assert reason in result.stderr
