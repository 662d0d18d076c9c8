"""Writing a new study: its file, the jobs behind it, and the plan."""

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
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import DEFAULT_PROFILE
from nelcraft.config.variables import submit_environment
from nelcraft.launcher.writing.drafts import NewReport
from nelcraft.launcher.writing.suite import SuiteChoice, fitting, listed_names, members_of
from nelcraft.model.problems import RunProblem
from nelcraft.places.prices import Budget, Tariff, require_countable
from nelcraft.serving.model import Model, relative_path_notes
from nelcraft.study import identity
from nelcraft.study.baseline import given_baseline, how_to_go_on, is_whole
from nelcraft.study.drafts import Recipes, catalog_entry, draft_jobs, known_models, site_of
from nelcraft.study.drift import drift_candidates
from nelcraft.study.entries import baseline_entry, candidate_entry, inherited_settings
from nelcraft.study.extensions import Tries
from nelcraft.study.file import FORMAT, SETTINGS, ModelEntry, Study, as_study, parse_entry, study_text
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
    first = baseline_entry(str(baseline), path)
    others = [str(each) for each in ([candidates] if isinstance(candidates, str) else candidates)]
    entries = [first, *map(candidate_entry, others)]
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
    study = inherited_settings(study, path, progress)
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
