"""Setting the stage for a rehearsal, and running it."""

import json
import secrets
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nelcraft.config.launcher import load_config
from nelcraft.documents import Document, Problem
from nelcraft.errors import NelcraftError
from nelcraft.execute import launcher, local_folder, local_job, toolchain
from nelcraft.execute.container import Container, Mount, in_container, require_system_programs
from nelcraft.execute.isolation import QUIET_ENVIRONMENT
from nelcraft.execute.rehearsal import packages, stand_ins, tasks
from nelcraft.execute.rehearsal.key_search import MadeUpKeys
from nelcraft.execute.rehearsal.review import REQUESTS_LOG, review
from nelcraft.execute.rehearsal.sandbox_image import small_sandbox_image
from nelcraft.execute.variables import submit_environment
from nelcraft.locations import PACKAGE
from nelcraft.progress import Progress, silent
from nelcraft.redaction import is_secret_name, without_secret_variables

DEFAULT_LEVEL = 0.7
_PORT = 8999
_SERVER = f"http://127.0.0.1:{_PORT}"
_POLICY_OVERRIDE = f"++evaluation.nemo_evaluator_config.target.api_endpoint.url={_SERVER}/v1/chat/completions"
_DATA, _LIBRARY = "/rehearsal/data", "/rehearsal/lib"


@dataclass(frozen=True, kw_only=True)
class RehearsalReport(Document):
    passed: bool
    job_folder: str
    level: float
    # The rubric mean or, in comparison mode, what `score` gives first. It says nothing about any model.
    score: float | None
    seconds: float
    problems: tuple[Problem, ...]


def rehearse(
    config: str | Path,
    *,
    output_dir: str | Path = "rehearsals",
    level: float = DEFAULT_LEVEL,
    progress: Progress = silent,
) -> RehearsalReport:
    """Run the config's job with no network, made-up keys and a scripted policy whose work is marked `level`."""
    if not tasks.LOWEST_LEVEL <= level <= tasks.HIGHEST_LEVEL:
        raise NelcraftError(f"the level must be between {tasks.LOWEST_LEVEL} and {tasks.HIGHEST_LEVEL}")
    begun = time.monotonic()
    keys = MadeUpKeys()
    host = _host_environment(Path(config), keys)
    require_system_programs()
    progress("asking the launcher what it would run")
    job = launcher.describe_job(Path(config), [_POLICY_OVERRIDE], host, progress)
    folder = local_folder.new_job_folder(Path(output_dir), secrets.token_hex(8), job.task)
    with tempfile.TemporaryDirectory(prefix="nelcraft-rehearsal-") as scratch:
        container, server = _stage(job, folder, Path(scratch).resolve(), level, keys, progress)
        marker = {"format": 1, "level": level, "note": "Scripted policy and judge: this is no model's score."}
        (folder / "artifacts" / "rehearsal.json").write_text(json.dumps(marker) + "\n")
        command = [*server, "--", "bash", "-c", job.command]
        status = local_job.run_job(folder, in_container(container, command), progress, keys.look_at_processes)
    score, problems = review(folder, job, status, level)
    problems += keys.problems(folder)
    return RehearsalReport(
        passed=not problems,
        job_folder=str(folder),
        level=level,
        score=score,
        seconds=round(time.monotonic() - begun, 1),
        problems=tuple(problems),
    )


def _host_environment(config: Path, keys: MadeUpKeys) -> dict[str, str]:
    """The submitting shell as the launcher gets it, with a made-up value for each key that the config reads there."""
    environment = without_secret_variables(submit_environment())
    names = [read.name for read in load_config(config).resolution.host_reads]
    return environment | {name: keys.value(name) for name in names if is_secret_name(name)}


def _stage(
    job: launcher.JobDescription, folder: Path, scratch: Path, level: float, keys: MadeUpKeys, progress: Progress
) -> tuple[Container, list[str]]:
    """The container, and the command that starts the scripted models in it."""
    settings = local_job.gdpval_settings(job)
    python, apptainer = toolchain.job_python(progress), toolchain.apptainer(progress)
    cache = packages.job_cache(str(settings["packages"]), python, progress)
    scripted = packages.scripted_environment(python, progress)
    variables = local_job.variable_values(job.variables, keys.value)

    mounts = [stand_ins.stand_in(mount, settings, level, cache, scratch) for mount in local_job.configured_mounts(job)]
    image = small_sandbox_image(apptainer, progress)
    stand_ins.place_sandbox_image(image, variables.get("GDPVAL_CONTAINER_PATH", ""), mounts, scratch)
    tasks.write_data_set(scratch / "data", _DATA)
    mounts += [
        local_job.results_mount(folder),
        Mount(scratch / "data", _DATA),
        Mount(PACKAGE, f"{_LIBRARY}/nelcraft"),
        Mount(scripted, str(scripted)),
    ]
    container = Container(scratch, mounts, [python, apptainer], variables | _redirections(variables), network=False)
    server = [str(scripted / "bin" / "python"), "-m", "nelcraft.execute.rehearsal.scripted_server", f"--port={_PORT}"]
    return container, [*server, f"--model={job.model}", f"--level={level}", f"--log=/results/{REQUESTS_LOG}"]


def _redirections(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        **QUIET_ENVIRONMENT,
        **packages.offline_variables(),
        "HF_HUB_OFFLINE": "1",
        # There is no /dev/fuse to mount the image with.
        "APPTAINER_UNSQUASH": "1",
        "JUDGE_BASE_URL": f"{_SERVER}/judge/v1",
        local_job.TASKS_VARIABLE: f"{_DATA}/tasks.jsonl",
        "PYTHONPATH": _LIBRARY,
        "SCRIPTED_JUDGE_KEY": variables.get("JUDGE_API_KEY", "a key that the config does not pass"),
        "SCRIPTED_POLICY_KEY": variables.get("POLICY_API_KEY", ""),
    }
