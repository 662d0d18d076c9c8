"""The steps that spend nothing, on each config of a study: the dry run, preflight and the rehearsal."""

from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.documents import Document
from nelcraft.execute.launch import LaunchReport, launch
from nelcraft.execute.preflight.engine import PreflightReport, preflight
from nelcraft.execute.rehearsal.run import RehearsalReport, rehearse
from nelcraft.model.problems import RunProblem
from nelcraft.progress import Progress
from nelcraft.study.readiness import compare_model_files
from nelcraft.study.workspace import open_study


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
        report = launch(job.config, dry_run=True, here=workspace.study.here, env_file=env_file, progress=progress)
        found.append(ConfigTrial(config=str(job.config), passed=report.passed, dry_run=report))
    problems, notes = compare_model_files(workspace.study, workspace.path)
    return replace(_together(study, found), problems=tuple(problems), notes=tuple(notes))


def preflight_study(study: str | Path, *, env_file: str | None, timeout: float, progress: Progress) -> StudyTrials:
    workspace, found = open_study(study, progress), []
    for job in workspace.jobs:
        here, baseline = workspace.study.here, workspace.baseline_config(job)
        report = preflight(
            job.config, env_file=env_file, here=here, baseline=baseline, timeout=timeout, progress=progress
        )
        found.append(ConfigTrial(config=str(job.config), passed=report.passed, preflight=report))
    return _together(study, found)


def rehearse_study(study: str | Path, *, output_dir: str, level: float, progress: Progress) -> StudyTrials:
    """Only the first model's configs: the others differ in the model alone, which a rehearsal replaces."""
    workspace, found = open_study(study, progress), []
    for job in workspace.jobs_of(workspace.study.models[0].name):
        if job.runs_on_gym:
            report = rehearse(job.config, output_dir=output_dir, level=level, progress=progress)
            found.append(ConfigTrial(config=str(job.config), passed=report.passed, rehearsal=report))
        else:
            progress(f"{job.config} does not run on Gym, so it cannot be rehearsed")
    return _together(study, found)


def _together(study: str | Path, found: list[ConfigTrial]) -> StudyTrials:
    return StudyTrials(
        study=str(study), passed=bool(found) and all(each.passed for each in found), configs=tuple(found)
    )
