"""The two small files through which a job on this machine and its study follow each other."""

from pathlib import Path

import msgspec

from nelcraft.documents import Problem
from nelcraft.files import write_atomically

_STATUS, _TASK_LIMIT = ".status.json", ".task_limit"


class Tally(msgspec.Struct):
    """One benchmark. A sample has arrived once it has a grade, or has failed for good."""

    tasks: int
    planned: int
    scored: int = 0
    failed: int = 0
    # How many tasks, from the first on, have all arrived.
    prefix: int = 0


class Status(msgspec.Struct):
    # Of the job that wrote the rows beside it.
    fingerprint: str
    benchmarks: dict[str, Tally] = {}
    # The name in the model's replies.
    answered_by: str | None = None
    slow: str | None = None
    finished: bool = False
    failure: Problem | None = None


def read_status(artifacts: Path) -> Status | None:
    try:
        return msgspec.json.decode((artifacts / _STATUS).read_bytes(), type=Status)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def write_status(artifacts: Path, status: Status) -> None:
    write_atomically(artifacts / _STATUS, msgspec.json.encode(status))


def read_task_limit(artifacts: Path) -> int | None:
    try:
        return int((artifacts / _TASK_LIMIT).read_text())
    except (FileNotFoundError, ValueError):
        return None


def write_task_limit(artifacts: Path, tasks: int | None) -> None:
    """The job starts only the first tasks of a benchmark, and then waits for a higher limit."""
    write_atomically(artifacts / _TASK_LIMIT, str(tasks))
