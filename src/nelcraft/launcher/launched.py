"""Finding the jobs that the launcher submitted, by their id or their folder."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.ssh import Login

_ID = re.compile(r"(?P<invocation>[0-9a-f]{1,16})(?P<task>\.\d+)?")


@dataclass(frozen=True)
class LaunchedJob:
    """One task of a launcher invocation."""

    folder: Path
    login: Login | None = None  # None: the folder is on this machine
    slurm_id: str | None = None  # the first job of its chain
    config: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # as the launcher resolved it


def job_database() -> Path:
    default = Path.home() / ".nemo-evaluator" / "exec-db" / "exec.v1.jsonl"
    return Path(os.environ.get("NEMO_EVALUATOR_EXEC_DB_FILE") or default)


def jobs_in_folder(path: Path) -> list[LaunchedJob]:
    """The Slurm jobs that a path on this machine lies in, or holds. Empty for any other path."""
    path = path.resolve()
    enclosing = next((folder for folder in (path, *path.parents) if (folder / "run.sub").is_file()), None)
    folders = [enclosing] if enclosing else sorted(script.parent for script in path.glob("*/run.sub"))
    return [LaunchedJob(folder) for folder in folders]


def jobs_by_id(run: str) -> list[LaunchedJob]:
    """The jobs that an invocation id or a job id names. A unique prefix of an id is enough."""
    wanted = _ID.fullmatch(run.strip().lower())
    if not wanted:
        raise NelcraftError(f"{run} does not exist; give a rollouts file, a run's folder or a launcher invocation id")
    known = _recorded_jobs()
    invocations = sorted({name.partition(".")[0] for name in known if name.startswith(wanted["invocation"])})
    if not invocations:
        raise NelcraftError(
            f"{run} is neither a path here nor a Slurm or local run in {job_database()}; "
            "use the machine and account that launched it, or give the run's folder"
        )
    if len(invocations) > 1:
        raise NelcraftError(
            f"{run} is the start of {len(invocations)} ids, like {', '.join(invocations[:3])}; give more of the id"
        )
    jobs = {name: job for name, job in known.items() if name.partition(".")[0] == invocations[0]}
    if not wanted["task"]:
        return list(jobs.values())
    if (name := invocations[0] + wanted["task"]) not in jobs:
        raise NelcraftError(f"there is no job {name}; that run has {', '.join(jobs)}")
    return [jobs[name]]


def _recorded_jobs() -> dict[str, LaunchedJob]:
    """The launcher only appends to its database, so the last record of a job is the current one."""
    jobs: dict[str, LaunchedJob] = {}
    if not job_database().exists():
        return jobs
    with job_database().open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
                data, config = record["data"], record.get("config") or {}
                if record["executor"] == "slurm":
                    login = Login(str(data["username"]), str(data["hostname"]))
                    job = LaunchedJob(Path(data["remote_rundir_path"]), login, str(data["slurm_job_id"]), config)
                else:
                    job = LaunchedJob(Path(data["output_dir"]), config=config)
                jobs[str(record["job_id"])] = job
            except (ValueError, KeyError, TypeError, NelcraftError):
                continue  # a partly written line, or an executor that keeps no folder
    return jobs
