"""How every command shows its progress, prints its result and ends, and the options that several share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NoReturn, TypeVar

import click

from nelcraft.base.documents import Document
from nelcraft.base.errors import ExitCode
from nelcraft.base.progress import Count, Notice, Progress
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
# An agent pays for every line of a log, so a count is printed at each quarter only.
_LINES_FOR_A_COUNT = 4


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


@contextmanager
def progress_display() -> Iterator[Progress]:
    """On stderr: one moving line or bar on a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _with_notices(_plain_lines(), note)
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        display.add_task("", total=None)
        [line] = display.tasks

        def show(message: str) -> None:
            line.description = printable(redact(message))
            line.completed, line.total = (message.done, message.total) if isinstance(message, Count) else (0, None)

        yield _with_notices(show, lambda notice: display.console.out(printable(redact(notice)), highlight=False))


def _with_notices(show: Progress, keep: Progress) -> Progress:
    keep_once = cache(keep)
    return lambda message: keep_once(message) if isinstance(message, Notice) else show(message)


def _plain_lines() -> Progress:
    last_step = None

    def show(message: str) -> None:
        nonlocal last_step
        step = None
        if isinstance(message, Count):
            step = (message.total, _LINES_FOR_A_COUNT * message.done // max(message.total, 1))
        if step is None or step != last_step:
            note(message)
        last_step = step

    return show
