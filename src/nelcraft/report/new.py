"""What `new` wrote, as text."""

import shlex
from textwrap import indent

from nelcraft.launcher.writing.writing import NewReport, why_nothing_was_written
from nelcraft.report.lint import finding_as_text


def as_text(report: NewReport) -> str:
    if not report.passed:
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
