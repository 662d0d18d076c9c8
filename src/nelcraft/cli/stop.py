"""`nelcraft stop`"""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note
from nelcraft.launcher.stop import StopResult, stop
from nelcraft.report.launch import stop_as_text
from nelcraft.study import is_study

DOCUMENTS = (StopResult,)


@click.command("stop")
@click.argument("run")
@format_option
def command(run: str, output_format: str) -> None:
    """Stop every job of a run, and confirm it.

    RUN is a launcher invocation id, a job id (ID.0) or, on the cluster, the run's folder. The running
    attempt, its queued successor and the export are all cancelled. The folder of a job that
    `launch --here` is running also works. So does a study, which `launch` can resume later.
    The run's files are kept.

    Exit status: 0 every job has ended, 1 one has not.
    """
    if is_study(run):
        from nelcraft.study.commands import stop_study

        result = stop_study(run, progress=note)
    else:
        result = stop(run, progress=note)
    finish(result, output_format, stop_as_text, ExitCode.FINE if result.stopped else ExitCode.PROBLEM)
