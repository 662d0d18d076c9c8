"""The models of a new study, from the words that name them."""

import os
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress, silent
from nelcraft.catalog.lm_eval import PREFIX, TASKS, Recipe
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.launcher.launched import jobs_by_id
from nelcraft.model.run import Run
from nelcraft.readers.search import read_runs
from nelcraft.runner.job import NEUTRAL_SAMPLING
from nelcraft.study import is_study
from nelcraft.study.baseline import grader_of, is_study_folder, manifest_of, own_tasks_of, read_baseline, recipe_of
from nelcraft.study.endpoints import listed_models
from nelcraft.study.file import SETTINGS, ModelEntry, Study, beside, parse_entry, task_files
from nelcraft.study.record import folder_of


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
    other = read_baseline(place, silent).study if is_study(place) or is_study_folder(place) else None
    name = entry.name or (other.baseline.name if other else "baseline")
    return ModelEntry(name=name, run=os.path.abspath(place) if os.path.exists(place) else place)  # noqa: PTH100, PTH110


def _has_run(place: str) -> bool:
    """Whether this is a study, results or an invocation id, rather than a model."""
    if is_study(place) or is_study_folder(place):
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
    origin = read_baseline(beside(path, study.baseline.run), progress)
    runs = origin.runs
    files: tuple[str, ...] = ()
    if other := origin.study:
        found = {key: getattr(other, key) for key, about in SETTINGS.items() if about.affects in ("samples", "request")}
        files = tuple(task_files(other, origin.study_file))
        work = {"benchmarks": other.benchmarks, "tasks": _one_or_all(files)}
        found["include_path"] = other.include_path and beside(origin.study_file, other.include_path)
    else:
        repeats = {
            run.benchmark: len(run.samples) // len(run.tasks) for run in runs if run.seed is not None and run.tasks
        }
        found = {"seed": runs[0].seed, "temperature": runs[0].temperature, "max_output_tokens": runs[0].token_limit}
        manifest = manifest_of(runs[0])[0]
        chosen = {name: value for name, value in manifest.sampling.items() if value != NEUTRAL_SAMPLING.get(name)}
        found["temperature"] = chosen.get("temperature", found["temperature"])
        found |= {name: chosen.get(name) for name in ("top_p", "top_k", "min_p")} | {"context": manifest.context_tokens}
        found["repeats"] = None if study.benchmarks else {name: n for name, n in repeats.items() if n > 1} or None
        names, options = _as_a_study_names(runs)
        found, work = found | options, {"benchmarks": names}
    # The grader that it had, even if that was only the default at the time.
    if len(graders := set(filter(None, map(grader_of, runs)))) == 1 and (study.tasks or not study.benchmarks):
        found["grader"] = graders.pop()
    if not (study.benchmarks or study.tasks or (files and all(Path(each).is_file() for each in files))):
        own, settings = _recovered_tasks(runs, path)
        work["benchmarks"] = tuple(name for name in work["benchmarks"] or () if name not in own)
        found, work = found | settings, work | {"tasks": _one_or_all(tuple(own.values()))}
    defaults = {field.name: field.default for field in msgspec.structs.fields(Study)}
    taken = {key: value for key, value in found.items() if value is not None and getattr(study, key) == defaults[key]}
    return msgspec.structs.replace(study, **taken, **({} if study.benchmarks or study.tasks else work))


def _as_a_study_names(runs: list[Run]) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Their benchmarks, and the options with which lm-eval wrote the prompts of those that are its own."""
    names, options = [], dict[str, Any]()
    for run in runs:
        if (recipe := recipe_of(run)) is None:
            names.append(run.benchmark)
            continue
        known = TASKS.get(run.benchmark)
        names.append(PREFIX + (run.benchmark if known else recipe["task"]))
        usual = known or Recipe(task="")
        options |= {
            name: recipe[name]
            for name in Recipe.__struct_fields__[1:]
            if recipe.get(name) not in (None, getattr(usual, name))
        }
    return tuple(dict.fromkeys(names)), options


def _one_or_all(files: tuple[str, ...]) -> tuple[str, ...] | str | None:
    return files[0] if len(files) == 1 else files or None


def _recovered_tasks(runs: list[Run], path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """For one who has only the runs: files of the user's tasks in them, by benchmark, and their settings."""
    files: dict[str, str] = {}
    settings: dict[str, Any] = {}
    for run in runs:
        if (rows := own_tasks_of(run)) and (planned := manifest_of(run)[1]):
            file = folder_of(path) / "baseline-tasks" / f"{run.path.parent.name}.jsonl"
            write_atomically(file, msgspec.json.Encoder().encode_lines(rows))
            files[run.benchmark] = os.path.relpath(file, path.parent.resolve())
            # The rows hold the system prompt already.
            settings = {"resources_server": planned.settings.get("server"), "system_prompt": None, "columns": None}
            settings["case_sensitive"] = planned.settings.get("verifier", {}).get("case_sensitive")
    return files, settings
