"""The steps that spend nothing, on each job of a study: the dry run, preflight and the rehearsal."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.base.documents import Document
from nelcraft.base.progress import Progress
from nelcraft.catalog.benchmarks import GDPVAL
from nelcraft.config.variables import listed_variables, submit_environment
from nelcraft.launcher.launch import LaunchReport, launch
from nelcraft.launcher.preflight.run import PreflightReport
from nelcraft.launcher.rehearsal.run import RehearsalReport, rehearse
from nelcraft.launcher.writing.drafts import write_drafts
from nelcraft.model.problems import RunProblem, has_error
from nelcraft.places.place import StudyJob
from nelcraft.study.drafts import config_path, draft_jobs
from nelcraft.study.readiness import LaunchOptions, check_models, probe, which_variables_are_set
from nelcraft.study.workspace import Workspace, open_study


@dataclass(frozen=True, kw_only=True)
class ConfigTrial:
    """One of the last three is set."""

    config: str
    passed: bool
    dry_run: LaunchReport | None = None
    preflight: PreflightReport | None = None
    rehearsal: RehearsalReport | None = None


@dataclass(frozen=True, kw_only=True)
class StudyTrials(Document):
    study: str
    passed: bool
    configs: tuple[ConfigTrial, ...]
    # In a dry run: warnings of what would stop a candidate at its launch, and what could not be checked.
    problems: tuple[RunProblem, ...] = ()
    notes: tuple[str, ...] = ()


def dry_run_study(study: str | Path, *, env_file: str | None, progress: Progress) -> StudyTrials:
    workspace, found = open_study(study, progress), []
    for job in workspace.jobs:
        if job.config:
            report = launch(job.file, dry_run=True, here=workspace.study.here, env_file=env_file, progress=progress)
        else:
            report = _without_a_launcher(job, which_variables_are_set(job, submit_environment(env_file), here=True))
        found.append(ConfigTrial(config=str(job.file), passed=report.passed, dry_run=report))
    problems, notes = check_models(workspace.study, workspace.path)
    trials = replace(_together(study, found), problems=tuple(problems), notes=tuple(notes))
    return replace(trials, passed=trials.passed and not has_error(problems))


def _without_a_launcher(job: StudyJob, variables: Mapping[str, bool]) -> LaunchReport:
    """The job was checked when it was written."""
    return LaunchReport(
        passed=True,
        step="dry-run",
        config=str(job.file),
        here=True,
        missing_variables=tuple(name for name, is_set in variables.items() if not is_set),
        summary={"benchmarks": ", ".join(job.benchmarks), "variables": listed_variables(variables) or "none"},
        findings=(),
    )


def preflight_study(study: str | Path, *, env_file: str | None, timeout: float, progress: Progress) -> StudyTrials:
    workspace, options = open_study(study, progress), LaunchOptions(env_file=env_file)
    workspace.fetch_tasks(progress, env_file)
    reports = [probe(workspace, job, options, timeout, progress) for job in workspace.jobs]
    return _together(study, [ConfigTrial(config=each.config, passed=each.passed, preflight=each) for each in reports])


def rehearse_study(study: str | Path, *, output_dir: str, level: float, progress: Progress) -> StudyTrials:
    """Only the first model's jobs: the others differ in the model alone, which a rehearsal replaces."""
    workspace, found = open_study(study, progress), []
    first = workspace.study.models[0]
    for job in workspace.jobs_of(first.name):
        if job.name not in (first.file_name, f"{first.file_name}_{GDPVAL}"):
            progress(f"{job.file} does not run on Gym, so it cannot be rehearsed")
            continue
        config = job.config or _config_to_rehearse(workspace, job, Path(output_dir), progress)
        report = rehearse(config, output_dir=output_dir, level=level, progress=progress)
        found.append(ConfigTrial(config=str(config), passed=report.passed, rehearsal=report))
    return _together(study, found)


def _config_to_rehearse(workspace: Workspace, job: StudyJob, folder: Path, progress: Progress) -> Path:
    """A rehearsal goes through the launcher, so a job for this machine gets a config for that alone."""
    study, first = workspace.study, workspace.study.models[0]
    drafts = draft_jobs(study, workspace.path, workspace.record, [first], progress, configs_in=folder)
    write_drafts({(config := config_path(folder, job.name)): drafts.jobs[first.name][0].draft})
    return config


def _together(study: str | Path, found: list[ConfigTrial]) -> StudyTrials:
    return StudyTrials(
        study=str(study), passed=bool(found) and all(each.passed for each in found), configs=tuple(found)
    )
