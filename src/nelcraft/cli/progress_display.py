"""Progress on stderr: one moving line on a terminal, and a line for each change elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nelcraft.cli.output import note
from nelcraft.progress import Progress
from nelcraft.report.plain import printable


@contextmanager
def progress_display() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield note
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        line = display.add_task("", total=None)
        yield lambda message: display.update(line, description=printable(message))
