"""The commands for nelcraft's own files: `install`, `cache` and `sif-script`."""

from pathlib import Path

import click

from nelcraft.base.errors import ExitCode
from nelcraft.base.locations import AGENTS
from nelcraft.cli.output import finish, format_option


def install_command() -> click.Command:
    from nelcraft.machine.skill import install
    from nelcraft.report.machine import install_as_text

    @click.command("install", short_help="Put the skill where Claude Code, Cursor and Codex find it.")
    @click.argument("project", required=False)
    @click.option("--user", is_flag=True, help="Install into your home folder, for all projects.")
    @format_option
    def command(project: str | None, user: bool, output_format: str) -> None:
        """Install the skill into PROJECT (default: this folder). Run it again to update; files you edited are kept."""
        if user and project:
            raise click.UsageError("give either PROJECT or --user")
        finish(install(Path.home() if user else project or "."), output_format, install_as_text, ExitCode.FINE)

    return command


def cache_command() -> click.Command:
    from nelcraft.machine.cache import cache
    from nelcraft.report.machine import cache_as_text

    @click.command("cache", short_help="Show the size of nelcraft's cache, or clear it.")
    @click.option("--clear", is_flag=True, help="Remove the programs that nelcraft installed. Runs and data sets stay.")
    @format_option
    def command(clear: bool, output_format: str) -> None:
        """Show the size of each entry in the cache, which is ~/.cache/nelcraft or $NELCRAFT_CACHE."""
        finish(cache(clear=clear), output_format, cache_as_text, ExitCode.FINE)

    return command


def sif_script_command() -> click.Command:
    @click.command("sif-script")
    def command() -> None:
        """Print the script that checks or builds GDPVal's sandbox image.

        The script stands alone, so it can be run where the image belongs:

        \b
          nelcraft sif-script | ssh LOGIN_HOST bash -s -- /shared/images
          nelcraft sif-script | ssh LOGIN_HOST bash -s -- --check /shared/images
          nelcraft sif-script | bash -s -- --help
        """
        click.echo((AGENTS / "scripts" / "gdpval-sif.sh").read_bytes(), nl=False)

    return command
