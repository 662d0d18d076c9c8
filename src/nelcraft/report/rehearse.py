"""A rehearsal's outcome as text."""

from nelcraft.execute.rehearsal.run import RehearsalReport
from nelcraft.report.check import problem_line


def as_text(report: RehearsalReport) -> str:
    lines = [
        f"rehearsal {'passed' if report.passed else 'FAILED'} in {report.seconds:.0f} s",
        f"  job folder: {report.job_folder}",
    ]
    if report.score is not None:
        lines.append(
            f"  score:      {report.score:.4f}, from a scripted policy and judge; it says nothing about any model"
        )
    if report.passed:
        lines += ["  keys:       found in no file and in no process's arguments", "next: nelcraft preflight CONFIG"]
    return "\n".join([*lines, *(problem_line(report.job_folder, "error", problem) for problem in report.problems)])
