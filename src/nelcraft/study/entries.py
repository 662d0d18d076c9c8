"""The models of a new study, from the words that name them."""

import os
from pathlib import Path

import msgspec

from nelcraft.checkpoints.source import parse_source
from nelcraft.errors import NelcraftError
from nelcraft.execute.launched import jobs_by_id
from nelcraft.harnesses.search import read_runs
from nelcraft.progress import Progress
from nelcraft.study import is_study
from nelcraft.study.baseline import grader_of, read_baseline
from nelcraft.study.endpoints import listed_models
from nelcraft.study.file import SETTINGS, ModelEntry, Study, beside, parse_entry, read_study, task_files


def candidate_entry(text: str) -> ModelEntry:
    entry = parse_entry(text)
    source = parse_source(entry.model or "")
    if source.kind != "endpoint":
        return msgspec.structs.replace(entry, model=source.location)
    served = _only_model_at(source.location)
    return msgspec.structs.replace(entry, served_name=None if served == entry.name else served)


def baseline_entry(text: str, study_file: Path) -> ModelEntry:
    entry = parse_entry(text)
    place = os.path.expanduser(entry.model or "")  # noqa: PTH111 - never raises
    if not _has_run(place):
        return candidate_entry(text)
    if os.path.exists(place) and Path(place).resolve() == study_file.resolve():  # noqa: PTH110 - never raises
        raise NelcraftError(f"{place} cannot be its own baseline. Add the candidate to it, or choose another --output")
    name = entry.name or (read_study(Path(place)).baseline.name if is_study(place) else "baseline")
    return ModelEntry(name=name, run=os.path.abspath(place) if os.path.exists(place) else place)  # noqa: PTH100, PTH110


def _has_run(place: str) -> bool:
    """Whether this is a study, results or an invocation id, rather than a model."""
    if is_study(place):
        return True
    source = parse_source(place)
    if source.kind != "folder" or os.path.exists(Path(place, "config.json")):  # noqa: PTH110 - never raises
        return False
    try:
        return bool(read_runs(place) if os.path.exists(place) else jobs_by_id(place))  # noqa: PTH110 - never raises
    except NelcraftError:
        return False


def _only_model_at(url: str) -> str | None:
    """What a server calls its model, if it has one and says so without a key. Preflight checks the name later."""
    models = listed_models(url, None)
    return str(models[0]["id"]) if len(models) == 1 else None


def inherited_settings(study: Study, path: Path, progress: Progress) -> Study:
    """With a baseline that has run already, each setting that the user left alone becomes the baseline's."""
    if not study.baseline.run:
        return study
    given = beside(path, study.baseline.run)
    runs = read_baseline(given, progress)
    if is_study(given):
        other = read_study(Path(given))
        found = {key: getattr(other, key) for key, about in SETTINGS.items() if about.affects in ("samples", "request")}
        files = tuple(task_files(other, Path(given)))
        work = {"benchmarks": other.benchmarks, "tasks": files[0] if len(files) == 1 else files or None}
        found["include_path"] = other.include_path and beside(Path(given), other.include_path)
    else:
        repeats = {
            run.benchmark: len(run.samples) // len(run.tasks) for run in runs if run.seed is not None and run.tasks
        }
        found = {"seed": runs[0].seed, "temperature": runs[0].temperature, "max_output_tokens": runs[0].token_limit}
        found["repeats"] = None if study.benchmarks else {name: n for name, n in repeats.items() if n > 1} or None
        work = {"benchmarks": tuple(dict.fromkeys(run.benchmark for run in runs))}
    # The grader that it had, even if that was only the default at the time.
    if len(graders := set(filter(None, map(grader_of, runs)))) == 1 and (study.tasks or not study.benchmarks):
        found["grader"] = graders.pop()
    defaults = {field.name: field.default for field in msgspec.structs.fields(Study)}
    taken = {key: value for key, value in found.items() if value is not None and getattr(study, key) == defaults[key]}
    return msgspec.structs.replace(study, **taken, **({} if study.benchmarks or study.tasks else work))
