"""Where a job stands, and how far it has come."""

import time
from dataclasses import dataclass
from typing import Literal

from nelcraft.harnesses.launcher.jobs import JobFolder
from nelcraft.harnesses.launcher.logs import Logs
from nelcraft.harnesses.launcher.signatures.kinds import Fault, Mark, Weight
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.model.run import Run

# "unknown": nothing says that the job has ended, and nobody could be asked whether it runs.
State = Literal["pending", "running", "resuming", "finished", "failed", "cancelled", "unknown"]
ENDED: tuple[State, ...] = ("finished", "failed", "cancelled")

_STOPPED_BY_USER = ("130", "143")


@dataclass(frozen=True, kw_only=True)
class Standing:
    state: State
    attempt: str | None = None
    # In the words of Slurm or the exit status: why the job waits, or how it ended.
    detail: str | None = None
    walltime_seconds_left: int | None = None
    # Slurm ended it for its walltime or its node, which is a failure only when no successor is queued.
    cut_off: bool = False
    # Slurm's word for how the export job ended. None if there is none, or it has not ended.
    export_end: str | None = None


@dataclass(frozen=True)
class Rows:
    """Rollouts of the whole run or, in a multistage run, of the stage at hand."""

    done: int
    planned: int | None
    failed: int


def standing_from_files(job: JobFolder, logs: Logs) -> Standing:
    """For a job that Slurm cannot be asked about."""
    exit_file = job.root / EXIT_STATUS
    if exit_file.is_file() and (status := exit_file.read_text(errors="replace").strip()):
        state: State = "finished" if status == "0" else "cancelled" if status in _STOPPED_BY_USER else "failed"
        return Standing(state=state, attempt=logs.attempt, detail=f"exit status {status[:10]}")
    return Standing(state=_state_from_logs(job, logs), attempt=logs.attempt)


def _state_from_logs(job: JobFolder, logs: Logs) -> State:
    if logs.marked(Mark.CUT_OFF):
        return "resuming"
    if logs.marked(Mark.CANCELLED):
        return "cancelled"
    if logs.marked(Mark.EVALUATOR_FAILED):
        return "failed"
    if logs.marked(Mark.GYM_FINISHED) or job.results.is_file():
        return "finished"
    return "failed" if _ends_in_a_crash(logs) else "unknown"


def _ends_in_a_crash(logs: Logs) -> bool:
    """An error of the job's own, not of one server or task, after which Gym collected nothing more."""
    last_bar = max((bar.line for bar in logs.marked(Mark.COLLECTING)), default=0)
    for event in logs.events:
        if not isinstance(fault := event.meaning, Fault):
            continue
        is_crash = fault.weight is Weight.CRASH or fault.code in ("setup-failed", "job-crashed")
        # Python draws the bar once more as it exits.
        is_last = event.line + 3 > last_bar
        if event.source == "slurm" or (event.source == "client" and is_crash and is_last):
            return True
    return False


def rows_of(run: Run, logs: Logs, standing: Standing) -> Rows:
    counts = run.counts
    if not run.has_samples and run.responses:
        return Rows(run.responses.answered, None, 0)
    bars = [bar for bar in logs.marked(Mark.COLLECTING) if bar.match["total"]]
    # A multistage run saves its rows at the end of a stage. Until then, only the progress bar counts them.
    if run.stage is not None and standing.state not in ENDED and bars and not counts.scored:
        return Rows(int(bars[-1].match["done"]), int(bars[-1].match["total"]), counts.failed)
    return Rows(counts.scored + counts.masked, counts.planned, counts.failed)


def seconds_left(logs: Logs, standing: Standing) -> int | None:
    """At the mean pace of the latest attempt or stage."""
    bars = [bar.match for bar in logs.marked(Mark.COLLECTING) if bar.match["total"] and int(bar.match["done"])]
    begun = logs.marked(Mark.COLLECTING)[-1].match["total"] if bars else None
    if standing.state not in ("running", "unknown") or not bars or bars[-1]["total"] != begun:
        return None
    done, total = int(bars[-1]["done"]), int(bars[-1]["total"])
    parts = reversed(bars[-1]["elapsed"].split(":"))
    elapsed = sum(int(part or 0) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))
    return max(round(elapsed * (total - done) / done), 0)


def seconds_of_silence(run: Run, logs: Logs) -> float:
    # A model server reports its load even when nobody calls it.
    written = [path for path in (*logs.paths, run.path) if path.is_file() and "server-" not in path.name]
    return time.time() - max((path.stat().st_mtime for path in written), default=time.time())
