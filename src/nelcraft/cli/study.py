"""What the commands do when they are given a study file. They import this only then."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from nelcraft.analysis.compare.results import CompareResult
from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, note, progress_display
from nelcraft.report.comparison.files import write_reports
from nelcraft.report.study import outcome_as_text, readiness_as_text, status_as_text
from nelcraft.study import is_study
from nelcraft.study.commands import check_study, compare_study, launch_and_compare
from nelcraft.study.readiness import LaunchOptions, StudyReadiness, dry_run_study, preflight_study, rehearse_study
from nelcraft.study.record import folder_of
from nelcraft.study.workspace import open_study


def with_configs(paths: Sequence[str]) -> tuple[str, ...]:
    """Each study among the paths is replaced by its configs."""
    found = (
        [job.config for job in open_study(path, note).jobs if job.config] if is_study(path) else [path]
        for path in paths
    )
    return tuple(str(path) for some in found for path in some)


def rehearse(study: Path, output_format: str, output_dir: str, level: float) -> NoReturn:
    with progress_display() as progress:
        report = rehearse_study(study, output_dir=output_dir, level=level, progress=progress)
    _finish_readiness(report, output_format)


def preflight(study: str, output_format: str, env_file: str | None, timeout: float) -> NoReturn:
    _refuse_options_but("env_file", "timeout", "here")
    _finish_readiness(preflight_study(study, env_file=env_file, timeout=timeout, progress=note), output_format)


def launch(study: str, output_format: str, options: Mapping[str, Any]) -> NoReturn:
    if options["dry_run"]:
        _refuse_options_but("dry_run", "env_file", "here")
        _finish_readiness(dry_run_study(study, env_file=options["env_file"], progress=note), output_format)
    names = ("wait", "here", "canary", "repeats", "finish", "env_file", "skip_preflight")
    _refuse_options_but(*names)
    try:
        with progress_display() as progress:
            report, compared = launch_and_compare(
                study, LaunchOptions(**{name: options[name] for name in names}), progress
            )
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("the same command continues the study; jobs on a cluster go on until `nelcraft stop`")
        raise
    was_stopped = not (report.finished or report.active or options["canary"])
    status = ExitCode.PROBLEM if not report.passed else ExitCode.UNDECIDED if was_stopped else ExitCode.FINE
    if compared is None:
        finish(report, output_format, status_as_text, status)
    result = write_reports(compared, output_dir=folder_of(Path(study)), progress=note)
    finish(report, output_format, lambda report: outcome_as_text(report, result), status)


def check(study: str, output_format: str) -> NoReturn:
    _refuse_options_but()
    report = check_study(study, progress=note)
    status = ExitCode.PROBLEM if not report.passed else ExitCode.FINE if report.finished else ExitCode.UNDECIDED
    finish(report, output_format, status_as_text, status)


def compare(study: str, candidates: Sequence[str], options: Mapping[str, Any]) -> tuple[CompareResult, Path]:
    """The result, and the folder for its reports."""
    if candidates:
        raise click.UsageError(f"{study} is a study, which names its own candidates; give nothing after it")
    _refuse_options_but("allow", "by", "output_dir")
    return compare_study(study, allow=options["allow"], by=options["by"], progress=note), folder_of(Path(study))


def _refuse_options_but(*allowed: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if is_given and isinstance(option, click.Option) and name not in (*allowed, "output_format"):
            raise click.UsageError(f"{option.opts[-1]} does not go with a study, whose settings are in its file")


def _finish_readiness(report: StudyReadiness, output_format: str) -> NoReturn:
    finish(report, output_format, readiness_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
