"""The folder of a job on this machine, which tells whether the job is running or finished, and can stop it."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.model.manifest import JOB_LOCK

_STOP_REQUEST = ".stop"
# The processes of a command that was just killed may need a few seconds to end.
_SECONDS_TO_END = 6


class AlreadyRunning(NelcraftError):
    """Another command is running the same job."""


def new_job_folder(parent: Path, run: str, job_name: str) -> Path:
    return laid_out(parent.absolute() / f"{datetime.now():%Y%m%d_%H%M%S}-{run}" / f"{job_name}.0")


def laid_out(folder: Path) -> Path:
    """Like the launcher's."""
    for name in ("artifacts", "logs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return folder


def is_finished(folder: Path) -> bool:
    """The evaluator writes this file last, and only after a success."""
    return (folder / "artifacts" / "results.yml").exists()


def is_running(folder: Path) -> bool:
    try:
        with (folder / JOB_LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


@contextmanager
def occupied(folder: Path) -> Iterator[int]:
    """Mark the job as running. Any process that is given the file descriptor keeps that mark until it ends."""
    deadline = time.monotonic() + _SECONDS_TO_END
    with (folder / JOB_LOCK).open("ab") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise AlreadyRunning(
                        f"this job is already running in {folder}; follow it with `nelcraft check`, "
                        "or end it with `nelcraft stop`"
                    ) from None
                time.sleep(0.1)
        (folder / _STOP_REQUEST).unlink(missing_ok=True)
        yield lock.fileno()


def ran_here(path: Path) -> list[Path]:
    """The folders of jobs on this machine that a path is, or holds."""
    return [
        lock.parent for lock in (*path.glob(JOB_LOCK), *path.glob(f"*/{JOB_LOCK}")) if (lock.parent / "logs").is_dir()
    ]


def request_stop(folder: Path) -> None:
    """Ask the command that runs this job to stop it. `is_running` says when it has."""
    (folder / _STOP_REQUEST).touch()


def stop_requested(folder: Path) -> bool:
    return (folder / _STOP_REQUEST).exists()
