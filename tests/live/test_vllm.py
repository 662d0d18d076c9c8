"""Real vLLM on the CPU, serving SmolLM2-135M and what llm-compressor makes of it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nelcraft.model.manifest import MANIFEST
from tests.live.score_texts import EXPECTED
from tests.support import real_vllm
from tests.support.command import PROGRAM, REPOSITORY
from tests.support.loopback import on_loopback
from tests.support.real_exports import export, original
from tests.support.real_models import MAX_OUTPUT_TOKENS, write_tasks

# Each server holds 3 GB, so they take turns.
pytestmark = [pytest.mark.live, pytest.mark.xdist_group("vllm")]


@pytest.fixture
def run(tmp_path):
    environment = real_vllm.environment() | {"PYTHONPATH": str(REPOSITORY)}

    def run(*command, status=0):
        done = subprocess.run(on_loopback(*command), cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def candidates(tmp_path):
    """Copies, since repairing their tokenizers must not change the cache."""
    schemes = {"sound": "W8A8", "degraded": "W8A8 of 4 bits"}
    return [shutil.copytree(export(scheme), tmp_path / name) for name, scheme in schemes.items()]


def test_a_study_passes_the_sound_export_and_fails_the_degraded_one(run, candidates, tmp_path):
    models = ["--baseline", original(), *(word for each in candidates for word in ("--candidate", each))]
    tasks = ["--tasks", write_tasks(tmp_path / "capitals.jsonl", 160), "--resources-server", "exact_answer"]
    # Above temperature 0, the seeds take effect.
    sampling = ["--case-sensitive", "--temperature", 0.2, "--max-output-tokens", MAX_OUTPUT_TOKENS, "--context", 512]
    study = [PROGRAM, "new", "study", "--here", "--no-drift", "--full", "--margin", "18%", *models, *tasks, *sampling]

    refused = run(*study, "--engine-args=--max-model-length 512", status=2).stderr
    assert "the installed vLLM" in refused
    assert "has no flag `--max-model-length`; did you mean `--max-model-len`?" in refused

    written = run(*study, f"--engine-args={real_vllm.FLAGS}")
    for repair in re.findall(r"To repair it, run: (.*) \[", written.stdout + written.stderr):
        run("sh", "-c", repair)
    run(PROGRAM, "launch", "study.yaml")
    result = json.loads(run(PROGRAM, "compare", "study.yaml", "--format", "json", status=1).stdout)
    assert [candidate["verdict"] for candidate in result["candidates"]] == ["PASS", "FAIL"]
    manifests = [json.loads(file.read_text()) for file in tmp_path.glob(f"study/runs/*/job/artifacts/{MANIFEST}")]
    assert [each["server_versions"][0].partition("+")[0] for each in manifests] == [real_vllm.VERSION] * 3


@pytest.mark.thorough
def test_drift_alarms_for_the_degraded_export_only(run, candidates):
    options = [f"--engine-args={real_vllm.FLAGS}", "--positions", 256, "--alarm-above", 0.15, "--format", "json"]
    result = json.loads(run(PROGRAM, "drift", original(), *candidates, *options, status=1).stdout)
    sound, degraded = result["candidates"]
    assert (sound["alarm"], degraded["alarm"]) == (False, True)
    assert result["noise_floor"]["kl"]["value"] < sound["kl"]["value"] < degraded["kl"]["value"] / 3


def test_vllm_treats_the_runners_requests_as_the_runner_expects(run, tmp_path):
    script = Path(__file__).with_name("ask_vllm.py")
    seen = json.loads(run(sys.executable, script, original(), tmp_path / "server.log", *real_vllm.FLAGS.split()).stdout)
    assert seen.get("refused fields") == [], seen
    first, again, other = seen["seeds"]
    assert first["end"] == other["end"] == "answered"
    assert first["text"] == again["text"] != other["text"]
    likelihoods, written = seen["scored"]
    assert likelihoods == {kind: pytest.approx(values, abs=0.1) for kind, values in EXPECTED.items()}
    assert all(text.startswith(" three") and "five" not in text for text in written), written
    assert seen["another key"]["cause"] == "HTTP 401 (the key was refused)"
    assert [each["end"] for each in seen["too long"]] == ["too_long"] * 2, seen["too long"]
    # It lowers a token limit that leaves the prompt no room. One above the whole context is no failure of the model.
    assert [each["end"] for each in seen["high limits"]] == ["answered", "refused"], seen["high limits"]
    assert seen["death"].endswith("RuntimeError: CPU Generator does not use offset")
