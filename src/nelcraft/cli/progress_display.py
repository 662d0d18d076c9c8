"""Progress on stderr: one moving line or bar on a terminal, and plain lines elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nelcraft.cli.output import note
from nelcraft.progress import Count, Progress
from nelcraft.redaction import redact
from nelcraft.report.plain import printable

# An agent pays for every line of a log, so a count is printed at each quarter only.
_LINES_FOR_A_COUNT = 4


@contextmanager
def progress_display() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _plain_lines()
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

        yield show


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
