"""Following a submitted run to its end."""

import time

from nelcraft.analysis.health.examine import CheckReport
from nelcraft.execute.check import check_each_job
from nelcraft.execute.slurm import chains
from nelcraft.execute.ssh import Unreachable
from nelcraft.progress import Progress

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3.0, 60.0
_MOST_FAILURES_IN_A_ROW = 10


def follow(run: str, progress: Progress) -> tuple[CheckReport, ...]:
    """The health of each of its jobs, once Slurm has nothing more to do for them. A dropped connection is retried."""
    pause, failures, shown = _FIRST_PAUSE_SECONDS, 0, ""
    while True:
        try:
            jobs = chains(run)
            reports = check_each_job(run, jobs)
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
