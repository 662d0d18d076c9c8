"""A launch's outcome as text."""

import shlex
from collections.abc import Sequence

from nelcraft.launcher.launch import LaunchReport
from nelcraft.report.check import as_text as health_as_text
from nelcraft.report.lint import finding_as_text
from nelcraft.report.preflight import as_text as preflight_as_text


def as_text(report: LaunchReport) -> str:
    lines = [finding_as_text(finding) for finding in report.findings if finding.severity != "note"]
    if report.preflight and not report.preflight.passed:
        lines.append(preflight_as_text(report.preflight))
    lines += [f"error: {problem.message} [{problem.code}]" for problem in report.problems]
    if not report.passed and report.run is None:
        started = "fix it and run the same command to resume" if report.step == "run" else "nothing was started"
        return "\n".join([*lines, f"stopped at {report.step}; {started}"])
    lines.append(_heading(report))
    lines += [f"  {topic + ':':<12}{text}" for topic, text in report.summary.items()]
    lines += missing_variables_warning(report.missing_variables)
    lines += map(health_as_text, report.health)
    if report.passed or not report.health:
        lines.append(f"next: {_next(report)}")
    return "\n".join(lines)


def missing_variables_warning(names: Sequence[str]) -> list[str]:
    return [f"warning: this is not ready to launch until you add {', '.join(names)} to .env"] if names else []


def _heading(report: LaunchReport) -> str:
    if report.run is None:
        return "dry run passed; nothing was submitted"
    return f"{'canary' if report.canary else 'run'} {report.run} {'ended' if report.health else 'submitted'}"


def _next(report: LaunchReport) -> str:
    config = shlex.quote(report.config)
    if report.run is None:
        rehearsal = f"nelcraft rehearse {config}, then " if report.can_rehearse else ""
        return f"{rehearsal}nelcraft launch {config} --canary {'--here' if report.here else '--wait'}"
    if not report.health:
        return f"nelcraft check {shlex.quote(report.run)}"
    return "the same command without --canary" if report.canary else f"nelcraft score {shlex.quote(report.run)}"
