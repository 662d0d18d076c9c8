"""A study on disk: its configs brought up to date with its file, and the jobs that they stand for."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nelcraft.assemble.writing import NewReport, write_drafts
from nelcraft.checkpoints.source import parse_source
from nelcraft.config.yaml_file import load_yaml
from nelcraft.errors import NelcraftError
from nelcraft.progress import Progress
from nelcraft.study.drafts import Drafts, config_path, draft_configs, site_of
from nelcraft.study.file import ModelEntry, Study, beside, read_study
from nelcraft.study.record import (
    Config,
    JobRecord,
    ModelRecord,
    Record,
    folder_of,
    locked,
    read_record,
    write_record,
)

# Settings of the study that no config depends on.
_NOT_IN_CONFIGS = {"baseline", "candidates", "margin", "cap", "max_token_growth", "allow"}
_NOT_IN_CONFIGS |= {"stop_early", "drift", "parallel"}
# Sections of a config that say where and how long it runs. They do not change its samples.
_NOT_IN_SAMPLES = ("execution", "export")
_SAMPLED_BLOCKS, _BLOCK_BYTES = 8, 16_384


@dataclass(frozen=True)
class Job:
    """One config of one model."""

    name: str
    model: str
    is_baseline: bool
    benchmarks: tuple[str, ...]
    config: Path
    # Its name in the record. It changes with any setting that could change a sample.
    key: str
    runs_on_gym: bool


@dataclass
class Workspace:
    path: Path
    study: Study
    jobs: tuple[Job, ...]
    record: Record

    def __post_init__(self) -> None:
        self._edited_at = self._edit_times()

    def is_edited(self) -> bool:
        """Whether the study file or a config has been saved since the study was opened."""
        return self._edit_times() != self._edited_at

    def _edit_times(self) -> list[int]:
        files = self.path, *(job.config for job in self.jobs)
        return [file.stat().st_mtime_ns if file.exists() else 0 for file in files]

    @property
    def folder(self) -> Path:
        return folder_of(self.path)

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(name for job in self.jobs for name in job.benchmarks))

    def jobs_of(self, model: str) -> list[Job]:
        return [job for job in self.jobs if job.model == model]

    def baseline_config(self, job: Job) -> Path | None:
        """The config whose checkpoint must have the same tokenizer and chat template as this job's."""
        if job.is_baseline or "other-setup" in self.study.allow:
            return None
        return next((other.config for other in self.jobs if other.is_baseline), None)

    def entry(self, job: Job) -> JobRecord:
        return self.record.jobs.setdefault(job.key, JobRecord(here=self.study.here))

    def reload(self) -> None:
        self.record = read_record(self.folder)

    def save(self) -> None:
        """Only while the lock is held, and after a `reload` under that lock."""
        write_record(self.folder, self.record)


def open_study(given: str | Path, progress: Progress) -> Workspace:
    """Writes again the configs of those models whose settings have changed. The others are not touched."""
    path = Path(given)
    study, folder = read_study(path), folder_of(path)
    record = read_record(folder)
    weights = {entry.name: _weights(path, entry) for entry in study.models}
    if _outdated(study, path, record) or _reweighted(record, weights):
        with locked(folder, progress):
            record = read_record(folder)
            if outdated := _outdated(study, path, record):
                write_configs(study, path, record, draft_configs(study, path, record.id, outdated), progress)
            for name in _reweighted(record, weights):
                record.models[name].weights = weights[name]
            write_record(folder, record)
    jobs = [
        _job(study, folder, entry, config, record.models[entry.name].weights)
        for entry in study.models
        for config in record.models[entry.name].configs
    ]
    return Workspace(path, study, tuple(jobs), record)


def write_configs(study: Study, path: Path, record: Record, drafts: Drafts, progress: Progress) -> NewReport:
    """Also notes them in `record`. A config that someone has edited is kept under another name."""
    folder = path.with_suffix("")
    files = {config_path(folder, job.name): job.draft for jobs in drafts.jobs.values() for job in jobs}
    ours = {config.digest for model in record.models.values() for config in model.configs}
    for file, draft in files.items():
        if file.exists() and (found := digest(file.read_bytes())) not in {*ours, digest(draft.text.encode())}:
            kept = file.rename(file.with_suffix(f".edited-{found[:6]}"))
            progress(f"warning: {file} was edited, and is now written again from the study; your version is {kept}")
    written = write_drafts(files)
    for entry in (entry for entry in study.models if entry.name in drafts.jobs):
        configs = [
            Config(name=job.name, benchmarks=job.benchmarks, digest=digest(config_path(folder, job.name).read_bytes()))
            for job in drafts.jobs[entry.name]
        ]
        earlier = record.models.get(entry.name)
        weights = _weights(path, entry) or (earlier.weights if earlier else "")
        record.models[entry.name] = ModelRecord(inputs=_inputs(study, path, entry), configs=configs, weights=weights)
    return written


def digest(value: object) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def _outdated(study: Study, path: Path, record: Record) -> list[ModelEntry]:
    def is_current(entry: ModelEntry) -> bool:
        found = record.models.get(entry.name)
        if found is None or found.inputs != _inputs(study, path, entry):
            return False
        return all(config_path(folder_of(path), config.name).exists() for config in found.configs)

    return [entry for entry in study.models if not is_current(entry)]


def _reweighted(record: Record, weights: dict[str, str]) -> list[str]:
    """The models whose files were replaced. Files that were deleted, or were never in reach, change nothing."""
    known = {name: model.weights for name, model in record.models.items()}
    return [name for name, now in weights.items() if now and known.get(name) and now != known[name]]


def _inputs(study: Study, path: Path, entry: ModelEntry) -> str:
    settings = {key: value for key, value in msgspec.to_builtins(study).items() if key not in _NOT_IN_CONFIGS}
    files = [Path(beside(path, name)) for name in (study.tasks, study.model_config) if name]
    contents = [_content(file) for file in files]
    own = [msgspec.to_builtins(entry), entry == study.baseline]
    return digest([settings, own, contents, site_of(study, path).data, str(folder_of(path))])


def _content(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _weights(path: Path, entry: ModelEntry) -> str:
    """A few blocks of each file stand for weights that are too large to hash. A copy gives the same result."""
    source = parse_source(beside(path, entry.model or ""))
    if source.kind not in ("folder", "gguf"):
        return ""
    place = Path(source.location)
    try:
        files = sorted(place.iterdir()) if place.is_dir() else [place]
        parts = [_sampled(file) for file in files if file.is_file() and _is_part_of_a_model(file)]
    except OSError:
        return ""
    return digest(parts) if parts else ""


def _is_part_of_a_model(file: Path) -> bool:
    is_setting = file.name.startswith(("config.", "generation_config.", "tokenizer", "chat_template", "hf_quant"))
    return is_setting or file.suffix.lower() in (".safetensors", ".gguf", ".bin", ".pt")


def _sampled(file: Path) -> tuple[int, str]:
    size = file.stat().st_size

    def blocks() -> Iterable[bytes]:
        with file.open("rb") as stream:
            for index in range(_SAMPLED_BLOCKS):
                stream.seek(size * index // _SAMPLED_BLOCKS)
                yield stream.read(_BLOCK_BYTES)

    return size, digest(b"".join(blocks()))


def _job(study: Study, folder: Path, entry: ModelEntry, config: Config, weights: str) -> Job:
    file = config_path(folder, config.name)
    settings = load_yaml(file)
    if not isinstance(settings, dict):
        raise NelcraftError(f"{file} is no longer a config; delete it, and the study writes it again")
    settings = {key: value for key, value in settings.items() if key not in _NOT_IN_SAMPLES}
    key = f"{config.name}-{digest([settings, weights, study.here])}"
    return Job(
        config.name, entry.name, entry == study.baseline, tuple(config.benchmarks), file, key, "suite" not in settings
    )
