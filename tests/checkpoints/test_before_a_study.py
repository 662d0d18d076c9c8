"""The checks of an export in `new study` and preflight."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from nelcraft.checkpoints import tensors
from nelcraft.checkpoints.export_check import Served, check_export
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.launcher.preflight import export as probe
from nelcraft.launcher.preflight.probe import Host
from nelcraft.launcher.ssh import Login, run_script
from tests.support.command import nelcraft, nelcraft_json
from tests.support.exports import LAYER, export, original
from tests.support.local_studies import edit
from tests.support.quiz_models import write_questions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_questions(Path("quiz.csv"), 300)


def new_study(baseline, candidate, *more):
    words = [
        "--tasks=quiz.csv",
        "--baseline",
        baseline,
        "--candidate",
        candidate,
        "--margin=5%",
        "--here",
        "--force",
        *more,
    ]
    status, report = nelcraft_json("new", "study", "--reasoning-parser=none", *words)
    return status, [problem["code"] for problem in report["problems"]]


def refusals():
    printed = nelcraft("preflight", "study.yaml").stdout
    return [line for line in printed.splitlines() if re.search("is broken|differs from", line) and "passed" not in line]


def with_nan(tensors):
    tensors[f"{LAYER}.weight_scale"][3] = np.nan


def test_a_broken_export_is_refused_by_both(baseline):
    assert new_study(baseline, export(Path("int8"), "INT8")) == (0, [])
    assert refusals() == []
    assert new_study(baseline, export(Path("nan"), "INT8", edit=with_nan)) == (1, ["bad-scale"])
    edit("margin:", "allow: [other-setup]\nmargin:")
    assert [LAYER in line for line in refusals()] == [True]
    assert nelcraft("launch", "--dry-run", "study.yaml").exit_code == 1


def test_a_damaged_baseline_is_named_once(baseline):
    os.truncate(export(Path("short")) / "model.safetensors", 9000)
    assert new_study("./short", export(Path("int8"), "INT8")) == (1, ["damaged-file"])


def test_another_rope_setting_needs_to_be_allowed(baseline):
    assert new_study(baseline, export(Path("int8"), "INT8", config={"rope_theta": 1e4})) == (
        1,
        ["other-rope-or-context"],
    )
    assert len(refusals()) == 1
    edit("margin:", "allow: [other-setup]\nmargin:")
    assert refusals() == []


def test_the_same_weights_are_a_candidate_only_with_other_flags(baseline):
    copy = export(Path("copy"), shards=2)
    assert (new_study(baseline, copy), len(refusals())) == ((1, ["unchanged-weights"]), 1)
    for candidate, more in [(f"{copy} --kv-cache-dtype fp8", []), (copy, ["--engine-args=--quantization fp8"])]:
        assert (new_study(baseline, candidate, *more), refusals()) == ((0, []), [])


def test_a_smaller_model_is_a_candidate_and_no_broken_export(baseline):
    smaller = {name: values for name, values in original().items() if "layers.1." not in name}
    assert new_study(baseline, export(Path("small"), tensors=smaller, config={"num_hidden_layers": 1})) == (0, [])


def test_a_tokenizer_does_not_matter_when_the_baselines_is_served(baseline):
    (export(Path("int8"), "INT8") / "tokenizer_config.json").write_text('{"eos_token": "a"}')
    assert new_study(baseline, "./int8") == (0, ["other-checkpoint-files"])
    assert (new_study(baseline, f"./int8 --tokenizer {baseline}"), refusals()) == ((0, []), [])


def test_no_weight_is_read(baseline, monkeypatch):
    read, real = [], tensors.Tensor.bytes
    monkeypatch.setattr(tensors.Tensor, "bytes", lambda tensor, *span: read.append(tensor.name) or real(tensor, *span))
    served = [Served(parse_source(each), "vllm") for each in (export(Path("int4"), "INT4"), baseline)]
    assert check_export("int4", *served).problems == []
    assert {name.rpartition(".")[2] for name in read} == {"weight_scale", "weight_shape"}


@pytest.mark.parametrize("is_here_too", [False, True])
def test_over_ssh_the_headers_are_checked_and_the_scales_only_if_they_are_here_too(baseline, monkeypatch, is_here_too):
    monkeypatch.setattr(probe, "run_script", lambda _, *words, **more: run_script(None, *words, **more))
    if not is_here_too:
        monkeypatch.setattr(probe, "_begins_with", lambda *_: False)

    def result(candidate):
        served, host = (
            [Served(parse_source(each), "vllm") for each in (candidate, baseline)],
            Host({}, False, Login("me", "login"), 60),
        )
        [step] = probe.probe_export(*served, "bf16", host, ())
        return step.run()[0]

    assert result(export(Path("it's sound"), "INT4", shards=2)).status == "passed"
    os.truncate(export(Path("short"), "INT4") / "model.safetensors", 50_000)
    assert f"{Path('short').absolute()}/model.safetensors is cut short" in result("./short").message
    assert result(export(Path("nan"), "INT4", edit=with_nan)).status == ("failed" if is_here_too else "passed")
