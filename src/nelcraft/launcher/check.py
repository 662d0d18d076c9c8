"""The health of a run, wherever it is: now, or once it has ended."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nelcraft.analysis.health.examine import CheckReport, absent, examine, jobs_at, summed_up
from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.config.variables import submit_environment
from nelcraft.launcher.launched import local_copy
from nelcraft.launcher.local_folder import is_finished, is_running, ran_here
from nelcraft.launcher.slurm import RESUMED_AFTER, Chain, chains
from nelcraft.launcher.ssh import Unreachable
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.readers.job_folder.status import ExecutionStatus, State

_ON_HOLD = ("SUSPENDED", "STOPPED", "REQUEUE_HOLD")
_STATES: dict[str, State] = {"PENDING": "pending", "COMPLETED": "finished", "CANCELLED": "cancelled"}
_STATES |= dict.fromkeys(_ON_HOLD, "pending")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3.0, 60.0
_MOST_FAILURES_IN_A_ROW = 10


def check(run: str | Path, *, agent: str | None = None, progress: Progress = silent) -> CheckReport:
    """Say from logs, rows and Slurm whether a running or finished run is healthy, and if not, why.

    `run` is a path, or a launcher id, which is read over ssh. `agent` chooses among several in one run.
    """
    # Slurm is asked first: the files of a job that it calls ended are then complete.
    unasked: tuple[Problem, ...] = ()
    try:
        found = chains(run)
    except NelcraftError as error:
        message = f"Slurm could not be asked, so only the logs were read: {error}"
        found, unasked = [], (Problem("slurm-unknown", message),)
    report = summed_up(_check_each_job(run, found, agent=agent, progress=progress))
    return replace(report, warnings=report.warnings + unasked)


def _check_each_job(
    run: str | Path, found: Sequence[Chain], *, agent: str | None = None, progress: Progress = silent
) -> tuple[CheckReport, ...]:
    """`found` is what Slurm has just said of the run's jobs."""
    path, environment = local_copy(run, progress), _environment()
    by_name = {chain.job.folder.name: chain for chain in found}
    jobs = jobs_at(path)
    reports = []
    for job in jobs:
        chain = by_name.get(job.root.resolve().name)
        status = _status_on_slurm(chain) if chain else _status_here(job.root)
        if not job.root.exists():
            reports.append(absent(job))
        else:
            place = path if len(jobs) == 1 else job.root
            reports.append(examine(place, agent=agent, status=status, environment=environment))
    return tuple(reports)


def _status_here(folder: Path) -> ExecutionStatus | None:
    """A job on this machine holds its folder's lock for as long as it lives, and leaves an exit status."""
    if is_running(folder):
        return ExecutionStatus(state="running")
    was_killed = folder in ran_here(folder) and not (folder / EXIT_STATUS).exists() and not is_finished(folder)
    return ExecutionStatus(state="cancelled", detail="killed") if was_killed else None


def _status_on_slurm(chain: Chain) -> ExecutionStatus | None:
    latest, export = chain.latest, chain.export
    if latest is None or latest.state == "UNKNOWN":
        return None
    state = "resuming" if chain.resuming else _STATES.get(latest.state, "failed" if latest.ended else "running")
    return ExecutionStatus(
        state=state,
        attempt=latest.id,
        detail=latest.reason or (latest.state if state in ("failed", "resuming") or latest.state in _ON_HOLD else None),
        walltime_seconds_left=latest.seconds_left,
        cut_off=latest.state in RESUMED_AFTER,
        export_end=export.state if export and export.ended else None,
    )


def _environment() -> dict[str, str]:
    try:
        return submit_environment()
    except NelcraftError:
        return dict(os.environ)  # a fault in ./.env is for preflight to report


def follow(run: str, progress: Progress) -> tuple[CheckReport, ...]:
    """The health of each of its jobs, once Slurm has nothing more to do for them. A dropped connection is retried."""
    pause, failures, shown = _FIRST_PAUSE_SECONDS, 0, ""
    while True:
        try:
            jobs = chains(run)
            reports = _check_each_job(run, jobs)
        except Unreachable:
            failures += 1
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise
            progress("the login host does not answer; trying again")
        else:
            if not any(job.active for job in jobs):
                return reports
            failures = 0
            if (line := "; ".join(map(_standing, reports))) != shown:
                progress(shown := line)
        time.sleep(pause)
        pause = min(pause * 1.1, _LONGEST_PAUSE_SECONDS)


def _standing(report: CheckReport) -> str:
    trouble = f", UNHEALTHY: {report.problems[0].message}" if report.problems else ""
    return f"{report.state}, {report.rows.done} of {report.rows.planned or '?'} rows done{trouble}"
