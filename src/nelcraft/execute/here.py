"""A config's job on this machine, with the real endpoint, judge and keys."""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from nelcraft.errors import NelcraftError
from nelcraft.execute import launcher, local_job, toolchain
from nelcraft.execute.container import Container, Mount, require_system_programs
from nelcraft.execute.isolation import QUIET_ENVIRONMENT
from nelcraft.execute.task_file import read_task_file
from nelcraft.progress import Progress

_OWN_TASKS = "/tasks/tasks.jsonl"
# How this machine reaches package indexes and endpoints; a cluster's image would hold the same.
_INHERITED_PREFIXES = ("UV_", "SSL_CERT_", "REQUESTS_CA_", "HF_HUB_", "HF_ENDPOINT", "APPTAINER_")
_INHERITED_SUFFIX = "_proxy"


def run_here(
    config: Path, overrides: Sequence[str], tasks: Path | None, environment: Mapping[str, str], progress: Progress
) -> Path:
    """Run the job, or resume the unfinished one of the same config and tasks. Returns its folder."""
    require_system_programs()
    job = launcher.describe_job(config, overrides, environment, progress)
    settings = local_job.gdpval_settings(job)
    rows, input_files = read_task_file(tasks, settings.get("mode") == "rubric") if tasks else ([], [])
    programs = [toolchain.job_python(progress), toolchain.apptainer(progress)]
    variables = local_job.job_variables(job, lambda name: _required(name, environment))
    folder = _job_folder(job, rows, resumable=not overrides, progress=progress)
    mounts = [*local_job.configured_mounts(job), local_job.results_mount(folder)]
    for mount in mounts:
        if mount.writable:
            mount.source.mkdir(parents=True, exist_ok=True)
    mounts += [Mount(file, str(file)) for file in input_files]
    try:
        with FileLock(folder / ".lock", timeout=0), tempfile.TemporaryDirectory(prefix="nelcraft-job-") as scratch:
            if rows:
                Path(scratch, "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
                mounts.append(Mount(Path(scratch, "tasks.jsonl"), _OWN_TASKS))
                variables[local_job.TASKS_VARIABLE] = _OWN_TASKS
            variables = QUIET_ENVIRONMENT | _inherited(environment) | variables
            container = Container(Path(scratch), mounts, programs, variables, network=True)
            local_job.run_job(folder, container, ["bash", "-c", job.command], progress)
    except Timeout:
        raise NelcraftError(f"this job is running already, in {folder}; follow it with `nelcraft check`") from None
    except KeyboardInterrupt:
        progress(f"stopped; the same command resumes {folder}")
        raise
    return folder


def _required(name: str, environment: Mapping[str, str]) -> str:
    if name not in environment:
        raise NelcraftError(f"{name} is not set; put it in .env or export it")
    return environment[name]


def _inherited(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_INHERITED_PREFIXES) or name.lower().endswith(_INHERITED_SUFFIX)
    }


def _job_folder(job: launcher.JobDescription, rows: object, *, resumable: bool, progress: Progress) -> Path:
    """Gym resumes by its old plan and ignores a changed config, so the folder is named after config and tasks."""
    settings = {key: value for key, value in job.config.items() if key != "user_config_path"}
    run_id = hashlib.sha256(json.dumps([settings, rows], sort_keys=True).encode()).hexdigest()[:16]
    output_dir = Path(job.config["execution"]["output_dir"])
    earlier = sorted(output_dir.glob(f"*-{run_id}/{job.task}.0"))
    if resumable and earlier and not (earlier[-1] / "artifacts" / "results.yml").exists():
        progress(f"resuming {earlier[-1]}")
        return earlier[-1].absolute()
    folder = local_job.new_job_folder(output_dir, run_id, job)
    progress(f"job folder: {folder}")
    return folder
