"""What must hold before a study's job may spend anything, and the dry run, preflight and rehearsal that show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nelcraft.base.documents import Document, Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.catalog.benchmarks import GDPVAL
from nelcraft.checkpoints.export_check import Served, check_export
from nelcraft.config.launcher import load_config
from nelcraft.config.variables import listed_variables, submit_environment, which_are_set, with_local_key
from nelcraft.launcher.launch import LaunchReport, launch
from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.preflight.probe import Host
from nelcraft.launcher.preflight.run import DEFAULT_TIMEOUT, PreflightReport, needed_variables, preflight, preflight_job
from nelcraft.launcher.rehearsal.run import RehearsalReport, rehearse
from nelcraft.launcher.writing.drafts import write_drafts
from nelcraft.model.problems import RunProblem, has_error
from nelcraft.places.place import StudyJob
from nelcraft.study.drafts import config_path, draft_jobs, model_of
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.workspace import Workspace, open_study


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    wait: bool = False
    here: bool = False
    repeats: int | Mapping[str, int] | None = None
    finish: bool = False
    env_file: str | Path | None = None
    skip_preflight: bool = False
    # A number of tasks. The launch then ends with the canaries.
    canary: int | None = None

    @cached_property
    def environment(self) -> Mapping[str, str]:
        return submit_environment(self.env_file)


def obstacle(workspace: Workspace, job: StudyJob, options: LaunchOptions, progress: Progress) -> Problem | None:
    """The first error of lint, or the first probe of preflight that fails."""
    if job.config and (errors := [finding for finding in lint(job.config).findings if finding.severity == "error"]):
        return Problem("lint-failed", f"{errors[0].message} [{errors[0].rule}]", str(job.config), errors[0].line)
    if options.skip_preflight:
        return None
    try:
        probes = probe(workspace, job, options, DEFAULT_TIMEOUT, lambda line: progress(f"{job.name}: {line}")).probes
    except NelcraftError as error:
        return Problem("preflight-failed", str(error))
    failed = [probe for probe in probes if probe.status == "failed"]
    more = f" ({len(failed) - 1} more: `nelcraft preflight {workspace.path}`)" * (len(failed) > 1)
    return Problem("preflight-failed", f"{failed[0].target}: {failed[0].message}{more}") if failed else None


def probe(
    workspace: Workspace, job: StudyJob, options: LaunchOptions, timeout: float, progress: Progress
) -> PreflightReport:
    study = workspace.study
    baselines = [other for other in workspace.jobs if other.is_baseline and not job.is_baseline]
    if job.job and not job.config:
        baseline = next((other.job for other in baselines if other.job), None)
        host = Host(options.environment, True, None, timeout)
        return preflight_job(str(job.file), job.job, job.key_variables, baseline, study.allow, host, progress)
    config = next((other.config for other in baselines if other.benchmarks == job.benchmarks), None)
    return preflight(
        job.file,
        env_file=options.env_file,
        here=study.here,
        baseline=config,
        allow=study.allow,
        timeout=timeout,
        progress=progress,
    )


def which_variables_are_set(job: StudyJob, environment: Mapping[str, str], *, here: bool) -> dict[str, bool]:
    if job.job and not job.config:
        return {name: bool(environment.get(name)) for name in needed_variables(job.job, job.key_variables)}
    config = load_config(job.file, environment)
    return which_are_set(config, with_local_key(environment, config) if here else environment)


def check_models(study: Study, path: Path) -> tuple[list[RunProblem], list[str]]:
    """What preflight will refuse in the models' files, and notes on what is unknown."""

    def as_served(entry: ModelEntry) -> Served:
        model = model_of(study, path, entry)
        return Served(entry.source(path), f"{model.engine} {model.gpus} {model.engine_args}")

    served = {entry.name: as_served(entry) for entry in study.models}
    baseline = served.get(study.baseline.name)
    checks = [
        check_export(name, each, None if each is baseline else baseline, study.allow) for name, each in served.items()
    ]
    notes = [each for check in checks for each in check.notes]
    if not baseline:
        notes.insert(0, "the baseline is a finished run, so no tokenizer or chat template was compared with its own")
    return [each for check in checks for each in check.problems], notes


@dataclass(frozen=True, kw_only=True)
class JobReadiness:
    """One of the last three is set."""

    config: str
    passed: bool
    dry_run: LaunchReport | None = None
    preflight: PreflightReport | None = None
    rehearsal: RehearsalReport | None = None


@dataclass(frozen=True, kw_only=True)
class StudyReadiness(Document):
    study: str
    passed: bool
    configs: tuple[JobReadiness, ...]
    # In a dry run: warnings of what would stop a candidate at its launch, and what could not be checked.
    problems: tuple[RunProblem, ...] = ()
    notes: tuple[str, ...] = ()


def dry_run_study(study: str | Path, *, env_file: str | None, progress: Progress) -> StudyReadiness:
    workspace, found = open_study(study, progress), []
    for job in workspace.jobs:
        if job.config:
            report = launch(job.file, dry_run=True, here=workspace.study.here, env_file=env_file, progress=progress)
        else:
            report = _without_a_launcher(job, which_variables_are_set(job, submit_environment(env_file), here=True))
        found.append(JobReadiness(config=str(job.file), passed=report.passed, dry_run=report))
    problems, notes = check_models(workspace.study, workspace.path)
    return _together(study, found, problems, notes)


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


def preflight_study(study: str | Path, *, env_file: str | None, timeout: float, progress: Progress) -> StudyReadiness:
    workspace, options = open_study(study, progress), LaunchOptions(env_file=env_file)
    workspace.fetch_tasks(progress, env_file)
    reports = [probe(workspace, job, options, timeout, progress) for job in workspace.jobs]
    return _together(study, [JobReadiness(config=each.config, passed=each.passed, preflight=each) for each in reports])


def rehearse_study(study: str | Path, *, output_dir: str, level: float, progress: Progress) -> StudyReadiness:
    """Only the first model's jobs: the others differ in the model alone, which a rehearsal replaces."""
    workspace, found = open_study(study, progress), []
    first = workspace.study.models[0]
    for job in workspace.jobs_of(first.name):
        if job.name not in (first.file_name, f"{first.file_name}_{GDPVAL}"):
            progress(f"{job.file} does not run on Gym, so it cannot be rehearsed")
            continue
        config = job.config or _config_to_rehearse(workspace, job, Path(output_dir), progress)
        report = rehearse(config, output_dir=output_dir, level=level, progress=progress)
        found.append(JobReadiness(config=str(config), passed=report.passed, rehearsal=report))
    return _together(study, found)


def _config_to_rehearse(workspace: Workspace, job: StudyJob, folder: Path, progress: Progress) -> Path:
    """A rehearsal goes through the launcher, so a job for this machine gets a config for that alone."""
    study, first = workspace.study, workspace.study.models[0]
    drafts = draft_jobs(study, workspace.path, workspace.record, [first], progress, configs_in=folder)
    write_drafts({(config := config_path(folder, job.name)): drafts.jobs[first.name][0].draft})
    return config


def _together(
    study: str | Path, found: Sequence[JobReadiness], problems: Sequence[RunProblem] = (), notes: Sequence[str] = ()
) -> StudyReadiness:
    passed = bool(found) and all(each.passed for each in found) and not has_error(problems)
    return StudyReadiness(
        study=str(study), passed=passed, configs=tuple(found), problems=tuple(problems), notes=tuple(notes)
    )
