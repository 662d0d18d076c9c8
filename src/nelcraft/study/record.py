"""What a study has written and started so far. Only nelcraft edits this file."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes, write_atomically
from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import ENGINES
from nelcraft.model.drift import CandidateDrift
from nelcraft.places.place import JobRecord
from nelcraft.places.prices import Tariff
from nelcraft.runner.job import REQUEST_FORMAT
from nelcraft.runner.meter import Usage

FORMAT = 2
RECORD = "record.json"
_LOCK = ".lock"
_STOP = ".stop"
_MOST_BYTES = 50_000_000
# Those of a record that names none.
_FIRST_IMAGES = {"vllm": "vllm/vllm-openai:v0.26.0", "sglang": "lmsysorg/sglang:v1.0.1"}


class JobFiles(msgspec.Struct, kw_only=True):
    """What the study wrote for one job."""

    name: str
    benchmarks: list[str]
    # Of its launcher config, to notice that someone has edited it since. Empty if it has none.
    digest: str
    # Whether it has a job for the runner.
    has_job: bool = False


class ModelRecord(msgspec.Struct, kw_only=True):
    # A hash of all that its jobs were made from.
    inputs: str = ""
    configs: list[JobFiles] = []
    # What its samples are filed under. It changes when one of the next two does.
    weights: str = ""
    # As last seen: a hash of its files or `ID@REVISION`, and the files' sizes and times on a cluster.
    content: str = ""
    stamp: str = ""
    # Of its weights, which may be out of reach or deleted later.
    size_bytes: int | None = None
    # As the study file names it.
    location: str = ""
    # It is graded against the baseline's replies, so its jobs change with the baseline's.
    takes_references: bool = False


class EndpointRecord(msgspec.Struct, kw_only=True):
    # What the server listed before its first sample, and at the last launch.
    first_served: str | None = None
    serves_now: str | None = None
    addresses: list[str] = []


class DriftRecord(msgspec.Struct, kw_only=True):
    # A hash of the two models.
    models: str
    summary: str
    alarm: bool
    # Null if it could not be measured, or if only the summary was kept.
    figures: CandidateDrift | None = None


class Account(msgspec.Struct, kw_only=True):
    """What one run has spent. It stays when the study's settings change."""

    # The key of the job that last ran there.
    job: str
    tariff: Tariff
    seconds: float = 0
    gpu_seconds: float = 0
    usage: Usage = msgspec.field(default_factory=Usage)


class StudyRecord(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    # Tells this study's folder on the cluster from those of others.
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))
    models: dict[str, ModelRecord] = {}
    # By the job's name and a hash of its settings, so that undoing an edit finds the old samples again.
    jobs: dict[str, JobRecord] = {}
    # The time in which the study's jobs ran, and their spending by `Allowance.account`.
    seconds: float = 0
    accounts: dict[str, Account] = {}
    # The study as it was last launched, so that its folder alone can serve as a baseline.
    launched: dict[str, Any] = {}
    drift: dict[str, DriftRecord] = {}
    endpoints: dict[str, EndpointRecord] = {}
    # As in a job. All of a study's models get requests of one form.
    request_format: int = REQUEST_FORMAT
    left_out: list[str] = []
    # The YAML, Python and data files of the user's own lm-eval tasks.
    task_sources: list[str] = []
    # It began before there was a choice of graders, and its replies have not been graded again since.
    grades_as_text: bool = False
    # The engines' default images when the study began. It keeps them, so that a newer nelcraft keeps its samples.
    images: dict[str, str] = msgspec.field(
        default_factory=lambda: {name: engine.image for name, engine in ENGINES.items() if engine.package}
    )

    def started(self, job_name: str) -> list[JobRecord]:
        """That job's runs, with any settings."""
        own = (entry for key, entry in self.jobs.items() if key.rpartition("-")[0] == job_name)
        return [entry for entry in own if entry.run or entry.canary or entry.submitting]

    def has_run(self, model: str) -> bool:
        return any(self.started(files.name) for files in self.models.get(model, ModelRecord()).configs)


def folder_of(study_file: Path) -> Path:
    """Where the study keeps its jobs, its record and its reports."""
    return study_file.parent.resolve() / study_file.stem


def read_record(folder: Path) -> StudyRecord:
    path = folder / RECORD
    if not path.exists():
        return StudyRecord()
    try:
        data = msgspec.json.decode(read_bytes(path, _MOST_BYTES), type=dict)
        require_known(data.get("format"), FORMAT, path)
        return msgspec.convert({"format": 1, "images": _FIRST_IMAGES, "grades_as_text": True} | data, StudyRecord)
    except msgspec.DecodeError as error:
        raise NelcraftError(
            f"{path} is damaged ({error}). Restore it from a backup; if you delete it, the study starts again"
        ) from None


def write_record(folder: Path, record: StudyRecord) -> None:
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
