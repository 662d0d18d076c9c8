"""Writing a new study: its models from the words that name them, its file, the jobs behind it, and the plan."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt
from nelcraft.catalog import lm_eval
from nelcraft.catalog.benchmarks import DEFAULT_SET, SETS, Benchmark
from nelcraft.catalog.lm_eval import PREFIX, TASKS, Recipe
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import DEFAULT_PROFILE
from nelcraft.config.variables import submit_environment
from nelcraft.launcher.launched import jobs_by_id
from nelcraft.launcher.writing.drafts import NewReport
from nelcraft.launcher.writing.suite import SuiteChoice, fitting, listed_names, members_of
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.places.prices import Budget, Tariff, require_countable
from nelcraft.readers.search import read_runs
from nelcraft.runner.job import NEUTRAL_SAMPLING
from nelcraft.serving.model import Model, relative_path_notes
from nelcraft.study import identity, is_study
from nelcraft.study.baseline import (
    given_baseline,
    grader_of,
    how_to_go_on,
    is_study_folder,
    is_whole,
    manifest_of,
    own_tasks_of,
    read_baseline,
    recipe_of,
)
from nelcraft.study.drafts import Recipes, catalog_entry, draft_jobs, known_models, site_of
from nelcraft.study.drift import drift_candidates
from nelcraft.study.endpoints import listed_models
from nelcraft.study.extensions import Tries
from nelcraft.study.file import (
    FORMAT,
    SETTINGS,
    ModelEntry,
    Study,
    as_study,
    beside,
    parse_entry,
    study_text,
    task_files,
)
from nelcraft.study.plan import Plan, plan_study
from nelcraft.study.readiness import check_models, which_variables_are_set
from nelcraft.study.record import FORMAT as RECORD_FORMAT
from nelcraft.study.record import folder_of, locked, read_record, write_record
from nelcraft.study.workspace import brought_up_to_date, open_study, write_jobs
from nelcraft.tasks.own_tasks import listed_files


@dataclass(frozen=True, kw_only=True)
class NewStudyReport(NewReport):
    study: str
    plan: Plan
    # Warnings of what would stop a candidate at its launch.
    problems: tuple[RunProblem, ...] = ()
    # The variables that the jobs need, and whether the environment or `.env` has each.
    variables: dict[str, bool] = field(default_factory=dict)


def new_study(
    benchmarks: str | Sequence[str] = (),
    output: str | Path = "study.yaml",
    *,
    baseline: str | Path,
    candidates: Sequence[str | Path],
    margin: float | str,
    without: Sequence[str] = (),
    model: Model = Model(),  # noqa: B008 - frozen
    settings: Mapping[str, object] | None = None,
    force: bool = False,
    progress: Progress = silent,
    **more: Any,
) -> NewStudyReport:
    """Write a study and its jobs, and return the plan. Nothing is launched.

    A model is `[NAME=]MODEL [ENGINE FLAGS]`; the baseline may also be an earlier run or study.
    `model` holds the options that all models share, such as the temperature. `more` takes any key of the study file.
    """
    path, here = Path(output), bool(more.get("here"))
    _check_usage(path, model, force=force)
    # A shell turns "$5" into nothing, which would count as no budget.
    Budget.parse(more.get("budget"))
    first = _baseline_entry(str(baseline), path)
    others = [str(each) for each in ([candidates] if isinstance(candidates, str) else candidates)]
    entries = [first, *map(_candidate_entry, others)]
    site = more.get("site") or (DEFAULT_PROFILE if DEFAULT_PROFILE.exists() else None)
    names_a_cluster = site or any(key.startswith("cluster.") for key in settings or ())
    is_here_by_default = not (here or names_a_cluster) and all(_is_a_file_here(entry) for entry in entries)
    here = more["here"] = here or is_here_by_default
    if more.get("parallel") and not here:
        raise NelcraftError("--parallel goes with --here; on a cluster, all models run at once")
    if here:
        entries = [_movable(entry, text, path) for entry, text in zip(entries, [str(baseline), *others], strict=True)]
    files = {"model_config": more.get("model_config") or model.config_json}
    files |= {"site": site, "include_path": more.get("include_path")}
    data = {key: value for key, value in vars(model).items() if key in SETTINGS} | more
    data |= {key: _from_study(path, file) for key, file in files.items()}
    data |= {"tasks": [_from_study(path, file) for file in listed_files(more.get("tasks"))]}
    data |= {"format": FORMAT, "baseline": entries[0], "candidates": entries[1:], "margin": margin}
    data |= {"benchmarks": listed_names(benchmarks)}
    data |= {"site_settings": settings} if settings else {}
    study = as_study(msgspec.json.decode(msgspec.json.encode(data)), "what you gave")
    study = _inherited_settings(study, path, progress)
    study, notes = _with_chosen_benchmarks(study, path, listed_names(without))
    notes += ["there is no site profile, so the study runs on this machine"] * is_here_by_default
    # A cluster's study holds absolute paths, so only the words that were typed show which ones were relative.
    for text in () if here else [str(baseline), *others] if first.model else others:
        notes += relative_path_notes(parse_entry(text).model or "")
    if drift_candidates(study):
        notes.append(
            "before a model's first task, the launch compares its token probabilities with the baseline's, which can "
            "reveal a broken checkpoint; --no-drift skips that"
        )
    return _write(study, path, list(dict.fromkeys(notes)), progress)


def _check_usage(path: Path, model: Model, *, force: bool) -> None:
    if path.suffix != ".yaml":
        raise NelcraftError(f"{path}: the name of a study file must end in .yaml")
    if not force and (path.exists() or path.is_symlink()):
        raise NelcraftError(f"{path} exists. Edit it, choose another --output, or replace it with --force")
    if folder_of(path).exists() and not folder_of(path).is_dir():
        raise NelcraftError(
            f"the study needs the folder {folder_of(path)}, but that is a file; choose another --output"
        )
    if model.checkpoint or model.endpoint or model.name:
        raise NelcraftError("a study takes its models from --baseline and --candidate, each as [NAME=]MODEL")


def _is_a_file_here(entry: ModelEntry) -> bool:
    """Or needs no server of ours."""
    return not entry.model or entry.is_endpoint or os.path.exists(entry.model)  # noqa: PTH110 - never raises


def _movable(entry: ModelEntry, typed: str, path: Path) -> ModelEntry:
    """A model that lies with its study, or was given by a relative path, is named from there, so both can be moved."""
    place, home = Path(entry.model or ""), path.parent.resolve()
    if not place.is_absolute() or (str(parse_entry(typed).model).startswith(("/", "~")) and home not in place.parents):
        return entry
    relative = os.path.relpath(place, home)
    return msgspec.structs.replace(entry, model=relative if relative.startswith("../") else f"./{relative}")


def _from_study(path: Path, file: str | Path | None) -> str | None:
    if file is None:
        return None
    given = Path(file).expanduser()
    if not given.exists():
        raise NelcraftError(f"{file} does not exist")
    return str(given) if given.is_absolute() else os.path.relpath(given, path.parent.resolve())


def _with_chosen_benchmarks(study: Study, path: Path, without: Sequence[str]) -> tuple[Study, list[str]]:
    """Sets become their members, less those that cannot run. A benchmark that was named is refused instead."""

    def members(names: Sequence[str]) -> list[str]:
        every = members_of(member for name in names for member in lm_eval.SETS.get(name, [name]))
        return list(dict.fromkeys(known.name if (known := catalog_entry(name)) else name for name in every))

    default = DEFAULT_SET if site_of(study, path).get("judge.url") else lm_eval.DEFAULT_SET
    wanted = study.benchmarks or ([] if study.tasks else [default])
    names, named = members(wanted), members([name for name in wanted if name not in SETS])
    without = [lm_eval.PREFIX + name if lm_eval.PREFIX + name in names else name for name in without]
    if strays := [name for name in without if not set(members([name])) & set(names)]:
        raise NelcraftError(f"--without {excerpt(strays[0])}: that is not among the benchmarks ({', '.join(names)})")
    names = [name for name in names if name not in members(without)]
    known = [each for each in map(catalog_entry, names) if each]
    notes = {each.name: why for each in known if each.name not in named and (why := _not_by_default(each, study))}
    left_out = [f"{name} is left out: {why}" for name, why in notes.items()]
    if known:
        inputs = Inputs()
        model, *_ = known_models(study, path, study.models, Inputs(), Recipes(None, False, [])).values()
        kept, more = fitting(
            SuiteChoice([each for each in known if each.name not in notes], True, named), model, inputs
        )
        inputs.settle()
        names = [name for name in names if not catalog_entry(name) or name in [each.name for each in kept]]
        left_out += more
    if not names and not study.tasks:
        raise NelcraftError("\n  ".join(["no benchmark is left to run; name one, or give --tasks FILE", *left_out]))
    if wanted == [lm_eval.DEFAULT_SET] and not study.benchmarks:
        left_out.append(
            f"you named no benchmark, so the study has the set `{default}` from lm-evaluation-harness, which needs no "
            "key, judge or sandbox. The sets `openllm` and `leaderboard` are those on model cards"
        )
    return msgspec.structs.replace(study, benchmarks=tuple(names)), left_out


def _not_by_default(benchmark: Benchmark, study: Study) -> str | None:
    if benchmark.gym is None:
        return "Gym does not have it, so it runs only on a cluster" if study.here else None
    if benchmark.gym.runs_code and not study.run_model_code:
        return "it runs the model's code without a sandbox; --run-model-code allows that"
    return None


def _write(study: Study, path: Path, notes: list[str], progress: Progress) -> NewStudyReport:
    folder = folder_of(path)
    if path.is_file() and read_record(folder).format < RECORD_FORMAT:
        # The samples of a stored study are migrated by the settings that they were made with.
        with suppress(NelcraftError):
            open_study(path, progress)
    fresh = read_record(folder)
    fresh.grades_as_text = False
    contents = identity.contents_of(study, path, fresh, progress)
    identity.note_contents(study, fresh, contents)
    drafts = draft_jobs(study, path, fresh, study.models, progress)
    tariffs = [
        Tariff.of(job.job, job.benchmarks, gpus=int(not entry.is_endpoint))
        for entry in study.models
        for job in drafts.jobs[entry.name]
    ]
    require_countable(Budget.parse(study.budget), study.prices, tariffs)
    names = [name for job in next(iter(drafts.jobs.values())) for name in job.benchmarks]
    job, tasks = drafts.jobs[study.models[0].name][0].job, drafts.recipes.gym.task_files if drafts.recipes.gym else {}
    given = given_baseline(study, path, names, job, tasks, progress) if study.baseline.run else []
    if partial := [run for run in given if not (study.baseline.model or is_whole(run, study))]:
        notes.append(
            f"only an early verdict is possible, which is less likely than the chance above: {how_to_go_on(partial)}"
        )
    problems, unknown = check_models(study, path)
    # Written down, so that a candidate that is added later gets the same context as the others.
    study = msgspec.structs.replace(study, context=min(each.context for each in drafts.models.values()) or None)
    text, environment = study_text(study), submit_environment()
    if redact(text) != text:
        raise NelcraftError("an option holds what looks like a key, which would be saved in the study; keys go in .env")
    with locked(folder, progress):
        record = msgspec.structs.replace(brought_up_to_date(study, path, contents, progress), id=fresh.id)
        record.grades_as_text = False
        written = write_jobs(study, path, record, drafts, progress)
        write_record(folder, record)
        if path.is_file() and (old := path.read_bytes()) != text.encode():
            (kept := path.with_suffix("") / f"replaced-{identity.digest(old)[:6]}.txt").write_bytes(old)
            notes.append(f"{path} is replaced, with any edits that you made to it; the old text is in {kept}")
        write_atomically(path, text)
    written = replace(written, notes=(*notes, *unknown, *written.notes))
    workspace = open_study(path, progress)
    extensions = max(each.extensions for each in map(Tries(workspace).schedule, workspace.study.candidates))
    plan = plan_study(study, drafts, site_of(study, path), given, extensions)
    found = (which_variables_are_set(job, environment, here=study.here) for job in workspace.jobs)
    variables = dict(sorted(each for some in found for each in some.items()))
    return NewStudyReport(**vars(written), study=str(path), plan=plan, problems=tuple(problems), variables=variables)


def _candidate_entry(text: str) -> ModelEntry:
    entry = parse_entry(text)
    source = parse_source(entry.model or "")
    if source.kind != "endpoint":
        return msgspec.structs.replace(entry, model=source.location)
    served = _only_model_at(source.location)
    return msgspec.structs.replace(entry, served_name=None if served == entry.name else served)


def _baseline_entry(text: str, study_file: Path) -> ModelEntry:
    entry = parse_entry(text)
    place = os.path.expanduser(entry.model or "")  # noqa: PTH111 - never raises
    if not _has_run(place):
        return _candidate_entry(text)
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


def _inherited_settings(study: Study, path: Path, progress: Progress) -> Study:
    """With a baseline that has run already, each setting that the user left alone becomes the baseline's."""
    if not study.baseline.run:
        return study
    reused = read_baseline(beside(path, study.baseline.run), progress)
    runs = reused.runs
    files: tuple[str, ...] = ()
    if other := reused.study:
        found = {key: getattr(other, key) for key, about in SETTINGS.items() if about.affects in ("samples", "request")}
        files = tuple(task_files(other, reused.study_file))
        work = {"benchmarks": other.benchmarks, "tasks": _one_or_all(files)}
        found["include_path"] = other.include_path and beside(reused.study_file, other.include_path)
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
