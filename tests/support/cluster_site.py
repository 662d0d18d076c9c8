"""A site for GDPVal on the test cluster: images, checkpoint, judge, keys, and a config made by `nelcraft new`."""

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

import yaml
from uv import find_uv_bin

from nelcraft.base.locations import PACKAGE, SKILL
from nelcraft.launcher.rehearsal.gdpval_script import write_data_set
from nelcraft.launcher.rehearsal.gdpval_stage import scripted_environment, small_sandbox_image
from nelcraft.launcher.rehearsal.stage import MadeUpKeys, job_cache, offline_variables
from nelcraft.machine import toolchain
from nelcraft.machine.environments import python_environment
from tests.support.checkpoints import write_weights
from tests.support.cluster import FILES, wait_until
from tests.support.sif import NAME

LEVEL = 0.65
JUDGE_PORT, MLFLOW_PORT = 8900, 5000
JUDGES = ["gpt", "gemini", "claude"]
QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true"}
TEMPLATE = (SKILL / "recipes" / "examples" / "gdpval.yaml").read_text()


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.keys = MadeUpKeys()
        self.runs, self.controls = cluster.root / "runs", cluster.root / "controls"
        self.mlflow = cluster.root / "mlflow"
        for folder in (self.runs, self.controls, self.mlflow):
            folder.mkdir()

    def launch(self, *options, **settings):
        """Exit status and result of `nelcraft launch`."""
        (self.controls / "requests.jsonl").write_text("")
        return self.cluster.nelcraft_json("launch", "gdpval.yaml", *options, **settings)

    def requests(self, role):
        """What the policy or the judge was asked about a task, since the last launch."""
        asked = map(json.loads, (self.controls / "requests.jsonl").read_text().splitlines())
        return [request for request in asked if request["role"] == role and request["task"]]

    def exported(self):
        """The runs that the MLflow server holds."""

        def search(kind, query):
            url = f"http://127.0.0.1:{MLFLOW_PORT}/api/2.0/mlflow/{kind}/search"
            return json.loads(self.cluster.output("curl", "-fsS", "--json", json.dumps(query), url)).get(kind, [])

        experiments = [experiment["experiment_id"] for experiment in search("experiments", {"max_results": 100})]
        return search("runs", {"experiment_ids": experiments})

    @contextlib.contextmanager
    def fault(self, name):
        """See cluster_files/models.py."""
        (self.controls / name).touch()
        try:
            yield
        finally:
            (self.controls / name).unlink()


@contextlib.contextmanager
def gdpval_site(cluster):
    site = Site(cluster)
    python = toolchain.job_python()
    scripted = scripted_environment(python)
    models = [scripted / "bin" / "python", FILES / "models.py"]
    variables = {"CONTROLS": str(site.controls), "LEVEL": str(LEVEL), "PYTHONPATH": str(PACKAGE.parent)}

    vllm = cluster.program("vllm", f'exec {models[0]} {models[1]} "$@"')
    vllm_image = cluster.image(
        "vllm.sqsh",
        *visible(python.parents[1], scripted, FILES, PACKAGE),
        *("--bind", site.controls, site.controls, "--ro-bind", vllm, "/tools/vllm"),
        *with_variables({"PATH": "/tools:/usr/bin", **variables}),
    )
    exporter = _add_export_image(cluster)
    _write_config(site, {"vllm": str(vllm_image), "job": str(_job_image(cluster, python))}, python)

    keys = {name: site.keys.value(name) for name in ("JUDGE_API_KEY", "HF_TOKEN")}
    (cluster.root / ".env").touch(mode=0o600)
    (cluster.root / ".env").write_text("".join(f"{name}={value}\n" for name, value in keys.items()))
    judge = [*models, f"--port={JUDGE_PORT}"]
    mlflow = [
        *(exporter / "bin" / "mlflow", "server", f"--port={MLFLOW_PORT}", "--workers=1"),
        *(f"--backend-store-uri=sqlite:///{site.mlflow}/store.db", f"--artifacts-destination={site.mlflow}/files"),
    ]
    with (
        cluster.started(*judge, env=variables | {"SCRIPTED_JUDGE_KEY": keys["JUDGE_API_KEY"]}),
        cluster.started(*mlflow, env=QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}),
    ):
        health = [f"http://127.0.0.1:{port}/health" for port in (JUDGE_PORT, MLFLOW_PORT)]
        wait_until(lambda: cluster.run("curl", "-fs", "--fail-early", *health).returncode == 0)
        yield site


def _write_config(site, images, python):
    cluster = site.cluster
    checkpoint, sandbox = cluster.root / "small-model", cluster.root / "sandbox"
    for folder in (checkpoint, sandbox):
        folder.mkdir()
    (checkpoint / "config.json").write_text(json.dumps({"model_type": "qwen3", "max_position_embeddings": 262144}))
    write_weights(checkpoint / "model.safetensors", "no weights")
    shutil.copy(small_sandbox_image(toolchain.apptainer()), sandbox / NAME)
    # For preflight's look at the sandbox image.
    cluster.program("apptainer", f'PATH={toolchain.apptainer().parent}:$PATH exec apptainer "$@"')
    cache = job_cache(yaml.safe_load(TEMPLATE)["gdpval"]["packages"], python)
    profile = {
        "cluster": {"hostname": "login", "account": "research", "partition": "batch", "cpu_partition": "cpu"},
        "paths": {"output": str(site.runs), "cache": str(cache), "sandbox": str(sandbox)},
        "images": images,
        "judge": {"url": f"http://127.0.0.1:{JUDGE_PORT}/judge/v1", "models": JUDGES},
        "web_search": False,
        "mlflow": {"tracking_uri": f"http://127.0.0.1:{MLFLOW_PORT}"},
    }
    (cluster.root / "site.yaml").write_text(yaml.safe_dump(profile))
    made = cluster.nelcraft("new", "gdpval", "--checkpoint", checkpoint, "--gpus", 2, "--concurrency", 4)
    assert made.returncode == 0, made.stdout + made.stderr


def _job_image(cluster, python):
    """It has the tools that the job would fetch from conda-forge, and the made-up tasks in place of the Hub's."""
    apptainer = toolchain.apptainer()
    data = cluster.root / "data"
    write_data_set(data, "/data")
    # Without this file Ray asks cloud metadata addresses where it runs.
    (data / "ray.yaml").write_text("min_workers: 0\n")
    variables = {
        "PATH": f"{python.parent}:{apptainer.parent}:/tools:/usr/bin:/usr/sbin",
        "APPTAINER_UNSQUASH": "1",
        "GDPVAL_TASKS_FILE": "/data/tasks.jsonl",
        "HF_HUB_OFFLINE": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    return cluster.image(
        "job.sqsh",
        *visible(python.parents[1], apptainer.parents[1], "/var/cache", "/var/lib"),
        *("--ro-bind", find_uv_bin(), "/tools/uv", "--ro-bind", data, "/data"),
        *("--ro-bind", data / "ray.yaml", "/root/ray_bootstrap_config.yaml"),
        *with_variables(variables | offline_variables()),
    )


def _add_export_image(cluster):
    """The launcher's default image, with what the template's `pip install` asks for already in it."""
    requirements = re.search(r"launcher_install_cmd: pip install (.*)", TEMPLATE)[1].split()
    python = Path(sys.executable).resolve()
    exporter = python_environment("exporter", str(python), ["pip", *requirements])
    variables = {"PATH": f"{exporter}/bin:/usr/bin", "PIP_NO_INDEX": "1", **QUIET_MLFLOW}
    cluster.image("python:3.12.7-slim", *visible(python.parents[1], exporter), *with_variables(variables))
    return exporter


def visible(*folders):
    return [word for folder in folders for word in ("--ro-bind", folder, folder)]


def with_variables(variables):
    return [word for name, value in variables.items() for word in ("--setenv", name, value)]
