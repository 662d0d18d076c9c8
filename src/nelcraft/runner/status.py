"""The two small files through which a job and its study follow each other."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.files import write_atomically

_STATUS, _TASK_LIMIT = ".status.json", ".task_limit"


class Tally(msgspec.Struct):
    """One benchmark. A sample has arrived once it has a grade, or has failed for good."""

    tasks: int
    planned: int
    scored: int = 0
    failed: int = 0
    # How many tasks, from the first on, have all arrived.
    prefix: int = 0
    # It has failed, and the job goes on without it.
    is_given_up: bool = False


class Status(msgspec.Struct):
    # Of the job that wrote the rows beside it.
    fingerprint: str
    benchmarks: dict[str, Tally] = {}
    # The name in the model's replies.
    answered_by: str | None = None
    slow: str | None = None
    finished: bool = False
    failure: Problem | None = None
    # The look, by its place in SHARES, at which the job took its verdict to be known and stopped itself.
    stopped_at: int | None = None


def read_status(artifacts: Path) -> Status | None:
    try:
        return msgspec.json.decode((artifacts / _STATUS).read_bytes(), type=Status)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def write_status(artifacts: Path, status: Status) -> None:
    write_atomically(artifacts / _STATUS, msgspec.json.encode(status))


def read_task_limit(artifacts: Path) -> dict[str, int]:
    try:
        return msgspec.json.decode((artifacts / _TASK_LIMIT).read_bytes(), type=dict[str, int])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def write_task_limit(artifacts: Path, tasks: Mapping[str, int] | None) -> None:
    """The job starts only the first tasks of these benchmarks, and then waits for a higher limit."""
    write_atomically(artifacts / _TASK_LIMIT, msgspec.json.encode(tasks or {}))
