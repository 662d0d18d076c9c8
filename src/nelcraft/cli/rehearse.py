"""`nelcraft rehearse`."""

from pathlib import Path

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option
from nelcraft.cli.progress_display import progress_display
from nelcraft.launcher.rehearsal.run import DEFAULT_LEVEL, RehearsalReport, rehearse
from nelcraft.launcher.rehearsal.stage import HIGHEST_LEVEL, LOWEST_LEVEL
from nelcraft.report.launch import rehearsal_as_text
from nelcraft.study import is_study

DOCUMENTS = (RehearsalReport,)


@click.command(short_help="Run a config's job here, with a scripted model and judge.")
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--output-dir", default="rehearsals", show_default=True, metavar="DIR", help="Where the job folder goes.")
@click.option(
    "--level",
    type=click.FloatRange(LOWEST_LEVEL, HIGHEST_LEVEL),
    default=DEFAULT_LEVEL,
    show_default=True,
    help="About how well the scripted model does: its share of right answers, or its GDPVal rubric mean.",
)
@format_option
def command(config: Path, output_dir: str, level: float, output_format: str) -> None:
    """Run a Gym or GDPVal config's own commands on this machine, through the real evaluator and Gym.

    It needs no GPU and no key. The model and the judge are scripted, the keys are made up, and the job has no network.
    It takes a minute or two, and the first use also installs up to 3 GB into the cache.
    """
    if is_study(config):
        from nelcraft.cli import study

        study.rehearse(config, output_format, output_dir, level)
    with progress_display() as progress:
        report = rehearse(config, output_dir=output_dir, level=level, progress=progress)
    finish(report, output_format, rehearsal_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
