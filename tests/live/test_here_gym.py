"""`launch --here` with a model server of its own: the real llama.cpp, and a scripted `vllm` for the faults."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import silent
from nelcraft.config.variables import submit_environment
from nelcraft.launcher import local_folder
from nelcraft.launcher.here import LocalJob, run_here
from tests.support.checkpoints import write_weights
from tests.support.command import PROGRAM, nelcraft, nelcraft_json
from tests.support.loopback import observed_on_loopback
from tests.support.real_models import LIGHT, ONE_THREAD, gguf_file, write_tasks

pytestmark = pytest.mark.live
# Rows are saved once a second, and the model does about ten in that time. Two interruptions must leave some.
TASKS = 120
ONLY_INSTALL = ["++evaluation.tasks.0.pre_cmd='${evaluation.pre_cmd}\nexit 0'"]

# It answers every GET with the name of its model, and exits when the file `crash` appears there.
SCRIPTED_VLLM = f"""#!{sys.executable}
import http.server, os, sys
model, option = sys.argv[2], lambda name: sys.argv[sys.argv.index(name) + 1]
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(option("--served-model-name").encode())
server = http.server.HTTPServer((option("--host"), int(option("--port"))), Handler)
server.timeout = 0.05
while not os.path.exists(model + "/crash"):
    server.handle_request()
sys.exit("CUDA out of memory")
"""
# In the place of Gym: note which model answers at the job's endpoint, and wait.
SCRIPTED_JOB = """\
++evaluation.tasks.0.pre_cmd='url=$(grep -om1 "http://127.0.0.1:[0-9][0-9]*" config_ef.yaml); \
curl -s "$url" >answer; mv answer "$JOB_RESULTS/answer"; sleep 600'"""


def test_a_real_job_survives_ctrl_c_and_a_kill_leaves_nothing_behind_and_contacts_no_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    tasks = ["--tasks", write_tasks(tmp_path / "capitals.jsonl", TASKS), "--resources-server", "exact_answer"]
    model = ["--checkpoint", gguf_file(LIGHT), "--context", 512, "--engine-args", " ".join(ONE_THREAD)]
    sampling = ["--temperature", 0, "--max-output-tokens", 8, "--concurrency", 1]
    assert nelcraft("new", "gym", "--here", *tasks, *model, *sampling).exit_code == 0
    # The job needs no network once its programs are installed.
    run_here(LocalJob.of(Path("gym.yaml"), submit_environment()), silent, overrides=ONLY_INSTALL)
    shutil.rmtree("runs")
    driver = [sys.executable, Path(__file__).with_name("kill_and_resume.py"), PROGRAM, "gym.yaml"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME")} | {"NELCRAFT_CACHE": str(cache_dir())}
    done = subprocess.run(
        observed_on_loopback("connections.json", *driver),
        env=environment | {"TMPDIR": str(tmp_path / "tmp")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    interrupted, killed, resumed = json.loads(done.stdout)

    assert [interrupted["status"], killed["status"]] == [128 + signal.SIGINT, -signal.SIGKILL]
    assert "the same command resumes" in interrupted["said"]
    for ending in (interrupted, killed):
        assert "llama-server" in ending["running"]
        assert (ending["left"], ending["scratch"], ending["state"]) == ([], [], "cancelled")
        assert 0 < len(ending["rows"]) < TASKS
        assert set(ending["rows"]) < set(resumed["rows"])
    assert resumed["status"] == 0, resumed
    assert f"{TASKS} of {TASKS} rows done" in resumed["said"]
    assert sorted(json.loads(row)["_ng_task_index"] for row in resumed["rows"]) == list(range(TASKS))
    assert len(list(Path(resumed["report"]["run"], "logs").glob("server-*.log"))) == 3

    connections = json.loads((tmp_path / "connections.json").read_text())
    assert connections["outside"] == []
    assert connections["loopback_ports"] > 1


def test_the_observer_sees_an_address_outside_loopback(tmp_path):
    talk_to_itself = (
        "import socket as s; it = s.create_server(('192.0.2.1', 8000)); s.create_connection(it.getsockname())"
    )
    script = ["sh", "-c", 'ip address add 192.0.2.1 dev lo && "$0" -c "$1"', sys.executable, talk_to_itself]
    subprocess.run(observed_on_loopback(tmp_path / "seen.json", *script), check=True)
    assert "192.0.2.1:8000" in json.loads((tmp_path / "seen.json").read_text())["outside"]


@pytest.fixture
def scripted_job(tmp_path, monkeypatch):
    """Makes the job for a checkpoint of a given name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    Path("vllm").write_text(SCRIPTED_VLLM)
    Path("vllm").chmod(0o755)
    Path("questions.csv").write_text("question,answer\nOne and one?,2\n")

    def make(name):
        Path(name).mkdir()
        write_weights(Path(name, "model.safetensors"), "weights")
        Path(name, "config.json").write_text('{"num_attention_heads": 8, "max_position_embeddings": 4096}')
        model = ["--checkpoint", name, "--reasoning-parser", "none", "--gpus", 1]
        assert nelcraft("new", "gym", "--here", "--tasks", "questions.csv", *model, "-o", f"{name}.yaml").exit_code == 0
        return LocalJob.of(Path(f"{name}.yaml"), submit_environment())

    return make


def test_two_jobs_at_once_each_reach_their_own_server_and_can_be_stopped(scripted_job, tmp_path):
    enough = threading.Event()
    with ThreadPoolExecutor() as pool:
        options = {"overrides": [SCRIPTED_JOB], "watch": lambda folder: enough.is_set()}
        runs = [pool.submit(run_here, scripted_job(name), silent, **options) for name in ("first", "second")]
        try:
            while len(files := list(tmp_path.glob("runs/*/*/artifacts/answer"))) < 2:
                assert not any(run.done() and run.result() for run in runs)
                enough.wait(0.1)
            answers = {file.read_text(): file for file in files}
            first, second = (answers[name].parents[1] for name in ("first", "second"))
            status, stopped = nelcraft_json("stop", first)
            assert (status, stopped["stopped_here"], runs[0].result()) == (0, [str(first)], first)
            assert local_folder.is_running(second)
        finally:
            enough.set()
    assert runs[1].result() == second
    assert not local_folder.is_running(second)
    assert [(folder / ".exit_status").read_text() for folder in (first, second)] == ["143\n"] * 2


def test_the_launchers_own_command_is_started_without_its_trust_in_the_checkpoint(scripted_job):
    job = scripted_job("acme")
    before, _, rest = job.path.read_text().partition("  base_command:")
    job.path.write_text(before + rest[rest.index("  tensor_parallel_size:") :])
    Path("vllm").write_text('#!/bin/sh\necho "$@"; exit 1')
    [problem] = nelcraft_json("launch", job.path, "--here")[1]["problems"]
    assert ("--served-model-name" in problem["message"], "--trust-remote-code" in problem["message"]) == (True, False)


def test_a_server_that_does_not_start_is_reported_with_its_last_words(scripted_job):
    job = scripted_job("acme")
    Path("acme/crash").touch()
    status, report = nelcraft_json("launch", job.path, "--here")
    [problem] = report["problems"]
    assert (status, problem["code"]) == (1, "server-failed")
    assert "CUDA out of memory" in problem["message"]
    assert (job.folder() / ".exit_status").read_text() == "1\n"
