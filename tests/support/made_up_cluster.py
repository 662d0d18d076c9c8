"""A cluster in memory for a study's controller. Its jobs write the files that Gym writes, as far as a test says."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher import nel, resubmit
from nelcraft.launcher.launched import LaunchedJob
from nelcraft.launcher.slurm import Chain, SlurmJob
from nelcraft.launcher.ssh import run_script
from nelcraft.launcher.stop import StopResult
from nelcraft.launcher.upload import copy_job_files
from nelcraft.places import place, slurm
from nelcraft.study import baseline, commands, endpoints, readiness, status
from tests.support.gym_runs import said, write_lines
from tests.support.quiz_models import is_right

CATALOG_TASKS = 80


class Killed(BaseException):
    """The controller's process ends here."""


@dataclass
class Launch:
    id: str
    config: dict
    folder: Path
    limit: int | None
    state: str = "RUNNING"
    # The number of tasks of each benchmark that are done, and those whose samples were lost.
    done: dict = field(default_factory=dict)
    lost: set = field(default_factory=set)
    resumes: int = 0
    # Slurm's count, and the keys of `execution` that the last submit or resume replaced.
    seconds: int = 0
    times: dict = field(default_factory=dict)

    @property
    def identity(self):
        if endpoint := self.config.get("target", {}).get("api_endpoint"):
            return {"name": endpoint["model_id"], "source": endpoint["url"]}
        served = self.config["deployment"]
        return {"name": served["served_model_name"], "source": served["checkpoint_path"]}

    @property
    def model(self):
        return self.identity["name"]

    def run(self, tasks=10**6, only=None):
        """Go on until this many tasks of each benchmark are done."""
        sizes = {}
        for entry in self.config["gym"]["benchmarks"]:
            name = entry["name"]
            sizes[name] = size = min(self._size(entry), self.limit or 10**6)
            self.done[name] = max(self.done.get(name, 0), min(tasks, size) if only in (None, name) else 0)
            order = random.Random(self.config["gym"]["seed"]).sample(range(self._size(entry)), self._size(entry))
            plan = [self._planned(name, place, task) for place, task in enumerate(order[:size])]
            rows = [self._answered(row) for row in plan[: self.done[name]] if row["_ng_task_index"] not in self.lost]
            write_lines(self.folder / f"artifacts/{name}/rollouts_materialized_inputs.jsonl", plan)
            write_lines(self.folder / f"artifacts/{name}/rollouts.jsonl", rows)
            failed = [plan[place] | {"_ng_failure_class": "judge_failed"} for place in self.lost]
            write_lines(self.folder / f"artifacts/{name}/rollouts_failures.jsonl", failed)
        self._write_manifest()
        if self.done == sizes:
            (self.folder / "artifacts/results.yml").write_text("results: {groups: {}, tasks: {}}\n")
            self.state = "COMPLETED"

    def _size(self, entry):
        if "tasks_file" not in entry:
            return CATALOG_TASKS
        mounts = self.config["execution"]["mounts"]["evaluation"]
        folder = next(source for source, target in mounts.items() if target.startswith("/tasks"))
        return len(Path(folder, entry["tasks_file"]).read_text().splitlines())

    def _planned(self, name, place, task):
        request = {"input": [{"role": "user", "content": f"{name} {task}"}]}
        place = {"_ng_task_index": place, "_ng_rollout_index": 0, "agent_ref": {"name": f"{name}_agent"}}
        return {"task_id": f"{name}-{task}", "responses_create_params": request, **place}

    def _answered(self, row):
        response = {"output": [said(f"<think>Hm.</think>{self.model} on {row['task_id']}")]}
        return row | {"response": response, "reward": float(is_right(self.model, row["task_id"]))}

    def _write_manifest(self):
        params = self.config["evaluation"]["nemo_evaluator_config"]["config"]["params"]
        benchmarks = [
            {
                "name": each["name"],
                "rollouts": f"{each['name']}/rollouts.jsonl",
                "repeats": 1,
                "tasks": self._size(each),
            }
            for each in self.config["gym"]["benchmarks"]
        ]
        manifest = {
            "format": 1,
            "model": self.identity,
            "sampling": {key: params[key] for key in ("temperature", "top_p")},
            "versions": {"nemo-gym": "0.7.0"},
            "seed": self.config["gym"]["seed"],
            "limit": self.limit,
            "benchmarks": benchmarks,
        }
        (self.folder / "artifacts/nelcraft_job.json").write_text(json.dumps(manifest))


class MadeUpCluster:
    def __init__(self, monkeypatch):
        self.launches = {}
        # Models whose preflight fails, and whose jobs are unhealthy.
        self.unready, self.sick = set(), set()
        # Called with "before" and "after" around each submit.
        self.on_submit = lambda moment: None
        replaced = {
            nel: {"submit": self._submit},
            resubmit: {"job_folders": self._folders, "adopt": self._adopt, "resume": self._resume},
            slurm: {
                "chains": self._chains,
                "local_copy": lambda run: self.launches[run].folder,
                "copy_job_files": lambda path, config, _, progress: copy_job_files(path, config, None, progress),
                "run_script": lambda _, *words: run_script(None, *words),
                "stop": self._stop,
            },
            baseline: {"local_copy": lambda run, _: self.launches[run].folder if run in self.launches else Path(run)},
            place: {"check": self.check},
            endpoints: {"listed_models": lambda *_: [], "refused_fields": lambda *_: []},
            commands: {"stop": self._stop},
            status: {"check": self.check},
            readiness: {"preflight": self._preflight, "lint": lambda config: SimpleNamespace(findings=())},
        }
        for module, functions in replaced.items():
            for name, function in functions.items():
                monkeypatch.setattr(module, name, function)

    def canaries(self):
        return [each for each in self.launches.values() if each.limit]

    def full_runs(self):
        return [each for each in self.launches.values() if not each.limit]

    def run_of(self, model):
        return [each for each in self.full_runs() if each.model == model][-1]

    def run(self, tasks=10**6):
        for each in self.launches.values():
            if each.state == "RUNNING":
                each.run(tasks)

    def _submit(self, path, overrides, *_, **__):
        self.on_submit("before")
        config, run = load_yaml(path), f"{len(self.launches):016x}"
        folder = Path(config["execution"]["output_dir"], f"time-{run}", "nemo_gym.0")
        for name in ("artifacts", "logs"):
            (folder / name).mkdir(parents=True)
        given = {word.partition("=")[0].rpartition(".")[2]: word.partition("=")[2].strip("'") for word in overrides}
        self.launches[run] = Launch(run, config, folder, int(given.pop("limit_samples", 0)) or None, times=given)
        self.on_submit("after")
        return run

    def _folders(self, _login, output_dir):
        return [str(folder.relative_to(output_dir)) for folder in Path(output_dir).glob("*/*")]

    def _adopt(self, _login, _output_dir, folders):
        return folders[0].partition("/")[0].removeprefix("time-") if folders else None

    def _resume(self, run, *_, times, **__):
        found = self.launches[run]
        found.times = times
        assert found.state != "RUNNING"
        (found.folder / "artifacts/results.yml").unlink(missing_ok=True)
        found.state, found.resumes = "RUNNING", found.resumes + 1

    def _chains(self, run):
        found = self.launches[run]
        return [Chain(LaunchedJob(found.folder), (SlurmJob("1", "attempt", found.state, seconds=found.seconds),))]

    def _stop(self, run, **_):
        if self.launches[run].state == "RUNNING":
            self.launches[run].state = "CANCELLED"
        return StopResult(stopped=True, jobs=[], problems=[])

    def check(self, run):
        found = self.launches[run]
        is_sick = found.model in self.sick or found.state == "FAILED"
        problems = [SimpleNamespace(code="server-died", message="the server died", file=None, line=None)] * is_sick
        state = "cancelled" if found.state == "CANCELLED" else "running"
        return SimpleNamespace(
            verdict="UNHEALTHY" if is_sick else "HEALTHY", state=state, problems=problems, evidence=()
        )

    def _preflight(self, config, **_):
        failed = SimpleNamespace(status="failed", target="the endpoint", message="it does not answer")
        return SimpleNamespace(probes=[failed] * (config.stem in self.unready))
