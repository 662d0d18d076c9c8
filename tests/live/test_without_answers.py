"""The demo's prompts without their answers, on the real model and its quantizations."""

import json
import subprocess

import pytest

from nelcraft.machine import toolchain
from tests.support.command import PROGRAM
from tests.support.loopback import on_loopback
from tests.support.real_models import HEAVY, LIGHT, MAX_OUTPUT_TOKENS, ONE_THREAD, ORIGINAL, WORDS, gguf_file, messages

pytestmark = pytest.mark.live


def test_without_answers_the_light_quantization_passes_and_the_heavy_one_fails(tmp_path):
    toolchain.llama_cpp()
    rows = ({"messages": messages(word)} for word in WORDS)
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    baseline, light, heavy = (f"{name}={gguf_file(name)}" for name in (ORIGINAL, LIGHT, HEAVY))
    new = ["new", "study", "--baseline", baseline, "--candidate", light, "--candidate", heavy, "--margin", "20%"]
    new += ["--tasks", "log.jsonl", "--max-output-tokens", MAX_OUTPUT_TOKENS]
    new += ["--temperature", 0, "--context", 512, "--engine-args", " ".join(ONE_THREAD), "--parallel", 3]
    for words in ([*new, "--here", "--no-drift"], ["launch", "study.yaml"]):
        done = subprocess.run(on_loopback(PROGRAM, *words), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    compared = subprocess.run([PROGRAM, "compare", "study.yaml", "--format", "json"], cwd=tmp_path, capture_output=True)
    results = json.loads(compared.stdout)["candidates"]
    assert [(each["metric"], each["verdict"]) for each in results] == [("agreement", "PASS"), ("agreement", "FAIL")]
