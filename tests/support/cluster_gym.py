"""A site for Gym benchmarks on the test cluster: images, a scripted model that adds numbers, and tasks for it."""

import json
import shutil

import yaml
from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.locations import PACKAGE, SKILL
from nelcraft.launcher.rehearsal.stage import job_cache, offline_variables
from nelcraft.machine import toolchain
from nelcraft.machine.environments import run_installer
from tests.support.checkpoints import write_weights
from tests.support.cluster import FILES
from tests.support.cluster_site import visible, with_variables
from tests.support.command import REPOSITORY
from tests.support.gym_runs import read_lines
from tests.support.quiz_models import write_choices

PACKAGES = yaml.safe_load((SKILL / "recipes" / "examples" / "gym.yaml").read_text())["gym"]["packages"]
AIME_TASKS = 30


class GymSite:
    """Writes site.yaml into the cluster's root. cluster_files/adding_model.py describes the model and `controls`."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.runs, self.controls = cluster.root / "runs", cluster.root / "controls"
        for folder in (self.runs, self.controls):
            folder.mkdir()
        python = toolchain.job_python()
        self.cache = cache = job_cache(PACKAGES, python)
        _place_aime(cache / f"gym-{pins.GYM}-data")
        vllm = cluster.program("vllm", f'exec {python} {FILES / "adding_model.py"} "$@"')
        server = cluster.image(
            "vllm.sqsh",
            *visible(python.parents[1], FILES.parent, PACKAGE),
            *("--bind", self.controls, self.controls, "--ro-bind", vllm, "/tools/vllm"),
            *with_variables(
                {"PATH": "/tools:/usr/bin", "CONTROLS": self.controls, "PYTHONPATH": f"{PACKAGE.parent}:{REPOSITORY}"}
            ),
        )
        job = cluster.image(
            "job.sqsh",
            *visible(python.parents[1]),
            *("--ro-bind", find_uv_bin(), "/tools/uv"),
            *with_variables({"PATH": f"{python.parent}:/tools:/usr/bin", "HF_HUB_OFFLINE": 1} | offline_variables()),
        )
        profile = {
            "cluster": {"hostname": "login", "account": "research", "partition": "batch", "gpus_per_node": 2},
            "paths": {"output": str(self.runs), "cache": str(cache)},
            "images": {"vllm": str(server), "job": str(job)},
        }
        (cluster.root / "site.yaml").write_text(yaml.safe_dump(profile))

    def fetch_lm_eval(self):
        """Into the job's cache of packages, from which the job installs it with no network."""
        uv = [find_uv_bin(), "--no-config", "--cache-dir", self.cache / "uv", "pip", "install"]
        target = ["--python", toolchain.job_python(), "--target", self.cluster.root / "unused"]
        run_installer(*uv, *target, *pins.LM_EVAL_PACKAGES.split())

    def checkpoint(self, name):
        folder = self.cluster.root / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"model_type": "llama", "max_position_embeddings": 8192}))
        write_weights(folder / "model.safetensors", f"no weights of {name}")
        return folder

    def sums(self, count):
        """A task file. The second term is 1 here, and 2 in the made-up AIME."""
        path = self.cluster.root / "sums.csv"
        path.write_text("question,answer\n" + "".join(f"What is {n} plus 1?,{n + 1}\n" for n in range(count)))
        return path

    def answered(self):
        log = self.controls / "requests.jsonl"
        return [request for request in read_lines(log) if request["task"][0] is not None] if log.exists() else []


def place_mmlu_pro(cache, tasks):
    """Made-up questions, where a job finds the benchmark once Gym has prepared it."""
    path = cache / f"gym-{pins.GYM}-data/benchmarks/mmlu_pro/data/mmlu_pro_benchmark.jsonl"
    path.parent.mkdir(parents=True)
    write_choices(path, tasks)
    path.with_suffix(".ready").touch()
    return cache


def _place_aime(data):
    """Gym's own script prepares it, and `datasets` takes a local folder of the data set's name in place of the Hub."""
    shutil.rmtree(data / "benchmarks" / "aime25", ignore_errors=True)
    source = data / "MathArena" / "aime_2025" / "train.jsonl"
    source.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"problem": f"What is {n} plus 2?", "answer": n + 2} for n in range(AIME_TASKS)]
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
