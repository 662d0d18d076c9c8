"""From a config to a run or a canary: lint, preflight, then the launcher or this machine."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from nelcraft.analysis.health.examine import CheckReport
from nelcraft.base.documents import Document, Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact, without_secret_variables
from nelcraft.catalog.engines import engine_of, served_model
from nelcraft.config.launcher import JobConfig, LauncherConfig, load_config
from nelcraft.config.variables import host_variables, listed_variables, submit_environment, which_are_set
from nelcraft.launcher import nel
from nelcraft.launcher.check import check, follow
from nelcraft.launcher.here import LocalJob, run_here
from nelcraft.launcher.lint.findings import Finding
from nelcraft.launcher.lint.gym import gym_run
from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.preflight.run import PreflightReport, preflight
from nelcraft.launcher.upload import copy_job_files, login_of
from nelcraft.serving.local_server import ServerFailure

DEFAULT_TASKS = 2


@dataclass(frozen=True, kw_only=True)
class LaunchReport(Document):
    """`step` is the last step that was reached. If `passed` is false, it is the step that failed."""

    passed: bool
    step: Literal["lint", "dry-run", "preflight", "submit", "run"]
    config: str
    # The invocation id or, on this machine, the job folder: what `check` and `score` take.
    run: str | None = None
    canary: int | None = None
    here: bool = False
    can_rehearse: bool = False
    # The variables that the config takes from the environment, and that neither it nor `.env` has.
    missing_variables: tuple[str, ...] = ()
    summary: dict[str, str]
    findings: tuple[Finding, ...]
    preflight: PreflightReport | None = None
    health: tuple[CheckReport, ...] = ()
    problems: tuple[Problem, ...] = ()


def launch(
    config: str | Path,
    *,
    dry_run: bool = False,
    canary: int | None = None,
    wait: bool = False,
    here: bool = False,
    tasks: str | Path | None = None,
    env_file: str | Path | None = None,
    skip_preflight: bool = False,
    progress: Progress = silent,
) -> LaunchReport:
    """Submit a config, or with `here` run it on this machine.

    `canary` runs only that many tasks. On this machine, an unfinished job of the same config is resumed.
    """
    path = Path(config)
    _check_usage(path, dry_run=dry_run, wait=wait, here=here, tasks=tasks)
    linted = lint(path)
    report = LaunchReport(
        passed=linted.passed, step="lint", config=str(path), canary=canary, summary={}, findings=linted.findings
    )
    if not report.passed:
        return report
    environment = submit_environment(env_file)
    loaded = load_config(path, environment)
    if not loaded.jobs:
        raise NelcraftError(f"{path} has no task under evaluation.tasks; make a config with `nelcraft new`")
    local = LocalJob.of(path, environment, Path(tasks) if tasks else None) if here else None
    overrides = [] if canary is None else canary_overrides(loaded, canary)
    available = local.environment if local else environment
    report = replace(
        report,
        here=here,
        can_rehearse=bool(loaded.self_installing_kind),
        missing_variables=tuple(name for name, is_set in which_are_set(loaded, available).items() if not is_set),
        summary=_summary(loaded, available, canary, here),
    )
    try:
        if dry_run:
            report = replace(report, step="dry-run")
            nel.dry_run(path, overrides, _without_keys(environment, loaded), progress)
            return report
        if local:
            local.require_programs(progress)
        if not skip_preflight:
            probed = preflight(path, env_file=env_file, here=here, tasks=tasks, progress=progress)
            report = replace(report, passed=probed.passed, step="preflight", preflight=probed)
            if not report.passed:
                return report
        report = replace(report, step="submit")
        if local:
            folder = run_here(local, progress, overrides=overrides, again=True)
            return _ended(replace(report, run=str(folder)), (check(folder),))
        copy_job_files(path, loaded, login_of(loaded), progress)
        run = nel.submit(path, overrides, environment, progress)
    except nel.LauncherRefusal as refusal:
        return replace(report, passed=False, problems=(Problem("launcher-refused", str(refusal)),))
    except ServerFailure as failure:
        return replace(report, passed=False, step="run", problems=(Problem("server-failed", str(failure)),))
    return _followed(replace(report, run=run), run, progress) if wait else replace(report, run=run)


def _check_usage(path: Path, *, dry_run: bool, wait: bool, here: bool, tasks: object) -> None:
    if path.is_dir() or (path.exists() and path.suffix != ".yaml"):
        raise NelcraftError(f"{path}: the launcher takes one config file, whose name ends in .yaml")
    if dry_run and wait:
        raise NelcraftError("--dry-run starts nothing to wait for; leave out --wait")
    if tasks and not here:
        raise NelcraftError("--tasks goes with --here; on a cluster, mount the file and set GDPVAL_TASKS_FILE")


def _without_keys(environment: Mapping[str, str], config: LauncherConfig) -> dict[str, str]:
    """A dry run prints part of each key, or stores it whole, so it gets none."""
    harmless = without_secret_variables(environment)
    return harmless | {name: harmless.get(name, "made-up") for name in host_variables(config)}


def _followed(report: LaunchReport, run: str, progress: Progress) -> LaunchReport:
    progress(f"submitted as {run}; Ctrl-C stops the waiting, not the run")
    try:
        return _ended(report, follow(run, progress))
    except NelcraftError as error:
        problem = Problem("lost-track", f"the run goes on, but could not be followed: {error}")
        return replace(report, passed=False, problems=(problem,))


def _ended(report: LaunchReport, health: tuple[CheckReport, ...]) -> LaunchReport:
    return replace(report, passed=all(job.verdict == "HEALTHY" for job in health), step="run", health=health)


def _summary(config: LauncherConfig, environment: Mapping[str, str], canary: int | None, here: bool) -> dict[str, str]:
    """What a launch will ask for, in a few lines and with no secret."""
    root = config.root.plain()
    execution, deployment = root["execution"], root["deployment"]
    if deployment["type"] == "none":
        endpoint = config.jobs[0].endpoint.plain()
        model = f"{endpoint.get('model_id')} at {endpoint.get('url')}"
    else:
        source = served_model(deployment) or "its image"
        engine = engine_of(str(deployment.get("command")))
        server = f"{engine.title} on this machine" if here and engine else deployment.get("image")
        model = f"{deployment.get('served_model_name')} from {source}, served by {server}"
    limit = f" (canary: the first {canary})" if canary else ""
    names = Counter(task.name for task in config.jobs)
    tasks = ", ".join(name + f" ({times} times)" * (times > 1) for name, times in names.items())
    summary = {"tasks": tasks + limit, "model": model}
    if benchmarks := [str(entry.get("name").text) for entry in config.root.get("gym", "benchmarks").items]:
        summary["benchmarks"] = ", ".join(benchmarks)
    if execution["type"] == "slurm" and not here:
        summary["cluster"] = "{username}@{hostname}, account {account}, partition {partition}".format_map(execution)
        gpus = f"with {execution['gres']} each" if execution.get("gres") else "without GPUs"
        summary["allocation"] = (
            f"{len(config.jobs)} job(s) of {execution['num_nodes']} node(s) {gpus}, "
            f"{execution['walltime']} at a time, resumed until done"
        )
    summary["output"] = str(execution.get("output_dir"))
    exports = config.root.get("execution", "auto_export", "destinations").plain()
    summary["export"] = ", ".join(exports) if exports and not canary and not here else "none"
    summary["variables"] = listed_variables(which_are_set(config, environment)) or "none"
    return {topic: redact(text) for topic, text in summary.items()}


def canary_overrides(config: LauncherConfig, count: int) -> list[str]:
    """The launcher's overrides for a few tasks of each benchmark, and no export.

    Every invocation gets a new job folder, so nothing can resume from a canary.
    """
    if count < 1:
        raise NelcraftError("--canary takes a number of tasks, 1 or more")
    for job in config.jobs:
        _require_contained(job)
    overrides = [
        f"++evaluation.tasks.{index}.nemo_evaluator_config.config.params.limit_samples={count}"
        for index in range(len(config.jobs))
    ]
    return overrides + ["~execution.auto_export"] * config.root.get("execution", "auto_export").present


def _require_contained(job: JobConfig) -> None:
    run = gym_run(job)
    if run is None:
        return
    if "params.limit_samples" not in json.dumps(job.params.get("extra").plain()):
        raise NelcraftError(
            f"the command of {job.name} does not hand limit_samples to Gym, so a canary would run every task; add "
            "{% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}"
        )
    if run.value("multistage.enabled") and "gdpval" not in job.params.get("extra").entries:
        raise NelcraftError(
            f"{job.name} runs in stages, which Gym's `limit` does not bound; lower each stage's num_tasks in a copy, "
            "or make the config with `nelcraft new gdpval --references`"
        )
    for _, what, path in run.outputs:
        if not PurePosixPath(path.value).is_relative_to("/results"):
            raise NelcraftError(
                f"a later run would resume from what a canary leaves in {path.value}; move {what} under /results"
            )
