"""The result of `check`, as text."""

from pathlib import Path
from typing import TYPE_CHECKING

from nelcraft.base.documents import Problem
from nelcraft.base.wording import duration

# The analysis is imported late: `stop` and `preflight` import this module, and need none of it.
if TYPE_CHECKING:
    from nelcraft.analysis.health.examine import CheckReport, JobHealth

_STATES = {
    "pending": "is waiting",
    "running": "is running",
    "resuming": "was interrupted and will resume",
    "finished": "has finished",
    "failed": "failed",
    "cancelled": "was stopped",
}


def as_text(report: "CheckReport") -> str:
    if report.jobs:
        width = max(len(Path(job.folder).name) for job in report.jobs)
        healthy = sum(job.verdict == "HEALTHY" for job in report.jobs)
        lines = [f"{report.verdict}: {healthy} of {len(report.jobs)} jobs are healthy"]
        lines += [f"  {Path(job.folder).name:<{width}}  {job.verdict:<9}  {progress_line(job)}" for job in report.jobs]
        lines += [f"  not seen  {item.name}: {item.detail}" for item in report.evidence if not item.seen]
    else:
        lines = [f"{report.verdict}: {progress_line(report)}"]
        evidence = () if report.problems else report.evidence
        lines += [f"  {'seen' if item.seen else 'not seen':<8}  {item.name:<10}  {item.detail}" for item in evidence]
    lines += [problem_line(report.folder, "error", problem) for problem in report.problems]
    lines += [problem_line(report.folder, "warning", problem) for problem in report.warnings]
    if any(problem.file for problem in report.problems + report.warnings):
        lines.append(f"The files are in {report.folder}")
    if report.state == "unknown" and report.rows.done != report.rows.planned:
        lines.append(f"The files do not show whether the job is still running. {_how_to_ask_slurm(report.folder)}")
    if report.verdict == "TOO_EARLY" and report.state != "finished":
        lines.append("Check again in a few minutes.")
    return "\n".join(lines)


def _how_to_ask_slurm(folder: str) -> str:
    from nelcraft.readers.job_folder import job_around

    if run := job_around(Path(folder)).invocation_id:
        return f"To ask Slurm, run `nelcraft check {run}` where you launched it."
    return "To ask Slurm, run `nelcraft check` with the ID that `nelcraft launch` printed."


def progress_line(report: "JobHealth") -> str:
    """The job's state where it is known, its rows and the time left."""
    rows, parts = report.rows, []
    if report.state in _STATES:
        job = f"job {report.attempt}" if report.attempt else "the job"
        parts.append(f"{job} {_STATES[report.state]}" + (f" ({report.state_detail})" if report.state_detail else ""))
    parts.append(f"{rows.done:,} rows done" if rows.planned is None else f"{rows.done:,} of {rows.planned:,} rows done")
    if rows.failed:
        parts.append(f"{rows.failed:,} failed")
    if report.seconds_left:
        parts.append(f"about {duration(report.seconds_left)} left")
    if report.walltime_seconds_left is not None:
        parts.append(f"walltime ends in {duration(report.walltime_seconds_left)}")
    return ", ".join(parts)


def problem_line(folder: str, severity: str, problem: Problem) -> str:
    place = ""
    if problem.file:
        path = Path(problem.file)
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        place = f"{name}:{problem.line}: " if problem.line else f"{name}: "
    return f"{place}{severity}: {' '.join(problem.message.split())} [{problem.code}]"
