"""What a rehearsal mounts in place of the cluster's folders."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from nelcraft.execute.container import Mount
from nelcraft.execute.rehearsal import tasks

GRADED = "/graded"
_REFERENCES = PurePosixPath("/references")
# An anchor of 1000 works at this level, and each level of 0.1 is worth 200 points.
_LEVEL_AT_1000, _ELO_PER_LEVEL = 0.6, 2000


def stand_in(mount: Mount, settings: Mapping[str, Any], level: float, job_cache: Path, scratch: Path) -> Mount:
    """A fresh folder, filled where the job expects something in it. Only an earlier rehearsal's work is used as is."""
    if mount.target == "/cache":
        return Mount(job_cache, mount.target, mount.writable)
    if tasks.has_deliverables(mount.source):
        return Mount(mount.source, mount.target)
    target = PurePosixPath(mount.target)
    folder = scratch / "mounts" / mount.target.replace("/", "_")
    folder.mkdir(parents=True, exist_ok=True)
    if mount.target == GRADED:
        tasks.write_deliverables(folder, level)
    elif target.parent == _REFERENCES and target.name in settings["references"]:
        anchored = _LEVEL_AT_1000 + (settings["references"][target.name] - 1000) / _ELO_PER_LEVEL
        tasks.write_deliverables(folder, min(max(anchored, tasks.LOWEST_LEVEL), tasks.HIGHEST_LEVEL))
    return Mount(folder, mount.target, mount.writable)


def place_sandbox_image(image: Path, wanted_at: str, mounts: list[Mount], scratch: Path) -> None:
    """Put the image where the config looks for it. Under no mount it stays missing, as it would on the cluster."""
    for mount in mounts:
        if mount.source.is_relative_to(scratch) and PurePosixPath(wanted_at).parent.is_relative_to(mount.target):
            copy = (mount.source / PurePosixPath(wanted_at).relative_to(mount.target)).resolve()
            if copy.is_relative_to(mount.source):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(image.read_bytes())
