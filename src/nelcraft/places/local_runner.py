"""A job for the runner on this machine, with its model server. Only a Gym benchmark needs another Python."""

import shlex
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact
from nelcraft.catalog.engines import ENGINES
from nelcraft.config.gym_section import TASKS_FOLDER
from nelcraft.launcher import local_folder, local_job
from nelcraft.launcher.here import Lookout, OnLoaded, Watch, inherited_variables, recording_an_early_end
from nelcraft.machine import toolchain
from nelcraft.machine.isolation import QUIET_ENVIRONMENT
from nelcraft.machine.processes import Command
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.runner.bundle import runner_bundle
from nelcraft.runner.job import LM_EVAL, Job
from nelcraft.runner.run import KEY_VARIABLES, Workplace, run_job
from nelcraft.runner.speed import Timing
from nelcraft.serving import local_server

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class RunnerFolders:
    # With artifacts/ and logs/, like a launcher's.
    job: Path
    replies: Path
    tasks: Path
    # For Gym's data and the environments of its servers.
    cache: Path

    @classmethod
    def in_study(cls, study: Path, name: str, cache: Path = Path()) -> "RunnerFolders":
        return cls(study / "runs" / name / "job", study / "runs" / name / "replies", study / TASKS_FOLDER, cache)


def grade_stored_replies(job: Job, folders: RunnerFolders) -> bool:
    """Write the job's rows without a model, if it has stored replies and needs no Gym to grade them."""
    if any(benchmark.needs_gym for benchmark in job.benchmarks) or not folders.replies.is_dir():
        return False
    with local_folder.occupied(local_folder.laid_out(folders.job)):
        status = run_job(job, _workplace(folders, None, {}, silent))
        (folders.job / EXIT_STATUS).unlink(missing_ok=True)
        if status.finished:
            (folders.job / EXIT_STATUS).write_text("0\n")
    return True


def run_job_here(
    job: Job,
    folders: RunnerFolders,
    environment: Mapping[str, str],
    keys: Mapping[str, str | None],
    progress: Progress,
    watch: Watch,
    on_loaded: OnLoaded,
    timing: Timing,
) -> None:
    """`keys` are by role. Raises ServerFailure and AlreadyRunning; any other failure is in the job's status."""
    folder, url = folders.job, job.model.source or ""
    gym = toolchain.gym(progress) if any(benchmark.needs_gym for benchmark in job.benchmarks) else None
    lm_eval = toolchain.lm_eval(progress) if any(each.server == LM_EVAL for each in job.benchmarks) else ""
    with ExitStack() as stack:
        locks = [stack.enter_context(local_folder.occupied(local_folder.laid_out(folder)))]
        attempt, look = local_job.next_attempt(folder), Lookout(folder, watch)
        stack.enter_context(recording_an_early_end(folder, resumable=False))
        if job.server:
            engine, log = ENGINES[job.server.engine or ""], folder / "logs" / f"server-{attempt}.log"
            arguments, name = shlex.split(job.server.flags or ""), job.model.name or ""
            look.server = server = stack.enter_context(
                local_server.serving_model(
                    engine,
                    url,
                    log,
                    arguments,
                    environment,
                    progress,
                    name=name,
                    gpus=job.gpus,
                    watch=look,
                    locks=locks,
                )
            )
            on_loaded(server, look)
            url, keys = f"{server.url}/v1/chat/completions", {**keys, "policy": server.key}
        if gym:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nelcraft-")))
            command = _in_gym(job, url, folders, gym, scratch, environment, keys, lm_eval)
            command = replace(command, environment={**command.environment, "JOB_TIMING": timing or ""})
            local_job.run_job(folder, command, progress, look, attempt=attempt, locks=locks)
            return
        output = stack.enter_context((folder / "logs" / f"client-{attempt}.log").open("w", buffering=1))
        place = _workplace(folders, url, keys, lambda line: print(redact(line), file=output))
        status = run_job(job, replace(place, watch=look, timing=timing))
        look()
        (folder / EXIT_STATUS).write_text(f"{int(not status.finished)}\n")


def _workplace(folders: RunnerFolders, url: str | None, keys: Mapping[str, str | None], log: Progress) -> Workplace:
    artifacts, replies, tasks = folders.job / "artifacts", folders.replies, folders.tasks
    return Workplace(
        artifacts=artifacts,
        replies=replies,
        tasks=tasks,
        url=url,
        keys=keys,
        log=log,
        tick_seconds=_TICK_SECONDS,
        lm_eval=toolchain.lm_eval,
    )


def _in_gym(
    job: Job,
    url: str,
    folders: RunnerFolders,
    gym: Path,
    scratch: Path,
    environment: Mapping[str, str],
    keys: Mapping[str, str | None],
    lm_eval: Path | str,
) -> Command:
    (scratch / "runner.zip").write_bytes(runner_bundle()[1])
    (scratch / "job.json").write_bytes(msgspec.json.encode(job))
    folders.cache.mkdir(parents=True, exist_ok=True)
    given = {KEY_VARIABLES[role]: key for role, key in keys.items()} | {"HF_TOKEN": environment.get("HF_TOKEN")}
    paths = {
        "PYTHONPATH": scratch / "runner.zip",
        "GYM_ENV": gym,
        "JOB_RESULTS": folders.job / "artifacts",
        "JOB_REPLIES": folders.replies,
        "JOB_TASKS": folders.tasks,
        "JOB_LM_EVAL": lm_eval,
        "JOB_CACHE": folders.cache,
        "HF_HOME": folders.cache / "huggingface",
        "UV_CACHE_DIR": folders.cache / "uv",
    }
    variables = {
        **local_job.private_environment(scratch, gym / "bin" / "python"),
        **QUIET_ENVIRONMENT,
        **inherited_variables(environment),
        **{name: value for name, value in given.items() if value},
        **{name: str(path) for name, path in paths.items()},
    }
    return Command([str(gym / "bin" / "python"), "-m", "nelcraft.runner", "job.json", url], variables, scratch)
