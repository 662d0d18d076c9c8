"""Whether a job waits, runs or has ended."""

import time
from dataclasses import dataclass, replace
from typing import Literal

from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.model.run import Run
from nelcraft.readers.job_folder import JobFolder
from nelcraft.readers.job_folder.logs import Event, Impact, LoggedFault, Logs, Mark

# "unknown": nothing says that the job has ended, and nobody could be asked whether it runs.
State = Literal["pending", "running", "resuming", "finished", "failed", "cancelled", "unknown"]
ENDED: tuple[State, ...] = ("finished", "failed", "cancelled")

_STOPPED_BY_USER = ("130", "143")


@dataclass(frozen=True, kw_only=True)
class ExecutionStatus:
    state: State
    attempt: str | None = None
    # In the words of Slurm or the exit status: why the job waits, or how it ended.
    detail: str | None = None
    walltime_seconds_left: int | None = None
    # True if Slurm or this machine's lock gave the state, and False if it is inferred from the logs.
    is_observed: bool = True
    # Slurm ended it for its walltime or its node, which is a failure only when no successor is queued.
    cut_off: bool = False
    # Slurm's word for how the export job ended. None if there is none, or it has not ended.
    export_end: str | None = None


def latest_status(observed: ExecutionStatus | None, job: JobFolder, logs: Logs) -> ExecutionStatus:
    """Slurm is asked before the logs are read, and calls a job running while it is still being ended."""
    if observed is None:
        return _status_from_files(job, logs)
    is_ending = observed.state == "running" and (logs.marked(Mark.CUT_OFF) or logs.marked(Mark.CANCELLED))
    return replace(observed, state=_state_from_logs(job, logs)) if is_ending else observed


def _status_from_files(job: JobFolder, logs: Logs) -> ExecutionStatus:
    """For a job that Slurm cannot be asked about."""
    exit_file = job.root / EXIT_STATUS
    if exit_file.is_file() and (status := exit_file.read_text(errors="replace").strip()):
        state: State = "finished" if status == "0" else "cancelled" if status in _STOPPED_BY_USER else "failed"
        return ExecutionStatus(state=state, attempt=logs.attempt, detail=f"exit status {status[:10]}")
    return ExecutionStatus(state=_state_from_logs(job, logs), attempt=logs.attempt, is_observed=False)


def _state_from_logs(job: JobFolder, logs: Logs) -> State:
    if logs.marked(Mark.CUT_OFF):
        return "resuming"
    if logs.marked(Mark.CANCELLED):
        return "cancelled"
    if logs.marked(Mark.EVALUATOR_FAILED):
        return "failed"
    if logs.marked(Mark.GYM_FINISHED) or job.results.is_file():
        return "finished"
    if _came_last(logs.marked(Mark.INTERRUPTED), logs):
        return "cancelled"
    return "failed" if _ends_in_a_crash(logs) else "unknown"


def _ends_in_a_crash(logs: Logs) -> bool:
    """An error of the job's own, not of one server or task, after which Gym collected nothing more."""
    for event in logs.events:
        if not isinstance(fault := event.meaning, LoggedFault):
            continue
        is_crash = fault.weight is Impact.CRASH or fault.code in ("setup-failed", "job-crashed")
        if event.source == "slurm" or (event.source == "client" and is_crash and _came_last([event], logs)):
            return True
    return False


def _came_last(events: list[Event], logs: Logs) -> bool:
    last_bar = max((bar.line for bar in logs.marked(Mark.COLLECTING)), default=0)
    # Python draws the bar once more as it exits.
    return any(event.line + 3 > last_bar for event in events)


def seconds_of_silence(run: Run, logs: Logs) -> float:
    # A model server reports its load even when nobody calls it.
    written = [path for path in (*logs.paths, run.path) if path.is_file() and "server-" not in path.name]
    return time.time() - max((path.stat().st_mtime for path in written), default=time.time())
