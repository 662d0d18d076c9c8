"""Preflight over real ssh, against real Slurm and Apptainer."""

import shutil

import pytest
import yaml

from nelcraft.launcher.preflight.paths import _SCRIPT
from nelcraft.launcher.preflight.run import preflight
from nelcraft.launcher.rehearsal.gdpval_stage import small_sandbox_image
from nelcraft.machine import toolchain
from nelcraft.machine.environments import launcher_environment
from tests.support.checkpoints import folder, gguf
from tests.support.cluster import running_cluster, wait_until

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


def probed(cluster, **changes):
    execution = {"hostname": "login", "account": "research", "output_dir": str(cluster.root / "runs"), "gres": "gpu:2"}
    config = {
        "defaults": [{"execution": "slurm/default"}, {"deployment": "none"}, "_self_"],
        "execution": execution | {"cpu_partition": "cpu", "auto_export": {"destinations": ["local"]}} | changes,
        "target": {"api_endpoint": {"url": "http://127.0.0.1:1/v1/embeddings", "model_id": "m"}},
        "evaluation": {"tasks": [{"name": "mmlu"}]},
    }
    (cluster.root / "config.yaml").write_text(yaml.safe_dump(config))
    status, report = cluster.nelcraft_json("preflight", "config.yaml")
    return status, report["probes"]


def test_a_job_that_slurm_would_take_is_not_submitted(cluster):
    status, probes = probed(cluster)
    assert status == 0
    assert [probe["name"] for probe in probes if probe["status"] == "passed"] == ["ssh", "output", "slurm", "slurm"]
    assert cluster.queue() == {}


@pytest.mark.parametrize(
    ("changes", "target", "words"),
    [
        ({"partition": "gpuu"}, "job", "correct the partition. Partitions: batch"),
        ({"gres": "gpu:9"}, "job", "execution.gres"),
        ({"num_nodes": 2}, "job", "num_nodes"),
        ({"sbatch_extra_flags": {"mincpus": 64}}, "job", "sbatch_extra_flags"),
        ({"walltime": 14400}, "job", "execution.walltime"),
        ({"account": "nobody"}, "job", "use an account"),
        ({"cpu_partition": "cpuu"}, "export", "correct the partition"),
        ({"output_dir": "~/runs"}, "~/runs", "absolute"),
        ({"mounts": {"evaluation": {"/absent": "/data"}}}, "/absent", "does not exist"),
        ({"mounts": {"evaluation": {"./absent": "/data"}}}, "./absent", "does not exist"),
    ],
)
def test_a_refusal_names_the_setting(cluster, changes, target, words):
    status, probes = probed(cluster, **changes)
    (probe,) = [probe for probe in probes if probe["target"] == target]
    assert (status, probe["status"]) == (1, "failed")
    assert words in probe["message"]


def test_the_launcher_and_preflight_take_a_relative_mount_source_from_the_home_folder(cluster):
    (cluster.home / "hf_cache").mkdir()
    (cluster.home / "hf_cache" / "mark").write_text("from home")
    status, probes = probed(cluster, mounts={"evaluation": {"./hf_cache": "/data"}})
    assert (status, [probe["status"] for probe in probes if probe["target"] == "./hf_cache"]) == (0, ["passed"])

    config = yaml.safe_load((cluster.root / "config.yaml").read_text())
    del config["execution"]["auto_export"]
    image = cluster.image("bare.sqsh", "--setenv", "PATH", "/usr/bin")
    config["evaluation"]["tasks"] = [{"name": "mine", "container": str(image), "pre_cmd": "cp /data/mark /results/"}]
    config["execution"]["max_walltime"] = config["execution"]["walltime"] = "00:05:00"
    (cluster.root / "config.yaml").write_text(yaml.safe_dump(config))
    nel = launcher_environment() / "bin" / "nel"
    cluster.output(nel, "run", "--config", "config.yaml", env={"NEMO_EVALUATOR_TRUST_PRE_CMD": "1"})
    copies = wait_until(lambda: [mark.read_text() for mark in cluster.root.glob("runs/*/*/artifacts/mark")], 120)
    cluster.output("scancel", "--partition=batch")
    wait_until(lambda: not cluster.queue())
    assert copies == ["from home"]


def test_without_ssh_the_cluster_is_not_taken_for_fine(cluster):
    status, probes = probed(cluster, username="absent")
    assert (status, probes[0]["name"], {probe["status"] for probe in probes[1:]}) == (1, "ssh", {"skipped"})


def test_folders_that_are_closed_to_an_ordinary_user(cluster):
    closed = cluster.root / "closed"
    closed.mkdir(mode=0o700)
    tests = ["readable", closed, "creatable", cluster.root / "new", "readable", cluster.root]
    faults = cluster.run("bash", "-c", _SCRIPT, "-", *tests, user="neighbour").stdout.splitlines()
    assert [fault.partition(" ")[2][:7] for fault in faults] == ["be read", "be writ", ""]


def test_a_sandbox_image_that_runs(desk):
    image = desk.root / "sandbox" / yaml.safe_load(desk.new().config.read_text())["gdpval"]["sandbox_image"]
    shutil.copy(small_sandbox_image(toolchain.apptainer()), image)
    report = preflight(desk.config, here=True)
    assert [probe for probe in report.probes if probe.status == "failed"] == []
    image.write_bytes(image.read_bytes()[:50_000])
    assert "does not run" in desk.probe("sandbox").message


def test_two_checkpoints_are_compared_over_ssh(cluster):
    candidate = folder(cluster.root / "int4", {"tokenizer.json": {"truncation": {"max_length": 512}}})
    config = {
        "defaults": [{"execution": "slurm/default"}, {"deployment": "vllm"}, "_self_"],
        "execution": {"hostname": "login", "account": "research", "output_dir": str(cluster.root / "runs")},
        "deployment": {"checkpoint_path": str(candidate), "served_model_name": "int4"},
        "evaluation": {"tasks": [{"name": "mmlu"}]},
    }
    (cluster.root / "pair.yaml").write_text(yaml.safe_dump(config))
    for baseline, words in (
        (folder(cluster.root / "bf16"), "truncation"),
        (gguf(cluster.root / "a.gguf"), "from line 1"),
    ):
        _, report = cluster.nelcraft_json("preflight", "pair.yaml", "--baseline", baseline)
        (probe,) = [probe for probe in report["probes"] if probe["name"] == "baseline"]
        assert (probe["status"], words in probe["message"]) == ("failed", True)
