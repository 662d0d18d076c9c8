"""Taking a file lock without waiting in silence."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nelcraft.progress import Progress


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
