"""`nelcraft install`."""

from pathlib import Path

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option
from nelcraft.machine.skill import InstallReport, install
from nelcraft.report.machine import install_as_text

DOCUMENTS = (InstallReport,)


@click.command(short_help="Put the skill where Claude Code, Cursor and Codex find it.")
@click.argument("project", required=False)
@click.option("--user", is_flag=True, help="Install into your home folder, for all projects.")
@format_option
def command(project: str | None, user: bool, output_format: str) -> None:
    """Install the skill into PROJECT (default: this folder). Run it again to update; files you edited are kept."""
    if user and project:
        raise click.UsageError("give either PROJECT or --user")
    finish(install(Path.home() if user else project or "."), output_format, install_as_text, ExitCode.FINE)
