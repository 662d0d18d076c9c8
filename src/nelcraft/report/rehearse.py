"""A rehearsal's outcome as text."""

from nelcraft.launcher.rehearsal.run import RehearsalReport
from nelcraft.report.check import problem_line


def as_text(report: RehearsalReport) -> str:
    lines = [
        f"rehearsal {'passed' if report.passed else 'FAILED'} in {report.seconds:.0f} s",
        f"  job folder: {report.job_folder}",
    ]
    if len(report.scores) == 1 and not report.skipped:
        [score] = report.scores.values()
        lines.append(f"  score:      {score:.4f}, from a scripted model; it says nothing about a real one")
    elif report.scores:
        scores = ", ".join(f"{name} {value:.4g}" for name, value in report.scores.items())
        lines.append(f"  scores:     {scores}; they come from a scripted model, and say nothing about a real one")
    lines += [
        f"  skipped:    {name}, because {reason}; test it with a canary" for name, reason in report.skipped.items()
    ]
    if report.passed:
        lines += ["  keys:       found in no file and in no process's arguments", "next: nelcraft preflight CONFIG"]
    return "\n".join([*lines, *(problem_line(report.job_folder, "error", problem) for problem in report.problems)])
