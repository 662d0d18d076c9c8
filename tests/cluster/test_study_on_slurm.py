"""Two studies of three models and two benchmarks on the real launcher, Slurm and Gym. Only one is left in peace.

No `launch` watches that one's full runs, so its jobs must stop by themselves.
A third runs on this machine, and must give the same samples.

The models are scripted endpoints, and MMLU-Pro has made-up questions.
"""

import json
import sys
from collections import Counter

import pytest
from uv import find_uv_bin

from nelcraft.launcher.rehearsal.stage import job_cache, offline_variables
from nelcraft.machine import toolchain
from tests.support import quiz_models
from tests.support.cluster import wait_until
from tests.support.cluster_gym import PACKAGES, place_mmlu_pro
from tests.support.cluster_site import visible, with_variables
from tests.support.command import PROGRAM
from tests.support.gym_runs import read_lines

pytestmark = pytest.mark.live

PORT, TASKS, CANARY_ANSWERS = 8931, 120, 4
LOSSES = (0, 1, 50)
KEYS = {"POLICY_API_KEY": "made-up-policy-key", "HF_HUB_OFFLINE": "1"}
# The first kill leaves the launcher running before it has submitted. The second also ends it, just after it has.
SBATCH = """
[[ $1 == */troubled-*/run.sub ]] || exec /usr/bin/sbatch "$@"
cd {root} || exit
if mv kill-controller kill-1 2>/dev/null; then kill -9 "$(cat controller.pid)"; sleep 3; fi
/usr/bin/sbatch "$@" >submitted && echo "$1" >>submits.log
if mv kill-all kill-2 2>/dev/null; then kill -9 -- "-$(cat controller.pid)"; fi
cat submitted
"""


def write_site(cluster):
    python = toolchain.job_python()
    (data := cluster.root / "data").mkdir()
    quiz_models.write_choices(data / "mmlu-pro.jsonl", TASKS)
    variables = {"PATH": f"{python.parent}:/tools:/usr/bin", "JOB_EXAMPLES": "/data", "HF_HUB_OFFLINE": "1"}
    image = cluster.image(
        "job.sqsh",
        *visible(python.parents[1]),
        *("--ro-bind", find_uv_bin(), "/tools/uv", "--ro-bind", data, "/data"),
        *with_variables(variables | offline_variables()),
    )
    cache = job_cache(PACKAGES, python)
    site = {
        "cluster": {"hostname": "login", "account": "research", "partition": "batch"},
        "paths": {"output": str(cluster.root / "runs"), "cache": str(cache)},
        "images": {"job": str(image)},
    }
    (cluster.root / "site.yaml").write_text(json.dumps(site))


def new_study(cluster, name, *more):
    baseline, *candidates = (f"{name}-loses-{loss}=http://127.0.0.1:{PORT}/v1" for loss in LOSSES)
    made = cluster.nelcraft(
        *("new", "study", "mmlu-pro", "--tasks", "quiz.csv", "--baseline", baseline, "-o", f"{name}.yaml"),
        *(word for candidate in candidates for word in ("--candidate", candidate)),
        *("--margin", 5, "--cap", 10, "--temperature", 0, "--reasoning-parser", "none"),
        *("--concurrency", 4, "--no-drift", *more),
    )
    assert made.returncode == 0, made.stdout + made.stderr
    # The bad model never gets to its end, so its job ends only if it is stopped early.
    (cluster.root / f"hold-{name}-loses-50").write_text(str(CANARY_ANSWERS + 100))


def launch(name):
    """Its process group's id goes into controller.pid, and its exit status into NAME.status."""
    command = f"echo $$ >controller.pid; exec {PROGRAM} launch {name}.yaml --wait >>{name}.log 2>&1"
    return "bash", "-c", f'setsid --wait bash -c "$1"; echo $? >{name}.status', "bash", command


def outcome(cluster, name):
    """A PASS waits for both benchmarks. A FAIL may leave out one that lags, so its rows depend on timing."""
    status, result = cluster.nelcraft_json("compare", f"{name}.yaml")
    good, bad = result["candidates"]
    rows = [row for row in map(figures, good["benchmarks"]) if row]
    return status, [(good["verdict"], good["stopped_early"], rows), (bad["verdict"], bad["stopped_early"])]


def figures(row):
    return row["verdict"] != "INCONCLUSIVE" and (row["name"], row["verdict"], row["tasks"], row["delta"])


def samples(file):
    rows = sorted(read_lines(file), key=lambda row: row["_ng_task_index"])
    return [(row["responses_create_params"]["input"], row["extracted_answer"], row["reward"]) for row in rows]


@pytest.mark.timeout(3600)
def test_a_study_survives_two_kills_and_a_cancelled_job(cluster):
    root = cluster.root
    toolchain.gym()
    write_site(cluster)
    quiz_models.write_questions(root / "quiz.csv", TASKS)
    cluster.program("sbatch", SBATCH.format(root=root))
    (hold := root / "hold-troubled-loses-1").write_text(str(CANARY_ANSWERS + 40))

    def status_of(name):
        return (path := root / f"{name}.status").exists() and path.read_text().strip()

    def is_idle():
        """The successor of a job that has finished stays in the queue."""
        return set(cluster.output("squeue", "--noheader", "--format=%r").split()) <= {"DependencyNeverSatisfied"}

    def saved_questions():
        assert not status_of("troubled"), (root / "troubled.log").read_text()
        files = root.glob("runs/*/troubled-loses-1/*/*/artifacts/mmlu-pro/rollouts.jsonl")
        rows = max((file.read_text().split("\n")[:-1] for file in files), key=len, default=[])
        return len(rows) >= 15 and [row.partition("what follows ")[2][:4] for row in rows]

    with cluster.started(sys.executable, quiz_models.__file__, PORT, root):
        for name in ("calm", "troubled"):
            new_study(cluster, name)
        for _stage in ("canary", "run"):
            started = cluster.nelcraft("launch", "calm.yaml", env=KEYS)
            assert started.returncode == 0, started.stdout + started.stderr
            wait_until(is_idle, seconds=1800)
        [stopped] = (
            log for log in root.glob("runs/*/calm-loses-50/*/*/logs/client-*") if "Stopped early" in log.read_text()
        )
        assert "[stopped-early]" in cluster.nelcraft("check", stopped.parents[1]).stdout
        calm = outcome(cluster, "calm")

        for trap in ("kill-controller", "kill-all"):
            (root / trap).touch()
            cluster.run(*launch("troubled"), env=KEYS)
            assert not (root / trap).exists(), (root / "troubled.log").read_text()
            (root / "troubled.status").unlink()
        with cluster.started(*launch("troubled"), env=KEYS):
            saved = wait_until(saved_questions, seconds=1800)
            asked = quiz_models.answers(root)
            queue = cluster.output("squeue", "--noheader", "--states=RUNNING", "--format=%i %o").splitlines()
            cluster.output("scancel", *(line.split()[0] for line in queue if "/troubled-loses-1/" in line))
            wait_until(lambda: "troubled-loses-1: resumed" in (root / "troubled.log").read_text())
            hold.unlink()
            wait_until(lambda: status_of("troubled"), seconds=1800)

        new_study(cluster, "local", "--here", "--set", f"paths.cache={place_mmlu_pro(root / 'local-cache', TASKS)}")
        here = cluster.nelcraft("launch", "local.yaml", env=KEYS)
        assert here.returncode == 0, here.stdout + here.stderr

    log = (root / "troubled.log").read_text()
    assert status_of("troubled") == "0", log
    status, (good, bad) = calm
    assert (status, good[0], bad) == (1, "PASS", ("FAIL", True))
    assert outcome(cluster, "troubled") == outcome(cluster, "local") == calm
    for rows in (f"{benchmark}/rollouts.jsonl" for benchmark in ("mmlu-pro", "quiz")):
        there = max(map(samples, root.glob(f"runs/*/troubled-loses-1/*/*/artifacts/{rows}")), key=len)
        local, judged = samples(root / "local/runs/local-loses-1/job/artifacts" / rows), good[2][0][2]
        assert (local[:judged], len(there) >= judged) == (there[:judged], True)

    # For each model a canary and a full run, and one resume.
    submits = Counter(line.split("/")[-4] for line in (root / "submits.log").read_text().splitlines())
    assert submits == {"troubled-loses-0": 2, "troubled-loses-1": 3, "troubled-loses-50": 2}
    again = quiz_models.answers(root) - asked
    assert not [question for question in saved if again["troubled-loses-1", question]]
    assert cluster.nelcraft("launch", "calm.yaml", env=KEYS).returncode == 0
    wait_until(lambda: not cluster.queue(), seconds=60)
    status, checked = cluster.nelcraft_json("check", "troubled.yaml")
    assert (status, checked["models"][2]["jobs"][0]["state"]) == (0, "stopped")
