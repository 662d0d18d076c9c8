"""`nelcraft check`"""

import click

from nelcraft.analysis.health.examine import CheckReport
from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note
from nelcraft.launcher.check import check
from nelcraft.report.check import as_text
from nelcraft.study import is_study

DOCUMENTS = (CheckReport,)

_STATUS = {"HEALTHY": ExitCode.FINE, "UNHEALTHY": ExitCode.PROBLEM, "TOO_EARLY": ExitCode.UNDECIDED}


@click.command("check")
@click.argument("run")
@click.option("--agent", metavar="NAME", help="The Gym agent to check, in a run that has several.")
@format_option
def command(run: str, agent: str | None, output_format: str) -> None:
    """Say whether a running or finished run is healthy, and if not, why.

    RUN is a launcher id (read over ssh), the folder of a job or of a whole invocation, or a results file. HEALTHY
    means that nothing is wrong and that results are being written. For GDPVal it also means that the sandbox ran, the
    model reasoned and called tools, and the judges answered. A resumed run is judged by its latest attempt.

    For a study, it shows every model and benchmark, and exits 3 until all verdicts are in.

    Exit status: 0 HEALTHY, 1 UNHEALTHY, 3 TOO_EARLY.
    """
    if is_study(run):
        from nelcraft.cli import study

        study.check(run, output_format)
    report = check(run, agent=agent, progress=note)
    finish(report, output_format, as_text, _STATUS[report.verdict])
