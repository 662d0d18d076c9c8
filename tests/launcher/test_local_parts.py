"""The parts of `launch --here` that need no job."""

import json
import os
import shlex
import socket
import threading
from pathlib import Path

import pytest

from nelcraft.base.locks import locked
from nelcraft.base.progress import Count, silent
from nelcraft.cli.output import progress_display
from nelcraft.launcher import local_folder
from nelcraft.launcher.here import LocalJob, run_id, with_host_paths
from nelcraft.launcher.local_job import JobProgress
from nelcraft.machine.container import BindMount
from nelcraft.model.manifest import MANIFEST
from nelcraft.serving.local_server import on_this_machine, reserved_port
from tests.support.command import nelcraft
from tests.support.configs import edit

MOUNTS = [BindMount(Path("/my models/it's"), "/checkpoint"), BindMount(Path("/scratch/cache"), "/cache")]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("vllm serve /checkpoint --port 1", ["vllm", "serve", "/my models/it's", "--host", "127.0.0.1", "--port", "1"]),
        ("s -m /checkpoint/a.gguf --host 0.0.0.0", ["s", "-m", "/my models/it's/a.gguf", "--host", "127.0.0.1"]),
        (
            "s --host=:: --dir=/cache /caches a/cache",
            ["s", "--host", "127.0.0.1", "--dir=/scratch/cache", "/caches", "a/cache"],
        ),
    ],
)
def test_a_server_gets_the_hosts_paths_and_listens_on_loopback(command, words):
    assert shlex.split(on_this_machine(command, MOUNTS)) == words


def test_only_variables_that_name_a_mounted_path_are_rewritten():
    given = {"A": "/cache", "B": "/cache/huggingface", "C": "/caches", "D": "cache", "E": ""}
    assert with_host_paths(given, MOUNTS) == given | {"A": "/scratch/cache", "B": "/scratch/cache/huggingface"}


def test_a_reserved_port_is_kept_from_others_but_open_to_the_server():
    with reserved_port() as port:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()


def test_progress_counts_the_whole_rows_of_every_benchmark(tmp_path):
    progress = JobProgress(tmp_path)
    assert not isinstance(progress.message(), Count)
    (tmp_path / MANIFEST).write_text(json.dumps({"benchmarks": [{"name": n, "rollouts": f"{n}.jsonl"} for n in "ab"]}))
    for name, planned in (("a", 2), ("b", 3)):
        (tmp_path / f"{name}_materialized_inputs.jsonl").write_text("{}\n" * planned)
    for rows, done in (("", 0), ('{}\n{"torn', 1), ('{}\n{"torn": 1}\n', 2), ("{}\n", 1)):
        (tmp_path / "a.jsonl").write_text(rows)
        message = progress.message()
        assert (message, message.done, message.total) == (f"{done} of 5 rows done", done, 5)


def test_progress_counts_the_rows_of_a_gdpval_config_that_writes_no_manifest(tmp_path):
    (tmp_path / "gdpval_job.json").write_text('{"format": 1}')
    (tmp_path / "evaluator_rollouts_materialized_inputs.jsonl").write_text("{}\n" * 3)
    (tmp_path / "evaluator_rollouts.jsonl").write_text("{}\n")
    assert JobProgress(tmp_path).message() == "1 of 3 rows done"


def test_a_log_gets_five_lines_for_a_long_count(capsys):
    with progress_display() as progress:
        for done in range(1001):
            progress(Count.of(done, 1000, str(done)))
    assert capsys.readouterr().err.split() == ["0", "250", "500", "750", "1000"]


def test_a_command_that_waits_for_a_lock_says_so(tmp_path):
    said = threading.Event()

    def second():
        with locked(tmp_path / "lock", "the first", lambda message: "waiting for the first" in message and said.set()):
            pass

    waiter = threading.Thread(target=second)
    with locked(tmp_path / "lock", "nobody", silent):
        waiter.start()
        assert said.wait(60)
    waiter.join()


def new_config(folder, monkeypatch, *model):
    monkeypatch.chdir(folder)
    Path("questions.csv").write_text("question,answer\nOne and one?,2\n")
    assert nelcraft("new", "gym", "--tasks", "questions.csv", "--here", *model).exit_code == 0
    return folder / "gym.yaml"


def test_a_job_is_found_again_until_a_setting_its_tasks_or_its_weights_change(tmp_path, monkeypatch):
    weights = tmp_path / "model" / "model.safetensors"
    weights.parent.mkdir()
    weights.write_text("first")
    shape = {"model_type": "llama", "num_attention_heads": 8, "max_position_embeddings": 4096}
    weights.with_name("config.json").write_text(json.dumps(shape))
    config = new_config(tmp_path, monkeypatch, "--checkpoint", "model", "--reasoning-parser", "none")
    [tasks] = (tmp_path / "gym-tasks").glob("*.jsonl")

    def job():
        return LocalJob.of(config, {"USER": "someone"})

    changes = [
        lambda: edit(config, "seed: 42", "seed: 43"),
        lambda: tasks.write_text(tasks.read_text().replace("2", "3")),
        lambda: os.utime(weights, (1, 1)),
    ]
    for change in changes:
        folder = local_folder.new_job_folder(tmp_path / "runs", run_id(job().config), "nemo_gym")
        config.write_text(config.read_text() + "# only a comment\n")
        assert job().folder() == folder
        change()
        assert job().folder() is None


@pytest.mark.parametrize(("host", "key"), [("127.0.0.1:8000", "dummy"), ("localhost.example.com", None)])
def test_only_an_endpoint_on_this_machine_needs_no_key(tmp_path, monkeypatch, host, key):
    config = new_config(tmp_path, monkeypatch, "--endpoint", f"http://{host}/v1", "--name", "acme")
    assert LocalJob.of(config, {"USER": "someone"}).environment.get("POLICY_API_KEY") == key
    assert LocalJob.of(config, {"USER": "someone", "POLICY_API_KEY": "own"}).environment["POLICY_API_KEY"] == "own"
