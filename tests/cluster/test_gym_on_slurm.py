"""Two benchmarks in one job, through `launch`, the launcher, sbatch, the evaluator and Gym. The model is scripted.

The job runs out of time once, and the model refuses one of the user's tasks every time.
"""

import json
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from nelcraft.machine.environments import launcher_environment
from tests.support.cluster import wait_until
from tests.support.cluster_gym import AIME_TASKS, GymSite
from tests.support.gym_runs import read_lines
from tests.support.harness_programs import OFFLINE
from tests.support.lm_eval_tasks import DOCUMENTS, write_tasks

pytestmark = pytest.mark.live
SUMS, REPEATS, REFUSED, BEFORE_TIMEOUT = 40, 2, 35, 16


@pytest.fixture(scope="module")
def job(cluster):
    site = GymSite(cluster)
    options = ("--checkpoint", site.checkpoint("acme-3"), "--gpus", 1, "--reasoning-parser", "none", "--concurrency", 4)
    made = cluster.nelcraft("new", "gym", "aime", "--tasks", site.sums(SUMS), "--repeats", REPEATS, *options)
    assert made.returncode == 0, made.stdout + made.stderr
    (site.controls / "slow").write_text(str(BEFORE_TIMEOUT))
    (site.controls / "refuse").write_text(str(REFUSED))
    status, launched = cluster.nelcraft_json("launch", "gym.yaml")
    assert status == 0, launched
    (folder,) = site.runs.glob("*/nemo_gym.0")

    def rollouts():
        return sum(rows.read_text().count("\n") for rows in folder.glob("artifacts/*/rollouts.jsonl"))

    def running():
        return "RUNNING" in cluster.queue().values() or not (folder / ".slurm_job_id.list").exists()

    wait_until(lambda: not running() or rollouts() == BEFORE_TIMEOUT)
    assert running(), next(folder.glob("logs/client-*.log")).read_text()
    (site.controls / "slow").unlink()
    cluster.use_up_walltime(*(folder / ".slurm_job_id.list").read_text().split())

    def ended():
        attempts = (folder / ".slurm_job_id.list").read_text().split()
        return len(attempts) == 2 and cluster.history(attempts[1]) in ("COMPLETED", "FAILED")

    wait_until(ended, pause=2)
    return SimpleNamespace(site=site, run=launched["run"], artifacts=folder / "artifacts")


def test_each_benchmark_is_scored_and_a_refused_task_does_not_end_the_job(job):
    assert (job.artifacts / "results.yml").exists()
    _, scored = job.site.cluster.nelcraft_json("score", job.run)
    aime, sums = scored["benchmarks"]
    assert (aime["name"], aime["value"], aime["reportable"]) == ("aime", pytest.approx(0.7), True)
    assert (sums["name"], sums["value"], sums["reportable"]) == ("sums", pytest.approx(27 / 39), False)


def test_no_rollout_is_paid_for_twice_after_the_timeout(job):
    answered = Counter(tuple(request["task"]) for request in job.site.answered())
    expected = [(n, 2) for n in range(AIME_TASKS)] + [(n, 1) for n in range(SUMS) if n != REFUSED]
    assert answered == dict.fromkeys(expected, REPEATS)


def test_gym_prepared_the_benchmark_and_gave_it_its_prompt(job):
    prompts = {request["task"][1]: request["prompt"] for request in job.site.answered() if request["task"][0] == 5}
    assert prompts[1] == "What is 5 plus 1?"
    assert "\\boxed" in prompts[2]


def test_tasks_ran_in_the_order_that_the_manifest_records(job):
    manifest = json.loads((job.artifacts / "nelcraft_job.json").read_text())
    assert (manifest["seed"], manifest["server"]["engine"], manifest["model"]["name"]) == (42, "vllm", "acme-3")
    order = manifest["benchmarks"][1]["order"]
    assert order != sorted(order) == list(range(SUMS))
    plan = read_lines(job.artifacts / "sums/rollouts_materialized_inputs.jsonl")
    expected = [(position, repeat, str(task + 1)) for position, task in enumerate(order) for repeat in range(REPEATS)]
    assert [(row["_ng_task_index"], row["_ng_rollout_index"], row["expected_answer"]) for row in plan] == expected


def test_after_upload_a_config_runs_with_plain_nel_run(job):
    site, cluster = job.site, job.site.cluster
    options = ("--checkpoint", site.checkpoint("acme-0"), "--gpus", 1, "--reasoning-parser", "none", "-o", "plain.yaml")
    assert cluster.nelcraft("new", "gym", "--tasks", site.sums(5), *options).returncode == 0
    status, uploaded = cluster.nelcraft_json("upload", "plain.yaml")
    assert (status, uploaded["destination"]) == (0, f"root@login:{site.runs}/gym-tasks")
    assert [name.partition("-")[0] for name in uploaded["files"]] == ["runner", "sums"]

    trust = {"NEMO_EVALUATOR_TRUST_PRE_CMD": "1", "NEMO_EVALUATOR_TRUST_UNLISTED_TASKS": "1"}
    submitted = cluster.run(launcher_environment() / "bin" / "nel", "run", "--config", "plain.yaml", env=trust)
    run = re.search(r"Invocation ID: (\w+)", submitted.stdout + submitted.stderr)[1]
    wait_until(lambda: list(site.runs.glob(f"*{run}/nemo_gym.0/artifacts/results.yml")), seconds=180)
    status, scored = cluster.nelcraft_json("score", run)
    assert (status, scored["score"]["value"]) == (0, 1)


def test_a_study_of_lm_eval_tasks_needs_neither_their_data_nor_their_folder_on_the_cluster(job):
    site, cluster = job.site, job.site.cluster
    site.fetch_lm_eval()
    write_tasks(cluster.root / "mine")
    models = ("--baseline", site.checkpoint("base-1"), "--candidate", site.checkpoint("bad-6"), "--gpus", 1)
    options = ("--include-path", "mine", "--margin", 5, "--context", 200, "--full", "--no-drift")
    made = cluster.nelcraft("new", "study", "sums", "trees", "prose", *models, *options, env=OFFLINE)
    assert made.returncode == 0, made.stdout + made.stderr
    launched = cluster.nelcraft("launch", "study.yaml", "--wait", "--skip-preflight")
    (result,) = cluster.nelcraft_json("compare", "study.yaml")[1]["candidates"]
    rows = {row["name"]: row for row in result["benchmarks"]}
    assert (result["verdict"], rows["sums"]["verdict"]) == ("FAIL", "FAIL"), launched.stdout + launched.stderr
    assert [row["tasks"] for row in rows.values()] == [DOCUMENTS] * 3
