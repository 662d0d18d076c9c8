"""Running a config's job on this machine, in a job folder like the launcher's."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.execute.container import Container, Mount, started
from nelcraft.execute.launcher import JobDescription
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.progress import Progress

TASKS_VARIABLE = "GDPVAL_TASKS_FILE"
_TICK_SECONDS = 0.25


def gdpval_settings(job: JobDescription) -> Mapping[str, object]:
    """The `gdpval` section. Without it a job relies on what its image holds, which is not on this machine."""
    settings = job.config.get("gdpval")
    if not isinstance(settings, dict) or "packages" not in settings:
        raise NelcraftError(
            "only a config that installs its own Gym can run on this machine, and this one has no `gdpval.packages`; "
            "make one with `nelcraft new gdpval`"
        )
    return settings


def new_job_folder(output_dir: Path, run_id: str, job: JobDescription) -> Path:
    return output_dir.absolute() / f"{datetime.now():%Y%m%d_%H%M%S}-{run_id}" / f"{job.task}.0"


def configured_mounts(job: JobDescription) -> list[Mount]:
    mounts = []
    for source, setting in job.config["execution"].get("mounts", {}).get("evaluation", {}).items():
        target, _, flags = setting.partition(":")
        mounts.append(Mount(Path(source), target, writable="ro" not in flags.split("+")))
    return mounts


def results_mount(folder: Path) -> Mount:
    for name in ("artifacts", "logs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return Mount(folder / "artifacts", "/results", writable=True)


def job_variables(job: JobDescription, from_host: Callable[[str], str]) -> dict[str, str]:
    variables = {}
    for name, setting in job.variables.items():
        prefix, _, value = setting.partition(":")
        variables[name] = value if prefix == "lit" else from_host(value)
    return variables


def run_job(
    folder: Path,
    container: Container,
    command: Sequence[str],
    progress: Progress,
    watch: Callable[[], None] = lambda: None,
) -> int:
    """Run one attempt to its end, calling `watch` a few times a second. Returns the job's exit status."""
    (folder / EXIT_STATUS).unlink(missing_ok=True)
    attempt = len(list((folder / "logs").glob("client-*.log"))) + 1
    shown = None
    with started(container, command, folder / "logs" / f"client-{attempt}.log") as process:
        while True:
            watch()
            if (stage := _stage(folder / "artifacts")) != shown:
                progress(shown := stage)
            try:
                status = process.wait(_TICK_SECONDS)
            except subprocess.TimeoutExpired:
                continue
            (folder / EXIT_STATUS).write_text(f"{status}\n")
            return status


def _stage(artifacts: Path) -> str:
    if not (artifacts / "gdpval_job.json").exists():
        return "the job installs Gym and the evaluator, or finds them in its cache"
    if not (artifacts / "nemo_gym_logs").exists():
        return "the job checks its tools and prepares the tasks"
    written = len(list(artifacts.glob("gdpval/deliverables_cache/task_*/repeat_*/finish_params.json")))
    return f"Gym runs; deliverables written: {written}"
