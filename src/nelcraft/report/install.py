"""What `install` did, as text."""

from nelcraft.machine.skill import InstallReport


def as_text(report: InstallReport) -> str:
    changes = f"{len(report.written)} file(s) written, {len(report.removed)} removed"
    lines = [
        f"the skill is in {report.folder} ({changes})",
        "  Cursor and Codex read it there",
        f"  Claude Code reads it through {report.claude_link}",
    ]
    lines += [
        f"kept your edited {name}; for nelcraft's version, move it away and install again" for name in report.kept
    ]
    return "\n".join(lines)
