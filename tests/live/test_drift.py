"""`drift` on real quantized models, against llama.cpp's own measure of the same thing."""

import json
import re
import shutil
import subprocess

import pytest

from nelcraft.base.locations import PACKAGE
from nelcraft.base.progress import silent
from nelcraft.drift.exact import exact_program
from nelcraft.drift.scores import PASSAGE_TOKENS
from nelcraft.serving.model import Model
from tests.support.command import PROGRAM
from tests.support.loopback import on_loopback
from tests.support.real_models import HEAVY, LIGHT, ONE_THREAD, ORIGINAL, gguf_file, write_tasks

pytestmark = pytest.mark.live
TEXT = PACKAGE / "drift/default_text.txt"
FEW = ("--positions", 128)
THEIR_LABELS = {
    "kl": "Mean +KLD",
    "kl_median": "Median +KLD",
    "kl_p99": r"99\.0% +KLD",
    "perplexity": r"Mean PPL\(Q\) +",
    "top1_agreement": "Same top p",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ran(*command, status=0):
    done = subprocess.run(on_loopback(*command), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def drift(*words, flags="", status=0):
    engine_args = " ".join([*ONE_THREAD, flags])
    done = ran(PROGRAM, "drift", *words, "--engine-args", engine_args, "--format", "json", status=status)
    return done.stderr if status == 2 else json.loads(done.stdout)


def perplexity(model, *words):
    options = [*ONE_THREAD, "--no-warmup", "--ctx-size", PASSAGE_TOKENS, "--kl-divergence-base", "their.logits"]
    done = ran(exact_program(Model(checkpoint=str(model)), silent), "--model", model, *options, *words)
    return done.stdout + done.stderr


def test_the_figures_are_llama_perplexitys():
    original, *quantized = map(gguf_file, (ORIGINAL, LIGHT, HEAVY))
    # The server's own flags are left out.
    result = drift(original, *quantized, *FEW, flags="--alias mine --ctx-size 4096")
    base = float(re.search(r"PPL = ([\d.]+)", perplexity(original, "--file", TEXT, "--chunks", 2))[1])
    assert result["baseline_perplexity"] == pytest.approx(base, rel=1e-4)
    for model, found in zip(quantized, result["candidates"], strict=True):
        printed = perplexity(model, "--kl-divergence")
        theirs = {key: float(re.search(rf"{label}:\s+([\d.]+)", printed)[1]) for key, label in THEIR_LABELS.items()}
        ours = found | {"kl": found["kl"]["value"], "top1_agreement": 100 * found["top1_agreement"]}
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=0.01, abs=2e-5)
        assert found["perplexity_ratio"]["value"] == pytest.approx(theirs["perplexity"] / base, rel=1e-4)
    assert [(found["size"], found["exact"]) for found in result["candidates"]] == [("small", True), ("large", True)]


def test_a_saved_baseline_is_exact_with_its_second_file_and_meets_a_server_without_it(tmp_path):
    original, heavy = map(gguf_file, (ORIGINAL, HEAVY))
    # Most models open a text with a token of their own, though this one does not.
    flags = "--override-kv tokenizer.ggml.add_bos_token=bool:true"
    # The scored half of the first passage then has tokens that are parts of characters.
    words = TEXT.read_text()
    (tmp_path / "text.txt").write_text(f"{words[:400]} 日本語 \N{ROCKET} {words[400:2000]}")
    drift(original, "--save", "saved.json", "--text", "text.txt", *FEW, flags=flags)
    itself, exact = drift("saved.json", original, heavy, flags=flags)["candidates"]
    assert (itself["kl"]["value"], itself["size"], itself["perplexity_ratio"]["value"]) == (0, "noise", 1)
    assert "different tokens" in drift("saved.json", heavy, status=2)

    (tmp_path / "saved.json.logits").write_bytes(b"of another baseline")
    itself, bound = drift("saved.json", original, heavy, flags=flags)["candidates"]
    assert (itself["size"], itself["perplexity_ratio"]["value"]) == ("noise", pytest.approx(1, abs=0.002))
    assert (exact["exact"], bound["exact"], 0.7 < bound["mass_covered"] < 0.99) == (True, False, True)
    # The server takes one token at a time, with other kernels.
    assert 0.7 < bound["kl"]["value"] / exact["kl"]["value"] < 1.1


def test_nan_weights_raise_the_alarm_and_other_faults_are_named(tmp_path):
    light = gguf_file(LIGHT)
    with shutil.copy(light, tmp_path / "nan.gguf").open("r+b") as file:
        file.seek(-100_000, 2)
        file.write(b"\xff" * 100_000)
    result = drift(light, "nan.gguf", "--save", "saved.json", *FEW, status=1)
    assert [problem["code"] for problem in result["problems"]] == ["not-a-number"]

    with (tmp_path / "nan.gguf").open("r+b") as file:
        file.truncate(50_000_000)
    assert "not within the file bounds" in drift("saved.json", "nan.gguf", status=2)
    assert "--no-such-flag" in drift("saved.json", light, flags="--no-such-flag", status=2)
    (tmp_path / "short.txt").write_text("Too short.")
    assert "at least 256 tokens" in drift(light, light, "--text", "short.txt", status=2)


def test_a_study_of_gguf_files_has_exact_drift(tmp_path):
    tasks = ["--tasks", write_tasks(tmp_path / "tasks.jsonl", 8), "--resources-server", "exact_answer"]
    models = ["--baseline", gguf_file(LIGHT), "--candidate", gguf_file(HEAVY), "--engine-args", " ".join(ONE_THREAD)]
    options = ["--margin", "5%", "--temperature", 0, "--context", 512, "--max-output-tokens", 8, "--here"]
    ran(PROGRAM, "new", "study", *tasks, *models, *options)
    ran(PROGRAM, "launch", "study.yaml")
    done = subprocess.run([PROGRAM, "compare", "study.yaml", "--format", "json"], capture_output=True)
    found = json.loads(done.stdout)["candidates"][0]["drift"]
    assert (found["exact"], found["size"], found["positions"]) == (True, "large", 8 * 63)
