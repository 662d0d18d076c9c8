"""Remote runs and `stop`, on jobs that the real launcher submits but that only sleep or end."""

import json
import re
import shutil
import sys

import pytest

from nelcraft.machine.environments import launcher_environment
from tests.support.cluster import wait_until

pytestmark = pytest.mark.live

# Takes the evaluator's place, and does what the file `order` in the job's artifacts says.
EVALUATOR = """
[[ $1 == run_eval ]] || exit 0
touch /results/started
until [[ -e /results/order ]]; do sleep 0.2; done
source /results/order
"""
READ_CHAINS = """
import json, sys
from nelcraft.launcher.slurm import chains
print(json.dumps([
    {"jobs": [(job.role, job.state) for job in chain.slurm_jobs], "active": chain.active, "resuming": chain.resuming,
     "seconds_left": chain.latest.seconds_left, "reason": chain.latest.reason,
     "seconds": chain.seconds, "timed_out": chain.timed_out}
    for chain in chains(sys.argv[1])
]))
"""
PRINT_COPY = "import sys; from nelcraft.launcher.launched import local_copy; print(local_copy(sys.argv[1]))"
TASKS = ("finishes", "fails", "resumes", "waits_to_resume", "untouched", "deleted")


class Invocation:
    def __init__(self, cluster, invocation_id):
        self.cluster = cluster
        self.id = invocation_id
        (self.folder,) = cluster.root.glob(f"runs/*-{invocation_id}")

    def job_id(self, task):
        return f"{self.id}.{TASKS.index(task)}"

    def job_folder(self, task):
        return self.folder / f"{task}.{TASKS.index(task)}"

    def attempts(self, task):
        return (self.job_folder(task) / ".slurm_job_id.list").read_text().split()

    def order(self, task, command):
        (self.job_folder(task) / "artifacts" / "order").write_text(command)

    def chain(self, task):
        (chain,) = read_chains(self.cluster, self.job_id(task))
        return chain


def read_chains(cluster, run):
    return json.loads(cluster.output(sys.executable, "-c", READ_CHAINS, run))


def local_copy(cluster, run):
    return cluster.root / cluster.output(sys.executable, "-c", PRINT_COPY, run).strip()


@pytest.fixture(scope="module")
def run(cluster):
    """One invocation with all its jobs running side by side. Each test takes a job of its own."""
    evaluator = cluster.program("nemo-evaluator", EVALUATOR)
    image = cluster.image("sleeper.sqsh", "--ro-bind", evaluator, evaluator)
    config = {
        "defaults": [{"execution": "slurm/default"}, {"deployment": "none"}, "_self_"],
        "execution": {
            "hostname": "login",
            "account": "research",
            "output_dir": str(cluster.root / "runs"),
            "gres": "gpu:1",
            "cpu_partition": "cpu",
            "sbatch_extra_flags": {"exclusive": False},
            "auto_export": {"destinations": ["local"], "export_image": str(image), "launcher_install_cmd": "sleep 600"},
        },
        "target": {"api_endpoint": {"url": "http://127.0.0.1:1/v1/chat/completions", "model_id": "none"}},
        "env_vars": {"SOME_KEY": "lit:not-for-the-copy"},
        "evaluation": {"tasks": [{"name": name, "container": str(image)} for name in TASKS]},
    }
    (cluster.root / "sleepers.yaml").write_text(json.dumps(config))
    printed = cluster.output(launcher_environment() / "bin" / "nel", "run", "--config", "sleepers.yaml")
    invocation = Invocation(cluster, re.search(r"status ([0-9a-f]{16})", printed)[1])
    wait_until(lambda: len(list(invocation.folder.glob("*/artifacts/started"))) == len(TASKS), seconds=60)
    return invocation


@pytest.fixture(scope="module")
def timed_out(cluster, run):
    """Two jobs past their walltime. The successor of one has taken over; the other's is held in the queue."""
    (first,) = run.attempts("waits_to_resume")
    waiting = dict(line.split()[::-1] for line in cluster.output("squeue", "-ht", "PD", "-o", "%i %E").splitlines())
    cluster.output("scontrol", "hold", waiting[f"afternotok:{first}(unfulfilled)"])
    cluster.use_up_walltime(first, *run.attempts("resumes"))
    wait_until(lambda: len(run.attempts("resumes")) == 2, seconds=60)


def test_a_running_job_has_a_successor_and_time_left(cluster, run):
    chain = run.chain("untouched")
    assert chain["jobs"] == [["attempt", "RUNNING"], ["successor", "PENDING"]]
    assert chain["active"]
    assert 3000 < chain["seconds_left"] <= 3600
    assert (chain["seconds"] + chain["seconds_left"], chain["timed_out"]) == (pytest.approx(3600, abs=2), False)


def test_a_folder_on_the_cluster_has_chains_and_a_copy_has_none(cluster, run):
    assert len(read_chains(cluster, run.folder)) == len(TASKS)
    assert len(read_chains(cluster, run.job_folder("untouched") / "artifacts")) == 1
    copy = local_copy(cluster, run.job_id("untouched"))
    assert read_chains(cluster, copy) == []
    refused = cluster.nelcraft("stop", copy)
    assert refused.returncode == 2
    assert "only a copy" in refused.stderr


def test_the_copy_is_private_and_leaves_out_keys_caches_and_deliverables(cluster, run):
    folder = run.job_folder("untouched")
    left_out = [".secrets.env", "artifacts/cache/reply", "artifacts/files/task_7/repeat_0/memo.docx"]
    for name in [*left_out[1:], "artifacts/rows.jsonl"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text")
    copy = local_copy(cluster, run.job_id("untouched"))
    assert (copy / "artifacts/rows.jsonl").read_text() == "text"
    assert [name for name in left_out if (folder / name).exists() and not (copy / name).exists()] == left_out
    assert cluster.run("cat", copy / "artifacts/rows.jsonl", user="neighbour").returncode
    # Plain `nel run` leaves even the keys open.
    assert "not-for-the-copy" in cluster.output("cat", folder / ".secrets.env", user="neighbour")


def test_the_copy_follows_the_run_and_fetches_only_what_changed(cluster, run):
    artifacts = run.job_folder("untouched") / "artifacts"
    for name in ("grows", "stays", "goes"):
        (artifacts / name).write_text("one\n")
    copy = local_copy(cluster, run.job_id("untouched")) / "artifacts"
    inode = (copy / "stays").stat().st_ino
    (artifacts / "grows").write_text("one\ntwo\n")
    (artifacts / "goes").unlink()
    local_copy(cluster, run.job_id("untouched"))
    assert (copy / "grows").read_text() == "one\ntwo\n"
    assert not (copy / "goes").exists()
    assert (copy / "stays").stat().st_ino == inode


def test_a_beginning_of_the_invocation_id_gives_every_job(cluster, run):
    copy = local_copy(cluster, run.id[:6])
    assert sorted(job.stem for job in copy.iterdir()) == sorted(TASKS)


def recorded(cluster, folder, host="login"):
    """The environment in which the id `abc123` stands for a folder."""
    data = {"slurm_job_id": "1", "remote_rundir_path": str(folder), "hostname": host, "username": "root"}
    database = cluster.root / "other.jsonl"
    database.write_text(json.dumps({"job_id": "abc123.0", "executor": "slurm", "data": data}))
    return {"NEMO_EVALUATOR_EXEC_DB_FILE": str(database)}


def test_what_the_login_shell_prints_is_not_taken_for_the_answer(cluster, run):
    greeting = cluster.home / ".bashrc"
    greeting.write_text("echo 'attempt|999'; printf Welcome")
    try:
        assert "Welcome" in cluster.output("ssh", "login", "true")
        assert run.chain("untouched")["jobs"] == [["attempt", "RUNNING"], ["successor", "PENDING"]]
    finally:
        greeting.unlink()


def test_a_folder_name_stays_text(cluster):
    folder = cluster.root / 'it\'s $(touch ran) *; "é"' / "job.0"
    folder.mkdir(parents=True)
    (folder / "rows.jsonl").write_text("row")
    copy = cluster.output(sys.executable, "-c", PRINT_COPY, "abc123", env=recorded(cluster, folder)).strip()
    assert (cluster.root / copy / "rows.jsonl").read_text() == "row"
    assert not list(cluster.root.rglob("ran"))


@pytest.mark.parametrize(
    ("host", "cause"), [("login", "is gone or closed to you"), ("localhost", "Host key verification failed")]
)
def test_a_copy_that_fails_names_the_cause(cluster, host, cause):
    done = cluster.run(sys.executable, "-c", PRINT_COPY, "abc123", env=recorded(cluster, cluster.root / "a/b", host))
    assert cause in done.stderr


def test_a_failed_run_is_judged_by_its_attempt_and_not_by_the_successor(cluster, run):
    run.order("fails", "exit 1")
    wait_until(lambda: run.chain("fails")["jobs"] == [["attempt", "FAILED"], ["successor", "FAILED"]], seconds=60)
    assert not run.chain("fails")["active"]
    status, result = cluster.nelcraft_json("stop", run.job_id("fails"))
    assert (status, result["stopped"]) == (0, True)
    assert not any(job["cancelled"] for job in result["jobs"])


def test_a_finished_run_is_active_until_its_export_has_ended(cluster, run):
    run.order("finishes", "exit 0")
    exporting = [["attempt", "COMPLETED"], ["successor", "PENDING"], ["export", "RUNNING"]]
    wait_until(lambda: run.chain("finishes")["jobs"] == exporting, seconds=60)
    assert run.chain("finishes")["active"]
    cluster.output("scancel", "--partition=cpu")
    wait_until(lambda: not run.chain("finishes")["active"], seconds=60)
    assert ["successor", "PENDING"] in run.chain("finishes")["jobs"]


@pytest.mark.usefixtures("timed_out")
def test_stop_cancels_a_successor_that_is_written_down_nowhere(cluster, run):
    assert run.chain("waits_to_resume")["resuming"]
    done = cluster.nelcraft("stop", run.job_id("waits_to_resume"))
    assert done.returncode == 0
    assert re.fullmatch(r"STOPPED: Slurm confirms.*\n  waits_to_resume.3  successor  job \d+  CANCELLED\n", done.stdout)
    assert not run.chain("waits_to_resume")["active"]


@pytest.mark.usefixtures("timed_out")
def test_stop_ends_a_resumed_run_that_the_launchers_kill_leaves_running(cluster, run):
    _, second = run.attempts("resumes")
    cluster.run(launcher_environment() / "bin" / "nel", "kill", run.job_id("resumes"))
    before = cluster.queue()
    assert before[second] == "RUNNING"

    status, result = cluster.nelcraft_json("stop", run.job_id("resumes"))

    assert (status, result["stopped"]) == (0, True)
    jobs = [(job["role"], job["state"], job["cancelled"]) for job in result["jobs"]]
    assert jobs == [("attempt", "TIMEOUT", False), ("attempt", "CANCELLED", True), ("successor", "CANCELLED", True)]
    assert before.keys() - cluster.queue().keys() == {job["slurm_id"] for job in result["jobs"][1:]}


def test_stop_does_not_claim_success_when_slurm_refuses(cluster, run):
    refusing = cluster.program("scancel", 'exec setpriv --reuid=neighbour /usr/bin/scancel "$@"')
    try:
        status, result = cluster.nelcraft_json("stop", run.job_id("untouched"))
    finally:
        refusing.unlink()
    assert (status, result["stopped"]) == (1, False)
    assert [problem["code"] for problem in result["problems"]] == ["cancel-refused"]


def test_a_run_whose_folder_was_deleted_can_still_be_stopped(cluster, run):
    (attempt,) = run.attempts("deleted")
    shutil.rmtree(run.job_folder("deleted"))
    status, result = cluster.nelcraft_json("stop", run.job_id("deleted"))
    assert (status, [job["cancelled"] for job in result["jobs"]]) == (0, [True, True])
    assert attempt not in cluster.queue()


def test_stop_of_the_invocation_empties_the_queue(cluster, run):
    assert cluster.queue()
    assert cluster.nelcraft("stop", run.id).returncode == 0
    assert cluster.queue() == {}
