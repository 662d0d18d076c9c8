"""A suite through `launch`, preflight, the launcher and sbatch. The harness's image is scripted."""

import json
import sys

import pytest

from tests.support.command import REPOSITORY
from tests.support.suite_runs import write_job

pytestmark = pytest.mark.live

PORT = 8911
MODELS = f"http://127.0.0.1:{PORT}"
# GPQA ends with results, and HLE dies.
EVALUATOR = 'grep -q "type: ns_gpqa" config_ef.yaml && exec cp /made/* /results/; echo "OSError: no data set"; exit 1'


def test_each_job_is_followed_checked_and_accounted_for(cluster):
    made = write_job(cluster.root / "made", "gpqa", 70, stderr=0.5) / "artifacts"
    evaluator = cluster.program("evaluator", EVALUATOR)
    image = cluster.image(
        "skills.sqsh",
        *("--ro-bind", made, "/made", "--ro-bind", evaluator, "/tools/nemo-evaluator"),
        *("--setenv", "PATH", "/tools:/usr/bin"),
    )
    site = {
        "cluster": {"hostname": "login", "account": "research", "partition": "batch"},
        "paths": {"output": str(cluster.root / "runs"), "cache": str(cluster.root / "tmp")},
        "images": {"nemo_skills": str(image)},
        "judge": {"url": f"{MODELS}/judge/v1", "models": "judge"},
    }
    (cluster.root / "site.yaml").write_text(json.dumps(site))
    model = ("--endpoint", f"{MODELS}/v1", "--name", "acme", "--context", 131072)
    assert cluster.nelcraft("new", "suite", "gpqa", "hle", *model).returncode == 0
    keys = {name: f"made-up-{name.lower()}" for name in ("HF_TOKEN", "JUDGE_API_KEY", "POLICY_API_KEY")}
    models = [sys.executable, REPOSITORY / "tests/support/suite_files/models.py", PORT, cluster.root / "requests.jsonl"]

    with cluster.started(*models, "sleep", "infinity"):
        status, launched = cluster.nelcraft_json("launch", "suite.yaml", "--wait", env=keys)

    assert (status, launched["step"]) == (1, "run"), launched
    passed = {probe["name"] for probe in launched["preflight"]["probes"] if probe["status"] == "passed"}
    assert {"policy", "endpoint"} <= passed
    gpqa, hle = launched["health"]
    assert (gpqa["verdict"], gpqa["rows"]["done"], hle["verdict"]) == ("HEALTHY", 1000, "UNHEALTHY")
    assert "no data set" in hle["problems"][0]["message"]
    status, result = cluster.nelcraft_json("score", launched["run"])
    assert (status, [(row["name"], row["value"]) for row in result["benchmarks"]]) == (1, [("gpqa", 70), ("hle", None)])


def test_only_its_owner_can_read_what_tau2_writes(cluster):
    """tau2 stores the API keys in its artifacts."""
    evaluator = cluster.program("writer", "echo key >/results/simulations.json; exit 1")
    image = cluster.image(
        "tau2.sqsh", "--ro-bind", evaluator, "/tools/nemo-evaluator", "--setenv", "PATH", "/tools:/usr/bin"
    )
    site = {
        "cluster": {"hostname": "login", "account": "research", "partition": "batch"},
        "paths": {"output": str(cluster.root / "tau2-runs"), "cache": str(cluster.root / "tmp")},
        "images": {"tau2_bench": str(image)},
        "judge": {"url": f"{MODELS}/judge/v1", "models": "judge"},
    }
    (cluster.root / "tau2-site.yaml").write_text(json.dumps(site))
    model = ("--endpoint", f"{MODELS}/v1", "--name", "acme", "--context", 131072)
    assert (
        cluster.nelcraft("new", "suite", "tau2", *model, "--site", "tau2-site.yaml", "-o", "tau2.yaml").returncode == 0
    )
    keys = {name: f"made-up-{name.lower()}" for name in ("HF_TOKEN", "JUDGE_API_KEY", "POLICY_API_KEY")}

    cluster.nelcraft("launch", "tau2.yaml", "--wait", "--skip-preflight", env=keys)

    (artifacts,) = cluster.root.glob("tau2-runs/*/*/artifacts")
    assert (artifacts / "simulations.json").stat().st_mode & 0o777 == 0o600
    (outside_the_container,) = artifacts.parent.glob(".slurm_job_id.list")
    assert outside_the_container.stat().st_mode & 0o044, "the cluster's own umask must not be what protects the file"
