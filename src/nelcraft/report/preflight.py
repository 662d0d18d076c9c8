"""The result of `preflight`, as text."""

from collections import Counter
from textwrap import indent

from nelcraft.launcher.preflight.engine import PreflightReport

_LABELS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped"}


def as_text(report: PreflightReport) -> str:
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
