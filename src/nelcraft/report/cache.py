"""What the cache holds, as text."""

from nelcraft.base.wording import byte_size
from nelcraft.machine.cache import CacheReport


def as_text(report: CacheReport) -> str:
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
