"""Prepares a benchmark's tasks and writes the plan that Gym follows: shuffled, with each task's repeats together."""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import orjson
import yaml
from nemo_gym import PARENT_DIR
from nemo_gym.prompt import apply_prompt_to_row, load_prompt_config

from gym_job import JobError, roles
from gym_job.wiring import DATA, Benchmark, find
from job_manifest import RESULTS, SAMPLING, Json, ordered


@dataclass
class Plan:
    rollouts: Path
    size: int
    # Its part of the manifest.
    record: Json

    def file(self, ending: str) -> Path:
        return self.rollouts.with_name(self.rollouts.stem + ending)

    @property
    def failures(self) -> Path:
        return self.file("_failures.jsonl")

    @property
    def has_rows(self) -> bool:
        return self.rollouts.exists() and self.rollouts.stat().st_size > 0

    def adopt(self) -> None:
        """With these two files in place Gym resumes, and runs whatever part of the plan has no row yet."""
        self.file("_plan.tmp").replace(self.file("_materialized_inputs.jsonl"))
        self.rollouts.open("ab").close()


def draw_up(benchmark: Benchmark, seed: int, limit: int | None) -> Plan:
    entry, data_set = benchmark.entry, benchmark.data_set or {}
    lines = [line for line in _tasks_file(benchmark).read_bytes().splitlines() if line.strip()]
    if not lines:
        raise JobError(f"{benchmark.name} has no tasks")
    _point_at_prepared_files(benchmark)
    tasks = ordered(lines, seed)
    chosen = tasks["order"][:limit]
    repeats = entry.get("repeats") or data_set.get("num_repeats") or 1
    rollouts = Path(benchmark.name, "rollouts.jsonl")
    settings = {
        key: entry[key] for key in ("config", "server", "verifier", "max_output_tokens", "overrides") if entry.get(key)
    }
    record = {"name": benchmark.name, "rollouts": str(rollouts), "repeats": repeats, "own_tasks": not data_set}
    plan = Plan(RESULTS / rollouts, len(chosen) * repeats, record | {"settings": settings} | benchmark.second | tasks)

    sampling = SAMPLING | {key: entry[key] for key in ["max_output_tokens"] if entry.get(key)}
    prompt = data_set.get("prompt_config")
    plan.rollouts.parent.mkdir(parents=True, exist_ok=True)
    with plan.file("_plan.tmp").open("wb") as file:
        for position, task in enumerate(chosen):
            row = {key: value for key, value in orjson.loads(lines[task]).items() if not key.startswith("_ng_")}
            if prompt and not row.get("responses_create_params", {}).get("input"):
                row = apply_prompt_to_row(row, load_prompt_config(prompt))
            row["responses_create_params"] |= sampling
            row |= {"task_source": benchmark.agent, "agent_ref": {"name": benchmark.agent}, "_ng_task_index": position}
            file.writelines(orjson.dumps(row | {"_ng_rollout_index": repeat}) + b"\n" for repeat in range(repeats))
    return plan


def _tasks_file(benchmark: Benchmark) -> Path:
    own = Path(os.environ.get("JOB_TASKS", "/tasks"), benchmark.entry.get("tasks_file") or "")
    if benchmark.data_set is None and own.is_file():
        return own
    if folder := os.environ.get("JOB_EXAMPLES"):
        return _examples(benchmark, Path(folder, f"{benchmark.name}.jsonl"))
    if benchmark.data_set is None:
        raise JobError(f"{own} is missing; copy the task file into the folder that is mounted at /tasks")
    return _prepared(benchmark, DATA / benchmark.data_set["jsonl_fpath"])


def _examples(benchmark: Benchmark, given: Path) -> Path:
    """A rehearsal has no network. It brings made-up tasks, or uses the examples that come with Gym."""
    servers = roles.servers(benchmark.config).values()
    found = given if given.exists() else find(*(f"{kind}/{program}/data/example.jsonl" for kind, program, _ in servers))
    if found is None:
        raise JobError(
            f"Gym has no example tasks for {benchmark.name}, so it cannot be rehearsed; run a canary instead"
        )
    return found


def _prepared(benchmark: Benchmark, path: Path) -> Path:
    """Downloaded once for all the jobs that share the cache, so that they all get the same tasks."""
    ready = path.with_suffix(".ready")
    DATA.mkdir(exist_ok=True)
    with (DATA / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            shutil.copytree(PARENT_DIR / "benchmarks", DATA / "benchmarks", dirs_exist_ok=True)
            command = [sys.executable, "-c", "from nemo_gym.cli.eval import prepare_benchmark as run; run()"]
            variables = os.environ | {"NEMO_GYM_CONFIG_DICT": yaml.safe_dump(benchmark.config)}
            if subprocess.run(command, cwd=DATA, env=variables).returncode:
                raise JobError(
                    f"Gym could not prepare {benchmark.name} (see above); gated data needs access for HF_TOKEN"
                )
            ready.touch()
    return path


def _point_at_prepared_files(benchmark: Benchmark) -> None:
    """Servers look for files such as SciCode's tests inside the installed Gym, but they are in the cache."""
    for _, _, settings in roles.servers(benchmark.config).values():
        for key, value in settings.items():
            if isinstance(value, str) and value.startswith("benchmarks/") and (DATA / value).exists():
                settings[key] = str(DATA / value)
            elif key == "test_data_fpath" and value and not find(value):
                raise JobError(f"{benchmark.name} needs {DATA / value}, which must be downloaded by hand")
