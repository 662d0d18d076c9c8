"""What a study has written and started so far. Only nelcraft edits this file."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from nelcraft.documents import Problem
from nelcraft.errors import NelcraftError
from nelcraft.files import read_bytes, write_atomically
from nelcraft.formats import require_known
from nelcraft.progress import Progress

FORMAT = 1
RECORD = "record.json"
_LOCK = ".lock"
_STOP = ".stop"
_MOST_BYTES = 50_000_000

Stage = Literal["canary", "run"]


class Config(msgspec.Struct, kw_only=True):
    """A config that the study wrote."""

    name: str
    benchmarks: list[str]
    # To notice that someone has edited it since.
    digest: str


class ModelRecord(msgspec.Struct, kw_only=True):
    # A hash of all that its configs were made from.
    inputs: str
    configs: list[Config]
    # A hash of samples of its files, from the last time that they could be read.
    weights: str = ""


class Submission(msgspec.Struct, kw_only=True):
    """Saved before a submit starts, so that a job whose id was never saved can be found on the cluster."""

    stage: Stage
    user: str
    host: str
    output_dir: str
    # The folders that were there already.
    earlier: list[str]


class JobRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The runs of one config with one set of settings."""

    # Invocation ids. On this machine, `run` is a folder inside the study's.
    canary: str | None = None
    run: str | None = None
    here: bool = False
    submitting: Submission | None = None
    canary_passed: bool = False
    # How often it was resumed, and the samples that it had at the last time.
    resumes: int = 0
    samples_at_resume: int = 0
    # The copy of a finished run on this machine.
    copy: str | None = None
    # Why it cannot go on. The next `launch` tries again.
    failure: Problem | None = None
    # Its settings were edited, and its jobs have been cancelled.
    retired: bool = False


class DriftRecord(msgspec.Struct, kw_only=True):
    # A hash of the two models.
    models: str
    summary: str
    alarm: bool


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    # Tells this study's folder on the cluster from those of others.
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))
    models: dict[str, ModelRecord] = {}
    # By the job's name and a hash of its settings, so that undoing an edit finds the old samples again.
    jobs: dict[str, JobRecord] = {}
    drift: dict[str, DriftRecord] = {}


def folder_of(study_file: Path) -> Path:
    """Where the study keeps its configs, its record and its reports."""
    return study_file.parent.resolve() / study_file.stem


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    if not path.exists():
        return Record()
    try:
        data = msgspec.json.decode(read_bytes(path, _MOST_BYTES), type=dict)
        require_known(data.get("format"), FORMAT, path)
        return msgspec.convert(data, Record)
    except msgspec.DecodeError as error:
        raise NelcraftError(
            f"{path} is damaged ({error}). Restore it from a backup; if you delete it, the study starts again"
        ) from None


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / RECORD, msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[int]:
    """The right to change the record. A child process that is given the descriptor keeps the lock until it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for another command on this study (lock: {folder / _LOCK})")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def request_stop(folder: Path) -> None:
    """Ends every `launch` of this study that is running now, and no later one."""
    write_atomically(folder / _STOP, secrets.token_hex(8))


def last_stop(folder: Path) -> str:
    """Changes with each `request_stop`."""
    return (folder / _STOP).read_text() if (folder / _STOP).exists() else ""
