"""A study with the engine that is installed, and with the image that it began with. vLLM is scripted here."""

import json
from pathlib import Path

import pytest

from nelcraft.api import drift, launch_study, new_study
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import silent
from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher.lint.linter import lint_text
from nelcraft.launcher.writing import drafts
from nelcraft.study import identity
from nelcraft.study.workspace import open_study
from tests.support import checkpoints
from tests.support.local_studies import BASE, GOOD, edit, launched
from tests.support.quiz_models import write_questions


def new(files=None, **options):
    write_questions(Path("quiz.csv"), 20)
    for name in (name for name in (BASE, GOOD) if not Path(name).exists()):
        checkpoints.folder(Path(name), files)
    options = {"tasks": "quiz.csv", "margin": 0.05, "drift": False, "force": True, "here": True, "gpus": 1} | options
    return new_study(baseline=BASE, candidates=[GOOD], **options)


def starts(log):
    return [entry["arguments"] for entry in log if "arguments" in entry]


def test_a_flag_is_checked_against_the_installed_version_and_not_the_pinned_one(vllm, monkeypatch):
    with pytest.raises(NelcraftError, match=r"the installed vLLM \(.*\) has no flag `--enforce-eager`"):
        new(engine_args="--enforce-eager")
    monkeypatch.setenv("VLLM_FLAGS", "--brand-new")
    new(engine_args="--brand-new")

    monkeypatch.delenv("VLLM_FLAGS")
    Path("bin/vllm").touch()
    [problem, *_] = launch_study("study.yaml").problems
    assert (problem.code, "has no flag `--brand-new`" in problem.message, vllm()) == ("preflight-failed", True, [])


def test_a_server_on_this_machine_may_be_given_a_file_beside_the_checkpoint(vllm, monkeypatch):
    monkeypatch.setenv("VLLM_FLAGS", "--chat-template")
    template = Path(GOOD, "plain.jinja").absolute()
    monkeypatch.setattr(drafts, "lint_text", lint_text)
    new(engine_args=f"--chat-template {template}")
    launched()
    assert [str(template) in arguments for arguments in starts(vllm())] == [True, True]


def test_each_version_that_answered_is_recorded_and_compared(vllm, monkeypatch):
    new()
    assert launched().server_differences == ()
    monkeypatch.setenv("VLLM_VERSION", "0.2")
    checkpoints.write_weights(Path(GOOD, "model.safetensors"), "loses-2")
    [difference] = launched().server_differences
    assert (difference.name, difference.baseline, difference.candidate) == ("the server's version", "0.1", "0.2")

    write_questions(Path("quiz.csv"), 30)
    [difference] = launched().server_differences
    assert (difference.baseline, difference.candidate) == ("0.1, 0.2", "0.2")


def test_a_checkpoints_python_runs_only_on_request_and_asking_loses_no_sample(vllm):
    report = new({"config.json": {"auto_map": {"AutoConfig": "own.Config"}}})
    assert "give --engine-args=--trust-remote-code" in str(report)
    launched()
    so_far = vllm()
    assert ["--trust-remote-code" in arguments for arguments in starts(so_far)] == [False, False]

    assert "give --engine-args" not in str(new(engine_args="--trust-remote-code"))
    launched()
    assert vllm() == so_far
    write_questions(Path("quiz.csv"), 30)
    launched()
    assert "--trust-remote-code" in starts(vllm())[-1]


def test_only_a_build_for_cpus_is_kept_from_splitting_prompts(vllm):
    new()
    launched()
    Path("lib/python3.12/site-packages/vllm-0.1+cpu.dist-info").mkdir(parents=True)
    write_questions(Path("quiz.csv"), 30)
    launched()
    assert ["--no-enable-chunked-prefill" in arguments for arguments in starts(vllm())] == [False, False, True, True]


def test_drift_starts_the_server_as_a_study_does(vllm):
    checkpoints.folder(Path("DeepSeek-V4"), {"config.json": {"model_type": "deepseek_v4"}, "model.safetensors": BASE})
    drift("./DeepSeek-V4", save="saved.json", engine_args="--max-model-len 600")
    [arguments] = map(" ".join, starts(vllm()))
    assert "--max-model-len 600 --max-num-seqs 1 --tokenizer-mode deepseek_v4 --kv-cache-dtype fp8" in arguments


def test_a_study_from_before_the_pin_moved_keeps_its_image_and_its_runs(cluster):
    new(here=False)
    config, file = Path(f"study/configs/{BASE}.yaml"), Path("study/record.json")
    before, _, rest = config.read_text().replace("v0.36.0", "v0.26.0").partition("  base_command:")
    config.write_text(before + rest[rest.index("  tensor_parallel_size:") :])
    record = json.loads(file.read_text())
    del record["images"]
    record["models"][BASE]["configs"][0]["digest"] = identity.digest(config.read_bytes())
    key = f"{BASE}-{identity.of_config(config, record['models'][BASE]['weights'], here=False)}"
    file.write_text(json.dumps(record | {"jobs": {key: {"run": "earlier"}}}))

    # Any such change writes the configs again.
    edit("login", "login2", "site.yaml")
    workspace = open_study("study.yaml", silent)
    assert [workspace.entry(job).run for job in workspace.jobs] == ["earlier", None]
    deployments = [load_yaml(job.file)["deployment"] for job in workspace.jobs]
    assert [each["image"] for each in deployments] == ["vllm/vllm-openai:v0.26.0"] * 2
    assert all("base_command" in each for each in deployments)
