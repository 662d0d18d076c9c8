"""`nelcraft cache`."""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option
from nelcraft.machine.cache import CacheReport, cache
from nelcraft.report.machine import cache_as_text

DOCUMENTS = (CacheReport,)


@click.command("cache", short_help="Show the size of nelcraft's cache, or clear it.")
@click.option("--clear", is_flag=True, help="Remove the programs that nelcraft installed. Runs and data sets stay.")
@format_option
def command(clear: bool, output_format: str) -> None:
    """Show the size of each entry in the cache, which is ~/.cache/nelcraft or $NELCRAFT_CACHE."""
    finish(cache(clear=clear), output_format, cache_as_text, ExitCode.FINE)
