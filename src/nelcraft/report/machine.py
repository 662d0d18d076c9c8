"""What nelcraft keeps on this machine, as text: its cache, and the skill that `install` wrote."""

from typing import TYPE_CHECKING

from nelcraft.base.wording import byte_size

# Each command imports only its own code.
if TYPE_CHECKING:
    from nelcraft.machine.cache import CacheReport
    from nelcraft.machine.skill import InstallReport


def cache_as_text(report: "CacheReport") -> str:
    total = sum(entry.size_bytes for entry in report.entries)
    removable = sum(entry.size_bytes for entry in report.entries if not entry.kept_as)
    lines = [f"{report.folder} {'held' if report.cleared else 'holds'} {byte_size(total)}"]
    for entry in report.entries:
        remark = f" (kept: {entry.kept_as})" if entry.kept_as else " (removed)" * report.cleared
        lines.append(f"  {byte_size(entry.size_bytes):>9}  {entry.name}{remark}")
    if report.cleared:
        lines.append(f"removed {byte_size(removable)}; nelcraft installs it again when it is needed")
    elif removable:
        lines.append(f"`nelcraft cache --clear` removes {byte_size(removable)}")
    return "\n".join(lines)


def install_as_text(report: "InstallReport") -> str:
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
