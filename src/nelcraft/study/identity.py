"""What makes a study's model, or one of its jobs, the same as before."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.catalog.benchmarks import GDPVAL, SETS
from nelcraft.checkpoints.fingerprint import content_hash, hub_revision
from nelcraft.config.yaml_file import compose_yaml, load_yaml
from nelcraft.runner.job import REMOTE_CODE_FLAG
from nelcraft.study.drafts import can_be_pinned, site_of
from nelcraft.study.file import SETTINGS, ModelEntry, Study, beside, task_files
from nelcraft.study.record import ModelRecord, StudyRecord, folder_of

# Sections of a config that say where and how long it runs. They do not change its samples.
_NOT_IN_SAMPLES = ("execution", "export")


def digest(value: object) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def contents_of(study: Study, path: Path, record: StudyRecord, progress: Progress) -> dict[str, str]:
    """By model: a hash of its files, or `ID@REVISION`. Empty for an endpoint, and for files that are out of reach."""

    def content(entry: ModelEntry) -> str:
        source, known = entry.source(path), record.models.get(entry.name, ModelRecord()).content
        if source.kind != "hub":
            return "" if source.kind == "endpoint" else content_hash(source, progress)
        if known.startswith(f"{source.location}@") and can_be_pinned(study, path, entry):
            return known
        return f"{source.location}@{revision}" if (revision := hub_revision(source)) else ""

    return {entry.name: content(entry) for entry in study.models}


def note_contents(study: Study, record: StudyRecord, contents: Mapping[str, str]) -> bool:
    """Returns whether the record has changed. Files that were deleted, or were never in reach, change nothing."""
    before = msgspec.json.encode(record.models)
    for entry in study.models:
        model, now = record.models.setdefault(entry.name, ModelRecord()), contents[entry.name]
        if not now and model.location not in ("", entry.model):
            model.weights = model.content = model.stamp = ""
            model.size_bytes = None
        # Samples that were made before the content could be seen are taken to be of this content.
        if now and now != model.content and (model.content or not record.has_run(entry.name)):
            model.weights = now
        model.content, model.location = now or model.content, entry.model or ""
    return msgspec.json.encode(record.models) != before


def settings_of(study: Study, path: Path, entry: ModelEntry) -> list[object]:
    """All that the user gave, and that a model's jobs are made from."""
    given = msgspec.to_builtins(study)
    settings = {name: value for name, value in given.items() if SETTINGS[name].affects != "verdict"}
    files = [Path(beside(path, name)) for name in (*task_files(study, path), study.model_config) if name]
    own = [msgspec.to_builtins(entry), entry == study.baseline]
    return [settings, own, list(map(_content, files)), site_of(study, path).data]


def inputs_of(study: Study, path: Path, entry: ModelEntry, record: StudyRecord) -> str:
    has_gdpval = any(GDPVAL in SETS.get(name, [name.lower()]) for name in study.benchmarks)
    # Only a config for this machine names the study's own folder.
    folder = str(folder_of(path)) if study.here and has_gdpval else None
    noted = [record.models[entry.name].weights, record.request_format, record.left_out]
    if study.tasks and not record.grades_as_text:
        noted.append("graders")
    if record.models[entry.name].takes_references:
        baseline = study.baseline
        noted += [msgspec.to_builtins(baseline), record.models[baseline.name].weights if baseline.model else ""]
    sources = (_content(Path(file)) for file in record.task_sources)
    return digest([*settings_of(study, path, entry), folder, *noted, *sources])


def of_config(file: Path, weights: str, here: bool, *, with_paths: bool = False) -> str:
    """Changes with any setting of a config that could change a sample."""
    settings = load_yaml(file)
    if not isinstance(settings, dict):
        raise NelcraftError(f"{file} is no longer a config; delete it, and the study writes it again")
    settings = {key: value for key, value in settings.items() if key not in _NOT_IN_SAMPLES}
    if here and weights and not with_paths and isinstance(settings.get("deployment"), dict):
        settings["deployment"] |= {"checkpoint_path": None, "model_file": None}
    return digest([settings, weights, here])


def is_served_alike(one: str, other: str, here: bool) -> bool:
    """Whether a study's two configs differ only in trusting the checkpoint's Python, or in an unused image."""

    def plain(text: str) -> object:
        settings = compose_yaml(REMOTE_CODE_FLAG.sub("", text), "a config").plain()
        server = settings.get("deployment", {})
        # A study's commands follow from its other settings.
        server |= dict.fromkeys(["base_command", "command", *["image"] * here])
        server["extra_args"] = (server.get("extra_args") or "").split()
        return {key: value for key, value in settings.items() if key not in _NOT_IN_SAMPLES}

    return plain(one) == plain(other)


def _content(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
