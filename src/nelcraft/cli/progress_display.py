"""Progress on stderr: one moving line or bar on a terminal, and plain lines elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from nelcraft.base.progress import Count, Notice, Progress
from nelcraft.base.redaction import redact
from nelcraft.cli.output import note
from nelcraft.report.encoding import printable

# An agent pays for every line of a log, so a count is printed at each quarter only.
_LINES_FOR_A_COUNT = 4


@contextmanager
def progress_display() -> Iterator[Progress]:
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
