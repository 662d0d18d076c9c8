"""`launch --here` against servers on loopback, with a task file of the user's own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nelcraft.launcher.rehearsal.gdpval_script import TASKS, write_data_set, write_deliverables
from nelcraft.launcher.rehearsal.gdpval_stage import small_sandbox_image
from nelcraft.launcher.rehearsal.stage import job_cache, offline_variables
from nelcraft.machine import toolchain
from nelcraft.machine.environments import launcher_environment
from tests.support.command import PROGRAM, nelcraft_json
from tests.support.configs import edit, new, resolved
from tests.support.gym_runs import read_lines
from tests.support.loopback import observed_on_loopback

pytestmark = pytest.mark.live
SERVER = "http://127.0.0.1:8998"
KEYS = {"JUDGE_API_KEY": "made-up-judge-key", "POLICY_API_KEY": "made-up-policy-key", "HF_TOKEN": "made-up-hub-key"}
FIRST_STAGE_TASKS, VOTES, PROBES = 2, 4, 3


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    references = {}
    for index in range(5):
        write_deliverables(tmp_path / f"reference{index}", 0.4 + 0.1 * index)
        references[f"r{index}"] = {"deliverables": f"reference{index}", "elo": 800 + 100 * index, "source": "made up"}
    (tmp_path / "references.yaml").write_text(json.dumps({"references": references}))
    write_data_set(tmp_path / "data", str(tmp_path / "data"))
    (tmp_path / "sandbox").mkdir()
    (tmp_path / "sandbox/gdpval-0.7.0.sif").write_bytes(small_sandbox_image(toolchain.apptainer()).read_bytes())
    site = {"judge": {"url": f"{SERVER}/judge/v1", "models": ["a", "b", "c"]}, "web_search": False}
    (tmp_path / "site.yaml").write_text(json.dumps(site | {"paths": {"sandbox": str(tmp_path / "sandbox")}}))
    options = [
        "--here",
        "--endpoint",
        f"{SERVER}/v1",
        "--name=acme",
        "--context=262144",
        "--references=references.yaml",
    ]
    wanted = resolved(new(tmp_path, *options, site="site.yaml"))["gdpval"]["packages"]
    cache = job_cache(wanted, toolchain.job_python())
    launcher_environment()
    path = new(tmp_path, *options, f"--set=paths.cache={cache}", "--force", site="site.yaml")
    # With only eight tasks, the first stage must be cut for the last one to have anything left to generate.
    return edit(path, "{num_tasks:45}", f"{{num_tasks:{FIRST_STAGE_TASKS}}}")


def test_a_multistage_run_interrupted_in_its_last_stage_resumes_without_generating_again(tmp_path, config):
    log = tmp_path / "requests.jsonl"
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in KEYS.items()))
    server = [sys.executable, "-m", "nelcraft.launcher.rehearsal.scripted_server", "--port=8998", "--model=acme"]
    launch = [PROGRAM, "launch", config, "--here", "--tasks", "data/tasks.jsonl", "--format", "json"]
    interrupt_at = PROBES + VOTES * (FIRST_STAGE_TASKS + 3)
    driver = [sys.executable, Path(__file__).with_name("interrupt_and_resume.py"), log, interrupt_at, *launch]
    environment = os.environ | offline_variables() | {"HF_HUB_OFFLINE": "1", "APPTAINER_UNSQUASH": "1"}
    environment |= {"SCRIPTED_JUDGE_KEY": KEYS["JUDGE_API_KEY"], "SCRIPTED_POLICY_KEY": KEYS["POLICY_API_KEY"]}
    done = subprocess.run(
        observed_on_loopback("connections.json", *server, "--level=0.6", f"--log={log}", "--", *driver),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the same command resumes" in done.stderr
    # This run starts Ray, which by default reports its use and probes cloud metadata addresses.
    assert json.loads((tmp_path / "connections.json").read_text())["outside"] == []

    sent = read_lines(log)
    after = sent[sent.index({"role": "interrupt"}) :]
    finished = set(re.findall(r"task_(\w+)", (tmp_path / "finished-before").read_text()))
    generated_after = {request["task"] for request in after if request["role"] == "policy"} - {None}
    assert len(finished) > FIRST_STAGE_TASKS
    assert generated_after == {task.id for task in TASKS} - finished

    [job] = (tmp_path / "runs").glob("*/nemo_gym.0")
    assert json.loads(done.stdout)["run"] == str(job)
    status, scored = nelcraft_json("score", job)
    assert (status, scored["final_stage"], scored["rollouts"]["scored"]) == (0, 1, 8)
    stored = b"".join(file.read_bytes() for file in job.rglob("*") if file.is_file())
    assert [name for name, key in KEYS.items() if key.encode() in stored] == []
