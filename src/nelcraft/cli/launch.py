"""`nelcraft launch`."""

from typing import Any

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note, parse_repeats
from nelcraft.cli.progress_display import progress_display
from nelcraft.launcher.launch import DEFAULT_TASKS, LaunchReport, launch
from nelcraft.report.launch import launch_as_text
from nelcraft.study import is_study

DOCUMENTS = (LaunchReport,)


class LaunchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `--canary CONFIG`, the config is not the number of tasks."""
        following = [*args[1:], ""]
        bare = f"--canary={DEFAULT_TASKS}"
        words = [
            bare if word == "--canary" and not after.lstrip("-").isdigit() else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, words)


@click.command(cls=LaunchCommand, short_help="Lint, probe and submit a config; or dry-run it, or run it here.")
@click.argument("config")
@click.option(
    "--dry-run", is_flag=True, help="Lint, and let the launcher prepare the job. Needs no key and no cluster."
)
@click.option(
    "--canary",
    type=click.IntRange(min=1),
    metavar="[N]",
    help=f"Run only N tasks ({DEFAULT_TASKS} if left out), in a folder of their own and without export.",
)
@click.option("--wait", is_flag=True, help="Wait until the run ends, and report its health.")
@click.option(
    "--repeats",
    multiple=True,
    callback=parse_repeats,
    metavar="[BENCHMARK=]N",
    help="Extend a study: write these repeats into its file, and run the samples that it lacks.",
)
@click.option(
    "--finish", is_flag=True, help="For a study: then run the recommended model and the baseline on all tasks."
)
@click.option("--here", is_flag=True, help="Run on this machine, with its model server. Repeat it to resume.")
@click.option("--tasks", metavar="FILE", help="With --here: your own GDPVal tasks, one JSON object a line.")
@click.option("--env-file", metavar="FILE", help="The file that holds the API keys. [default: ./.env]")
@click.option("--skip-preflight", is_flag=True, help="Skip the probes, if one cannot pass from this machine.")
@format_option
def command(config: str, output_format: str, **options: Any) -> None:
    """Lint CONFIG, run preflight, and submit it through the pinned launcher, which is set up on first use.

    Unless it is a dry run, this spends GPU hours and judge calls.

    CONFIG may be a study. It then takes every next step that it can: lint, preflight, canaries, the full runs,
    resuming and stopping early. Running it again is always safe.
    """
    try:
        if is_study(config):
            from nelcraft.cli import study

            study.launch(config, output_format, options)
        if options.pop("repeats") is not None:
            raise click.UsageError("--repeats goes with a study; a config has its repeats in the file")
        if options.pop("finish"):
            raise click.UsageError("--finish is for a study; a single config always runs all its tasks")
        with progress_display() as progress:
            report = launch(config, progress=progress, **options)
    except KeyboardInterrupt as interrupt:
        for advice in getattr(interrupt, "__notes__", ()):
            note(advice)
        raise
    finish(report, output_format, launch_as_text, _status(report))


def _status(report: LaunchReport) -> ExitCode:
    if report.passed:
        return ExitCode.FINE
    undecided = report.health and all(job.verdict != "UNHEALTHY" for job in report.health)
    return ExitCode.UNDECIDED if undecided else ExitCode.PROBLEM
