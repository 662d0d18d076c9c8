"""Measuring the cache, and removing from it what nelcraft can install again."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from nelcraft.base.documents import Document
from nelcraft.base.locations import cache_dir
from nelcraft.base.locks import unused

_INSTALLED = re.compile(r".+-[0-9a-f]{12}")
# By their paths in the cache.
_KEPT = {
    "runs": "copies of runs, which a study may need",
    "jobs/gym-*-data": "data sets, which may include your own downloads",
    "jobs/huggingface": "models and data sets, which may include your own downloads",
    "hashes": "notes on your model files",
    "engine-flags": "notes on your engines",
}


@dataclass(frozen=True)
class CacheEntry:
    name: str
    size_bytes: int
    # Why clearing leaves it. Null for what clearing removes.
    kept_as: str | None


@dataclass(frozen=True, kw_only=True)
class CacheReport(Document):
    """The entries are named within `folder`, with the largest first. Their sizes are from before any clearing."""

    folder: str
    entries: tuple[CacheEntry, ...]
    cleared: bool


def cache(*, clear: bool = False) -> CacheReport:
    """What the cache holds. `clear` removes what can be installed again, and refuses while any of that is in use."""
    top = cache_dir()
    with unused(top) if clear and top.is_dir() else nullcontext():
        entries = [CacheEntry(str(path.relative_to(top)), _size(path), _kept_as(path, top)) for path in _entries(top)]
        for path in (top / entry.name for entry in entries if clear and not entry.kept_as):
            # First, so that a folder that is left half removed is built again.
            (path / ".ready").unlink(missing_ok=True)
            shutil.rmtree(path)
            Path(f"{path}.lock").unlink(missing_ok=True)
    entries.sort(key=lambda entry: (-entry.size_bytes, entry.name))
    return CacheReport(folder=str(top), entries=tuple(entries), cleared=clear)


def _entries(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir() if folder.is_dir() else ():
        if path == cache_dir() / "jobs" and path.is_dir() and not path.is_symlink():
            yield from _entries(path)
        elif not _is_lock(path):
            yield path


def _is_lock(path: Path) -> bool:
    return path.suffix == ".lock" and path.is_file() and not path.stat().st_size


def _kept_as(path: Path, top: Path) -> str | None:
    """The cache may be any folder, so a name alone does not show that nelcraft made an entry."""
    is_installed = _INSTALLED.fullmatch(path.name) and _is_lock(Path(f"{path}.lock"))
    holds_packages = path == top / "jobs" / "uv" and (path / "CACHEDIR.TAG").is_file()
    if (is_installed or holds_packages) and path.is_dir() and not path.is_symlink():
        return None
    known = (reason for pattern, reason in _KEPT.items() if fnmatchcase(str(path.relative_to(top)), pattern))
    return next(known, "not known to be nelcraft's")


def _size(path: Path) -> int:
    """Links are not followed, and a file with several names counts once."""
    walked = () if path.is_symlink() else os.walk(path)
    sizes = {}
    for file in (path, *(Path(folder, name) for folder, _, names in walked for name in names)):
        # A running job may remove a file.
        with suppress(OSError):
            status = file.lstat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
