"""What must hold before a job may spend anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.checkpoints.export_check import Served, check_export
from nelcraft.config.launcher import load_config
from nelcraft.config.variables import submit_environment, which_are_set, with_local_key
from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.preflight.probe import Host
from nelcraft.launcher.preflight.run import DEFAULT_TIMEOUT, PreflightReport, needed_variables, preflight, preflight_job
from nelcraft.model.problems import RunProblem
from nelcraft.places.place import StudyJob
from nelcraft.study.drafts import model_of
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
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
    notes = (
        []
        if baseline
        else ["the baseline is a finished run, so no tokenizer or chat template was compared with its own"]
    )
    return [each for check in checks for each in check.problems], notes + [
        each for check in checks for each in check.notes
    ]
