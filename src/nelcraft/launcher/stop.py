"""Ending a run: every Slurm job that it has, or its job on this machine."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.documents import Document, Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.launcher import local_folder
from nelcraft.launcher.slurm import Chain, Role, chains
from nelcraft.launcher.ssh import last_words, run_script

# Slurm gives a job 30 s by default between SIGTERM and SIGKILL, and then runs the site's epilog.
_SECONDS_TO_END = 120
_SECONDS_BETWEEN_LOOKS = 2
# SCANCEL_STATE and similar variables would make scancel skip jobs silently.
_CANCEL = 'unset "${!SCANCEL_@}"; scancel "$@"'


@dataclass(frozen=True, kw_only=True)
class StoppedJob:
    task: str
    slurm_id: str
    role: Role
    state: str
    cancelled: bool  # by this call


@dataclass(frozen=True, kw_only=True)
class StopResult(Document):
    stopped: bool  # every job is known to have ended
    jobs: list[StoppedJob]
    problems: list[Problem]
    # The folders of the jobs on this machine that this call stopped.
    stopped_here: tuple[str, ...] = ()


def stop(run: str | Path, *, progress: Progress = silent) -> StopResult:
    """Cancel the run's attempt, successor and export, and wait until Slurm says that they have ended.

    `run` is a launcher invocation or job id or, on the cluster, the run's folder. The folder of a job that
    `launch --here` runs also works. The run's results are kept.
    """
    # pathlib takes an empty argument for the working folder, and raises for a name that is too long.
    if os.path.isdir(run) and (folders := local_folder.ran_here(Path(run))):  # noqa: PTH112
        return _stop_here(folders, progress)
    found = chains(run)
    if not found:
        raise NelcraftError(
            f"{run} is not a Slurm run, or is only a copy of one; give the invocation id that `nelcraft launch` printed"
        )
    cancelled: set[str] = set()
    problems: list[Problem] = []
    deadline = time.monotonic() + _SECONDS_TO_END
    # A job that is just starting can queue a successor while it is being cancelled, so look again each time.
    while (left := [job_id for chain in found for job_id in _unended(chain)]) and not problems:
        if fresh := [job_id for job_id in left if job_id not in cancelled]:
            progress(f"cancelling Slurm job {', '.join(fresh)}")
            done = run_script(found[0].job.login, _CANCEL, *fresh)
            if done.returncode:
                message = f"scancel failed: {last_words(done.stderr)}; only the run's owner can stop it"
                problems.append(Problem("cancel-refused", message))
            else:
                cancelled.update(fresh)
        elif time.monotonic() > deadline:
            message = f"job {', '.join(left)} has not ended after {_SECONDS_TO_END} s; run this again to confirm"
            problems.append(Problem("still-ending", message))
        else:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        found = chains(run)

    jobs = [
        StoppedJob(
            task=chain.job.folder.name, slurm_id=job.id, role=job.role, state=job.state, cancelled=job.id in cancelled
        )
        for chain in found
        for job in chain.slurm_jobs
    ]
    return StopResult(stopped=not left, jobs=jobs, problems=problems if left else [])


def _stop_here(folders: list[Path], progress: Progress) -> StopResult:
    running = [folder for folder in folders if local_folder.is_running(folder)]
    for folder in running:
        progress(f"stopping {folder}")
        local_folder.request_stop(folder)
    deadline = time.monotonic() + _SECONDS_TO_END
    while (left := list(filter(local_folder.is_running, running))) and time.monotonic() < deadline:
        time.sleep(0.1)
    problems = [
        Problem("still-ending", f"{folder} has not ended after {_SECONDS_TO_END} s; press Ctrl-C where it was launched")
        for folder in left
    ]
    ended = tuple(str(folder) for folder in running if folder not in left)
    return StopResult(stopped=not left, jobs=[], problems=problems, stopped_here=ended)


def _unended(chain: Chain) -> list[str]:
    """Newest first: a successor would start as soon as the job before it was cancelled."""
    return [job.id for job in reversed(chain.slurm_jobs) if not job.ended]
