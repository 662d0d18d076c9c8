"""How far a job has come, and how long it will still take."""

from collections.abc import Sequence
from dataclasses import dataclass

from nelcraft.harnesses.launcher.logs import Logs
from nelcraft.harnesses.launcher.signatures.kinds import Mark
from nelcraft.harnesses.launcher.status import ENDED, ExecutionStatus
from nelcraft.model.run import Run


@dataclass(frozen=True)
class Rows:
    """Rollouts of the whole run or, in a multistage run, of the stage at hand."""

    done: int
    planned: int | None
    failed: int


def count_rows(run: Run, logs: Logs, status: ExecutionStatus) -> Rows:
    counts = run.counts
    if not run.has_samples and run.responses:
        return Rows(run.responses.answered, None, 0)
    bars = [bar for bar in logs.marked(Mark.COLLECTING) if bar.match["total"]]
    # A multistage run saves its rows at the end of a stage. Until then, only the progress bar counts them.
    if run.stage is not None and status.state not in ENDED and bars and not counts.scored:
        return Rows(int(bars[-1].match["done"]), int(bars[-1].match["total"]), counts.failed)
    return Rows(counts.scored + counts.masked, counts.planned, counts.failed)


def sum_of_rows(each: Sequence[Rows]) -> Rows:
    planned = None if any(rows.planned is None for rows in each) else sum(rows.planned or 0 for rows in each)
    return Rows(sum(rows.done for rows in each), planned, sum(rows.failed for rows in each))


def seconds_left(logs: Logs, status: ExecutionStatus) -> int | None:
    """At the mean pace of the latest attempt or stage."""
    bars = [bar.match for bar in logs.marked(Mark.COLLECTING) if bar.match["total"] and int(bar.match["done"])]
    begun = logs.marked(Mark.COLLECTING)[-1].match["total"] if bars else None
    if status.state not in ("running", "unknown") or not bars or bars[-1]["total"] != begun:
        return None
    done, total = int(bars[-1]["done"]), int(bars[-1]["total"])
    parts = reversed(bars[-1]["elapsed"].split(":"))
    elapsed = sum(int(part or 0) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))
    return max(round(elapsed * (total - done) / done), 0)
