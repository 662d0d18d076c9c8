"""Reading CSV as spreadsheets save it: with any usual delimiter, a title above the header, and empty rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes
from nelcraft.base.wording import excerpt

MAX_BYTES = 100_000_000
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 20
# Few enough that a block stays in the processor's cache, and its rows do not start the garbage collector.
ROWS_IN_A_BLOCK = 600
_SAVE_AS = 'in a spreadsheet, choose "CSV UTF-8"'

# A column's name, or several of which any one will do.
Column = str | tuple[str, ...]


def field_name(name: str) -> str:
    """`Task ID` becomes `task_id`."""
    return re.sub(r"\W+", "_", name).strip("_").lower()


class Block(NamedTuple):
    """Some rows of a table: the line of each, and their cells by column."""

    lines: Sequence[int]
    cells: dict[str, Sequence[Any]]

    def only(self, kept: Sequence[bool]) -> "Block":
        return Block(
            list(compress(self.lines, kept)), {name: list(compress(each, kept)) for name, each in self.cells.items()}
        )

    def row(self, place: int) -> dict[str, Any]:
        return {name: cells[place] for name, cells in self.cells.items()}


def table_bytes(path: Path) -> bytes:
    """The file, which is known to be UTF-8 text."""
    if path.suffix.lower() in WORKBOOKS:
        raise NelcraftError(f"{path} is a workbook; save its sheet as CSV ({_SAVE_AS})")
    data = read_bytes(path, MAX_BYTES)
    with suppress(UnicodeDecodeError):
        stream = as_stream(data)
        if all("\0" not in piece for piece in iter(lambda: stream.read(2**20), "")):
            return data
    raise NelcraftError(f"{path} is not UTF-8 text; save it as UTF-8 ({_SAVE_AS})")


def as_stream(data: bytes) -> TextIO:
    """With its line ends as `\\n`."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")


class MissingColumns(NelcraftError):
    """No row near the top has the columns that are needed."""


def read_spreadsheet(path: Path, columns: Sequence[Column], data: bytes, *, unnamed: bool = False) -> Iterator[Block]:
    """The cells go by `field_name`. The header is the first row that has the given columns.

    With `unnamed`, a column without a heading is kept too, as `column_3`.
    """
    csv.field_size_limit(MAX_BYTES)
    stream = as_stream(data)
    delimiter, above, header = _header(path, stream, columns)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise NelcraftError(f"{path} has two columns named `{excerpt(twice[0], 40)}`; rename one of them")
    names = [name or f"column_{number}" * unnamed for number, name in enumerate(header, start=1)]
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        start = above + reader.line_num + 1
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, ROWS_IN_A_BLOCK))
        except csv.Error as error:
            line = _lines(rows, start)[-1]
            raise NelcraftError(
                f'{path}:{line}: a quoted cell does not end properly ({error}); inside quotes, write " as ""'
            ) from None
        if not rows:
            return
        end = above + reader.line_num + 1
        lines = range(start, end) if end - start == len(rows) else _lines(rows, start)[:-1]
        if set(map(len, rows)) != {len(header)}:
            rows = [
                _fitted(cells, len(header), f"{path}:{line}", delimiter)
                for cells, line in zip(rows, lines, strict=True)
            ]
        block = Block(lines, {name: cells for name, cells in zip(names, zip(*rows, strict=True), strict=True) if name})
        if _may_have_other_rows(block):
            block = block.only([_is_data(cells, header) for cells in rows])
        if block.lines:
            yield block


def rows_at(path: Path, columns: Sequence[Column], lines: Iterable[int]) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that `read_spreadsheet` found at these lines. The others are not parsed."""
    with path.open(encoding="utf-8-sig") as stream:
        delimiter, skipped, header = _header(path, stream, columns)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        for line in sorted(lines):
            gap = line - 1 - skipped - reader.line_num
            deque(islice(stream, gap), maxlen=0)
            skipped += gap
            yield line, {name: cell for name, cell in zip_longest(header, next(reader, ()), fillvalue="") if name}


def _lines(rows: list[list[str]], start: int) -> list[int]:
    """Where each row starts, and the row after them."""
    return list(accumulate(("".join(cells).count("\n") + 1 for cells in rows), initial=start))


def _fitted(cells: list[str], width: int, place: str, delimiter: str) -> list[str]:
    if any(cell.strip() for cell in cells[width:]):
        raise NelcraftError(
            f"{place}: the row has more cells than the header; put quotes around text that contains {delimiter!r}"
        )
    return cells[:width] + [""] * (width - len(cells))


def _may_have_other_rows(block: Block) -> bool:
    """An empty row or a second header would show in every column, so one that has neither settles it."""
    return not any(
        all(map(str.strip, cells)) and name.partition("_")[0] not in "".join(cells).lower()
        for name, cells in block.cells.items()
    )


def _is_data(cells: list[str], header: list[str]) -> bool:
    # Files that were joined repeat their header.
    return any(map(str.strip, cells)) and not all(
        field_name(cell) == name for cell, name in zip(cells, header, strict=True)
    )


def _header(path: Path, stream: TextIO, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines up to the header's end, and the header. The stream is left there."""
    choices = [(column,) if isinstance(column, str) else column for column in columns]
    for delimiter in _DELIMITERS:
        stream.seek(0)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, _ROWS_BEFORE_HEADER):
            header = list(map(field_name, cells))
            if all(any(name in header for name in names) for names in choices):
                return delimiter, reader.line_num, header
    wanted = " and ".join(f"`{names[0]}`" for names in choices)
    stream.seek(0)
    first = excerpt(next(filter(str.strip, stream), ""), 120)
    raise MissingColumns(f"{path} needs a header row with the columns {wanted}, but it starts with: {first}")
