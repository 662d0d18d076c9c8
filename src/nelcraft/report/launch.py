"""The steps from a launcher config to its jobs, as text: `new`, `rehearse`, `preflight`, `launch` and `stop`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from nelcraft.report.check import as_text as health_as_text
from nelcraft.report.check import problem_line
from nelcraft.report.lint import finding_as_text

# Each command imports only its own code.
if TYPE_CHECKING:
    from nelcraft.launcher.launch import LaunchReport
    from nelcraft.launcher.preflight.run import PreflightReport
    from nelcraft.launcher.rehearsal.run import RehearsalReport
    from nelcraft.launcher.stop import StopResult
    from nelcraft.launcher.writing.drafts import NewReport

_LABELS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped"}
_EARLIER_JOBS_SHOWN = 6


def new_as_text(report: "NewReport") -> str:
    if not report.passed:
        from nelcraft.launcher.writing.drafts import why_nothing_was_written

        return why_nothing_was_written(report.findings)
    lines = []
    for config in report.configs:
        lines.append(f"wrote {config.file}")
        lines += [f"  {topic + ':':<13}{indent(text, ' ' * 15).lstrip()}" for topic, text in config.summary.items()]
    lines += [f"note: {note}" for note in report.notes]
    lines += map(finding_as_text, report.findings)
    others = ", and the same for each file" if len(report.configs) > 1 else ""
    option = "--here" if report.configs[0].here else "--dry-run"
    lines.append(f"next: nelcraft launch {option} {shlex.quote(report.configs[0].file)}{others}")
    return "\n".join(lines)


def rehearsal_as_text(report: "RehearsalReport") -> str:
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


def preflight_as_text(report: "PreflightReport") -> str:
    # Probes of one kind with one outcome share a line, so that a dozen references still fit the screen.
    targets: dict[tuple[str, str, str], list[str]] = {}
    for probe in report.probes:
        targets.setdefault((probe.status, probe.name, probe.message), []).append(probe.target)
    tally = Counter(probe.status for probe in report.probes)
    counts = ", ".join(f"{tally[status]} {status}" for status in ("failed", "passed", "skipped") if tally[status])
    lines = [f"{'READY' if report.passed else 'NOT READY'}: {counts}"]
    for (status, name, message), named in sorted(targets.items(), key=lambda line: line[0][0] == "failed"):
        text = indent(f"{', '.join(named)}: {message}", "      ").lstrip()
        lines.append(f"  {_LABELS[status]:<7}  {name:<10}  {text}")
    return "\n".join(lines)


def launch_as_text(report: "LaunchReport") -> str:
    lines = [finding_as_text(finding) for finding in report.findings if finding.severity != "note"]
    if report.preflight and not report.preflight.passed:
        lines.append(preflight_as_text(report.preflight))
    lines += [f"error: {problem.message} [{problem.code}]" for problem in report.problems]
    if not report.passed and report.run is None:
        started = "fix it and run the same command to resume" if report.step == "run" else "nothing was started"
        return "\n".join([*lines, f"stopped at {report.step}; {started}"])
    lines.append(_heading(report))
    lines += [f"  {topic + ':':<12}{text}" for topic, text in report.summary.items()]
    lines += missing_variables_warning(report.missing_variables) if report.run else []
    lines += map(health_as_text, report.health)
    if report.passed or not report.health:
        lines.append(f"next: {_next(report)}")
    return "\n".join(lines)


def missing_variables_warning(names: Sequence[str]) -> list[str]:
    return [f"warning: a real launch also needs {', '.join(names)} in .env"] if names else []


def _heading(report: "LaunchReport") -> str:
    if report.run is None:
        needs = ", ".join(report.missing_variables)
        return "dry run passed; nothing was submitted" + f", and a real launch also needs {needs} in .env" * bool(needs)
    return f"{'canary' if report.canary else 'run'} {report.run} {'ended' if report.health else 'submitted'}"


def _next(report: "LaunchReport") -> str:
    config = shlex.quote(report.config)
    if report.run is None:
        rehearsal = f"nelcraft rehearse {config}, then " if report.can_rehearse else ""
        return f"{rehearsal}nelcraft launch {config} --canary {'--here' if report.here else '--wait'}"
    if not report.health:
        return f"nelcraft check {shlex.quote(report.run)}"
    return "the same command without --canary" if report.canary else f"nelcraft score {shlex.quote(report.run)}"


def stop_as_text(result: "StopResult") -> str:
    cancelled = [job for job in result.jobs if job.cancelled]
    if not result.stopped:
        headline = "NOT STOPPED"
    elif result.stopped_here:
        headline = f"STOPPED: {', '.join(result.stopped_here)}; the command that launched it will resume it"
    elif cancelled:
        headline = "STOPPED: Slurm confirms that every job has ended"
    else:
        headline = "STOPPED: no job was queued or running"
    lines = [headline]
    for job in cancelled if result.stopped and cancelled else result.jobs[-_EARLIER_JOBS_SHOWN:]:
        lines.append(f"  {job.task}  {job.role:<9}  job {job.slurm_id}  {job.state}")
    lines += [f"{problem.message} [{problem.code}]" for problem in result.problems]
    return "\n".join(lines)
