"""Whether a path exists inside a container."""

import re
from pathlib import PurePosixPath

from nelcraft.config.launcher import RESULTS_DIR, Mount
from nelcraft.config.text import is_known
from nelcraft.launcher.lint.subject import Subject

# What any image has without a mount.
IMAGE_FOLDERS = re.compile(r"/(?:bin|dev|etc|lib\w*|opt|proc|root|run|sbin|srv|sys|tmp|usr|var|workspace|app)(?:/|$)")


def is_under(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def mount_of(path: str, mounts: list[Mount]) -> Mount | None:
    """The innermost mount that holds this path of the container."""
    holding = (mount for mount in mounts if mount.container.startswith("/") and is_under(path, mount.container))
    return max(holding, key=lambda mount: len(mount.container), default=None)


def is_unmounted(subject: Subject, path: str, mounts: list[Mount]) -> bool:
    """True only when that is certain."""
    if not (subject.is_complete and subject.executor in ("slurm", "local") and path.startswith("/")):
        return False
    folders = [RESULTS_DIR, *(mount.container for mount in mounts)]
    if subject.executor == "slurm" and subject.root.get("execution", "mounts", "mount_home").value is not False:
        folders += ["/home", "/root", "/users"]
    is_certain = is_known("".join(PurePosixPath(path).parts[:2])) and all(map(is_known, folders))
    known_part = path.partition("__unknown")[0]
    may_reach_a_mount = known_part != path and any(folder.startswith(known_part) for folder in folders)
    return is_certain and not may_reach_a_mount and not any(is_under(path, folder) for folder in folders)


def inside_name(path: str, mounts: list[Mount]) -> str | None:
    """What the container calls this path of the host."""
    for mount in mounts:
        if mount.host.startswith("/") and is_under(path, mount.host):
            return str(mount.container / PurePosixPath(path).relative_to(mount.host))
    return None


def mount_advice(path: str, mounts: list[Mount]) -> str:
    inside = inside_name(path, mounts)
    return f"write {inside}, its path inside the container" if inside else "mount its folder under `execution.mounts`"
