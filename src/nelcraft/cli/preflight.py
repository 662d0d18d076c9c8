"""`nelcraft preflight`"""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note
from nelcraft.launcher.preflight.run import DEFAULT_TIMEOUT, PreflightReport, preflight
from nelcraft.report.launch import preflight_as_text
from nelcraft.study import is_study

DOCUMENTS = (PreflightReport,)


@click.command("preflight")
@click.argument("config")
@click.option("--env-file", metavar="FILE", help="Read variables from this file.  [default: ./.env]")
@click.option("--here", is_flag=True, help="Check this machine instead of the cluster, as for `launch --here`.")
@click.option("--tasks", metavar="FILE", help="Check the references against this task file, as `launch` takes it.")
@click.option(
    "--baseline",
    metavar="CONFIG|MODEL",
    help="Compare the tokenizer, chat template and generation_config.json with this one's.  "
    "[default: NAME-baseline.yaml beside CONFIG]",
)
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="Each probe's time limit.",
)
@format_option
def command(
    config: str,
    env_file: str | None,
    here: bool,
    tasks: str | None,
    baseline: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Check what CONFIG's job will need, before it holds a GPU.

    Checks the variables and, over ssh, the mounts, checkpoint, images, output folder, Slurm request, sandbox image
    and references. Sends one small request to each judge, user simulator, search service and running endpoint, and
    asks Hugging Face about gated data. It names the hosts before it contacts them, and submits nothing.
    For a study, it checks every config.

    Exit status: 0 if no probe failed, 1 if one did.
    """
    if is_study(config):
        from nelcraft.cli import study

        study.preflight(config, output_format, env_file, timeout)
    report = preflight(
        config, env_file=env_file, here=here, tasks=tasks, baseline=baseline, timeout=timeout, progress=note
    )
    finish(report, output_format, preflight_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
