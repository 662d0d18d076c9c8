"""How every command prints its result and ends, and the options that several share."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import click

from nelcraft.base.documents import Document
from nelcraft.base.errors import ExitCode
from nelcraft.base.redaction import redact
from nelcraft.report.encoding import as_json, printable

Result = TypeVar("Result", bound=Document)

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Print the result as text or as JSON.",
)


def note(message: str) -> None:
    """Progress and diagnostics stay out of the result."""
    click.echo(printable(redact(message)), err=True)


def finish(result: Result, output_format: str, as_text: Callable[[Result], str], status: ExitCode) -> NoReturn:
    click.echo(as_json(result) if output_format == "json" else printable(redact(as_text(result))))
    sys.exit(status)


def parse_repeats(
    _context: click.Context, _option: click.Parameter, given: Sequence[str]
) -> int | dict[str, int] | None:
    counts = {name: count for name, _, count in (text.rpartition("=") for text in given)}
    if not all(map(str.isdecimal, counts.values())) or ("" in counts and len(given) > 1):
        raise click.BadParameter("give one number for all benchmarks, or BENCHMARK=NUMBER for each")
    return int(counts[""]) if "" in counts else {name: int(count) for name, count in counts.items()} or None
