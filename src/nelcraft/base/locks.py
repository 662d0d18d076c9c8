"""File locks: one that does not wait in silence, and one that says whether a folder is in use."""

import fcntl
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress

_IN_USE = ".nelcraft-in-use.lock"


@contextmanager
def locked(path: Path, holder: str, progress: Progress) -> Iterator[None]:
    """Hold the lock at `path`. If it is taken, say that we are waiting for `holder`, and wait."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        progress(f"waiting for {holder} (lock: {path})")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@functools.cache
def keep_in_use(folder: Path) -> None:
    """Hold off `unused` until this process ends. Any number of processes may do so at once."""
    # A cache that is read-only, or on a file system without locks, still works, and `unused` fails there too.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        fcntl.flock(os.open(folder / _IN_USE, os.O_RDONLY | os.O_CREAT, 0o666), fcntl.LOCK_SH)


@contextmanager
def unused(folder: Path) -> Iterator[None]:
    """Refuse if a process keeps the folder in use. One that starts meanwhile waits."""
    with (folder / _IN_USE).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NelcraftError(f"a running nelcraft command uses {folder}; try again when it has ended") from None
        yield
