"""The result of `check`, as text."""

from pathlib import Path

from nelcraft.analysis.health.examine import CheckReport
from nelcraft.documents import Problem

_STATES = {"unknown": "not known to have ended", "resuming": "cut off, and will resume"}


def as_text(report: CheckReport) -> str:
    lines = [f"{report.verdict}: {progress_line(report)}"]
    if not report.problems:
        lines += [
            f"  {'seen' if item.seen else 'not seen':<8}  {item.name:<10}  {item.detail}" for item in report.evidence
        ]
    lines += [problem_line(report.folder, "error", problem) for problem in report.problems]
    lines += [problem_line(report.folder, "warning", problem) for problem in report.warnings]
    if any(problem.file for problem in report.problems + report.warnings):
        lines.append(f"files are in {report.folder}")
    if report.state == "unknown":
        lines.append("note: files cannot tell a running job from a killed one; `nelcraft check ID` asks Slurm")
    if report.verdict == "TOO_EARLY" and report.state != "finished":
        lines.append("next: check again in a few minutes")
    return "\n".join(lines)


def progress_line(report: CheckReport) -> str:
    """The job's state, its rows and the time left."""
    rows = report.rows
    job = f"job {report.attempt}" if report.attempt else "the job"
    parts = [
        f"{job} {_STATES.get(report.state, report.state)}"
        + (f" ({report.state_detail})" if report.state_detail else "")
    ]
    parts.append(f"{rows.done:,} rows done" if rows.planned is None else f"{rows.done:,} of {rows.planned:,} rows done")
    if rows.failed:
        parts.append(f"{rows.failed:,} failed")
    if report.seconds_left:
        parts.append(f"about {_duration(report.seconds_left)} left")
    if report.walltime_seconds_left is not None:
        parts.append(f"walltime ends in {_duration(report.walltime_seconds_left)}")
    return ", ".join(parts)


def _duration(seconds: int) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min" if seconds >= 60 else f"{seconds} s"


def problem_line(folder: str, severity: str, problem: Problem) -> str:
    place = ""
    if problem.file:
        path = Path(problem.file)
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        place = f"{name}:{problem.line}: " if problem.line else f"{name}: "
    return f"{place}{severity}: {' '.join(problem.message.split())} [{problem.code}]"
