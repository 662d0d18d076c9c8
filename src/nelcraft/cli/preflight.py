"""`nelcraft preflight`"""

import click

from nelcraft.cli.output import finish, format_option, note
from nelcraft.errors import ExitCode
from nelcraft.execute.preflight.engine import DEFAULT_TIMEOUT, PreflightReport, preflight
from nelcraft.report.preflight import as_text

DOCUMENTS = (PreflightReport,)


@click.command("preflight")
@click.argument("config")
@click.option("--env-file", metavar="FILE", help="Read variables from this file.  [default: ./.env]")
@click.option("--here", is_flag=True, help="Probe this machine, as for `launch --here`, in place of the cluster.")
@click.option("--tasks", metavar="FILE", help="Hold the references against this task file, as `launch` takes it.")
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
    config: str, env_file: str | None, here: bool, tasks: str | None, timeout: float, output_format: str
) -> None:
    """Probe what CONFIG's job will need, before it holds a GPU.

    Looks at variables; over ssh, at mounts, checkpoint, images, output folder, Slurm, sandbox image and
    references; and sends one small request to each judge, the search service and an existing endpoint.
    It names the hosts before it contacts them, and submits nothing.

    Exit status: 0 no probe failed, 1 one did.
    """
    report = preflight(config, env_file=env_file, here=here, tasks=tasks, timeout=timeout, progress=note)
    finish(report, output_format, as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
