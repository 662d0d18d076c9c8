"""A config made by `new`, through `launch`, the launcher, sbatch, the evaluator, Gym and Apptainer.

Each run takes a minute or more, so each is a fixture that several tests read.
"""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from nelcraft.launcher.rehearsal.gdpval_script import TASKS, work_text
from tests.support.cluster import wait_until
from tests.support.cluster_site import JUDGES, LEVEL, gdpval_site
from tests.support.pages import readme_options

pytestmark = pytest.mark.live

# All that an ordinary user can learn: arguments and environments of processes, what Slurm tells, and files.
NEIGHBOUR = """
while sleep 2; do
    ps -eww -o args e >>"$1/processes"
    scontrol show job --details >>"$1/jobs"
    find "$2" /run /dev/shm -path "$1" -prune -o -type f -readable -size -2M -print0 2>/dev/null |
        xargs -0 cp --update --parents --no-preserve=mode -t "$1" 2>/dev/null
done
"""


@pytest.fixture(scope="module")
def site(cluster):
    with gdpval_site(cluster) as ready:
        yield ready


def submitted(site, *options):
    status, launched = site.launch(*options)
    assert status == 0, launched
    return launched


def job_folder(site, run):
    (folder,) = site.runs.rglob(f"*-{run}/nemo_gym.0")
    return folder


def attempts(site, run):
    return (job_folder(site, run) / ".slurm_job_id.list").read_text().split()


def check_until(site, run, condition):
    """The first report that meets the condition. A run that ends without meeting it fails the test."""

    def look():
        _, report = site.cluster.nelcraft_json("check", run)
        assert condition(report) or report["state"] in ("pending", "running", "resuming"), report
        return condition(report) and report

    return wait_until(look, pause=5)


def score(site, run):
    return site.cluster.nelcraft_json("score", run)


@contextlib.contextmanager
def neighbour_watching(cluster):
    found = cluster.root / "found-by-neighbour"
    cluster.output("install", "-d", "--owner=neighbour", found)
    with cluster.started("bash", "-c", NEIGHBOUR, "-", found, cluster.root, user="neighbour"):
        yield found


@pytest.fixture(scope="module")
def canary(site):
    launched = submitted(site, *readme_options("launch", "gdpval.yaml")[0])
    return SimpleNamespace(
        launched=launched, run=launched["run"], asked=site.requests("policy"), exported=site.exported()
    )


@pytest.fixture(scope="module")
def full(site, canary):
    """It is cut off by its walltime after three tasks, while `launch --wait` follows it."""
    earlier = set(site.runs.rglob("nemo_gym.0"))

    def started():
        assert not launch.done(), launch.result()
        folders = set(site.runs.rglob("nemo_gym.0")) - earlier
        return folders and site.requests("policy") and folders.pop().parent.name.rpartition("-")[2]

    with neighbour_watching(site.cluster) as found, ThreadPoolExecutor() as pool, site.fault("slow"):
        launch = pool.submit(submitted, site, *readme_options("launch", "gdpval.yaml")[1], "--wait")
        run = wait_until(started, pause=2)
        midway = check_until(site, run, lambda report: report["rows"]["done"] == 3)
        _, midway_score = score(site, run)
        site.cluster.use_up_walltime(*attempts(site, run))
        _, cut_off = site.cluster.nelcraft_json("check", run)
    return SimpleNamespace(
        launched=launch.result(),
        run=run,
        found=found,
        midway=midway,
        midway_score=midway_score,
        cut_off=cut_off,
        judged=site.requests("judge"),
        exported=site.exported(),
    )


def test_preflight_keeps_a_wrong_key_from_costing_a_job(site):
    status, launched = site.launch(env={"JUDGE_API_KEY": "not-the-judges-key"})
    assert (status, launched["step"], launched["run"]) == (1, "preflight", None)
    assert site.cluster.queue() == {}


def test_a_canary_runs_two_tasks_and_ends_with_its_health(canary):
    assert canary.launched["preflight"]["passed"]
    (health,) = canary.launched["health"]
    assert (health["verdict"], health["state"], health["rows"]["done"]) == ("HEALTHY", "finished", 2)
    assert len({request["task"] for request in canary.asked}) == 2


def test_a_canary_is_no_result(site, canary):
    status, scored = score(site, canary.run)
    assert (status, scored["reportable"]) == (1, False)
    assert canary.exported == []
    assert not (job_folder(site, canary.run) / "export.sbatch").exists()


def test_the_full_run_after_it_has_the_right_score(site, full):
    (health,) = full.launched["health"]
    assert (health["verdict"], health["state"]) == ("HEALTHY", "finished")
    status, scored = score(site, full.run[:8])
    assert (status, scored["reportable"]) == (0, True)
    assert scored["score"]["value"] == pytest.approx(LEVEL)
    assert scored["rollouts"] == {"planned": len(TASKS), "scored": len(TASKS), "failed": 0, "masked": 0, "missing": 0}
    assert {request["model"] for request in full.judged} <= set(JUDGES)


def test_scoring_downloads_no_deliverable(site, full):
    score(site, full.run)
    (copy,) = (site.cluster.root / "cache" / "runs").glob(f"*-{full.run}")
    deliverables = {task.deliverable for task in TASKS}
    assert deliverables <= {path.name for path in job_folder(site, full.run).rglob("*")}
    assert not deliverables & {path.name for path in copy.rglob("*")}


def test_the_export_holds_the_score_but_no_key_and_no_deliverable(site, full):
    (exported,) = full.exported
    rewards = [metric["value"] for metric in exported["data"]["metrics"] if metric["key"].endswith("mean/reward")]
    assert rewards
    assert rewards == pytest.approx([LEVEL] * len(rewards))

    stored = [path for path in site.mlflow.rglob("*") if path.is_file()]
    assert {"store.db", "results.yml"} <= {path.name for path in stored}
    assert site.keys.problems(site.mlflow) == []
    assert not {task.deliverable for task in TASKS} & {path.name for path in stored}
    opening_words = work_text(TASKS[0], LEVEL).partition(".")[0].encode()
    assert [path for path in stored if opening_words in path.read_bytes()] == []


def test_a_second_user_can_read_no_key_from_files_or_ps(site, full):
    assert site.keys.problems(full.found) == []
    # The neighbour did see the run, and the search does find the keys where they are.
    assert "gym eval run" in (full.found / "processes").read_text(errors="replace")
    assert list(full.found.rglob("gdpval.yaml"))
    in_the_job = site.keys.problems(job_folder(site, full.run))
    assert {problem.file for problem in in_the_job} == {str(job_folder(site, full.run) / ".secrets.env")}


def test_the_walltime_cut_it_off_once_and_no_task_was_judged_twice(site, full):
    assert (full.midway["verdict"], full.midway["state"]) == ("HEALTHY", "running")
    assert not full.midway_score["reportable"]
    assert full.cut_off["problems"] == []
    assert [site.cluster.history(attempt) for attempt in attempts(site, full.run)] == ["TIMEOUT", "COMPLETED"]
    assert Counter(request["task"] for request in full.judged) == {task.id: 1 for task in TASKS}


@pytest.mark.thorough
def test_check_names_a_refused_judge_key_and_stop_ends_the_resumed_run(site):
    cluster = site.cluster
    with site.fault("slow"), site.fault("revoked"):
        run = submitted(site, "--skip-preflight")["run"]
        report = check_until(site, run, lambda report: report["verdict"] == "UNHEALTHY")
        (problem,) = report["problems"]
        assert (report["state"], problem["code"]) == ("running", "judge-refused")
        assert "JUDGE_API_KEY" in problem["message"]
        assert "status=401" in cluster.output("sed", "-n", f"{problem['line']}p", problem["file"])

        cluster.use_up_walltime(*attempts(site, run))
        wait_until(lambda: len(list(job_folder(site, run).glob("logs/client-*.log"))) == 2)
        status, stopped = cluster.nelcraft_json("stop", run)

    assert status == 0
    jobs = [(job["role"], job["state"]) for job in stopped["jobs"]]
    assert jobs == [("attempt", "TIMEOUT"), ("attempt", "CANCELLED"), ("successor", "CANCELLED")]
    assert not {job["slurm_id"] for job in stopped["jobs"]} & cluster.queue().keys()
    assert cluster.nelcraft_json("check", run)[1]["state"] == "cancelled"
    assert "--served-model-name" not in cluster.output("ps", "-eww", "-o", "args")
