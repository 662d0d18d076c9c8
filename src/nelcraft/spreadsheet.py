"""Reading CSV as spreadsheets save it: with any usual delimiter, a title above the header, and empty rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.files import read_bytes
from nelcraft.wording import excerpt

MAX_BYTES = 100_000_000
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 20
_SAVE_AS = 'in a spreadsheet, choose "CSV UTF-8"'

# A column's name, or several of which any one will do.
Column = str | tuple[str, ...]


def field_name(name: str) -> str:
    """`Task ID` becomes `task_id`."""
    return re.sub(r"\W+", "_", name).strip("_").lower()


def decode_table(path: Path) -> str:
    """The file's text, with its line ends as `\\n`."""
    if path.suffix.lower() in WORKBOOKS:
        raise NelcraftError(f"{path} is a workbook; save its sheet as CSV ({_SAVE_AS})")
    try:
        text = read_bytes(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise NelcraftError(f"{path} is not UTF-8 text; save it as UTF-8 ({_SAVE_AS})")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class MissingColumns(NelcraftError):
    """No row near the top has the columns that are needed."""


def read_spreadsheet(
    path: Path, columns: Sequence[Column], text: str | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by `field_name`. The header is the first row that has the given columns."""
    text = decode_table(path) if text is None else text
    csv.field_size_limit(MAX_BYTES)
    delimiter, above, header = _header(path, text, columns)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise NelcraftError(f"{path} has two columns named `{excerpt(twice[0], 40)}`; rename one of them")
    reader = csv.reader(islice(io.StringIO(text), above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise NelcraftError(
                    f"{path}:{line}: the row has more cells than the header; put quotes around text that "
                    f"contains {delimiter!r}"
                )
            # Files that were joined repeat their header.
            is_header = len(cells) == len(header) and all(map(_is_named, cells, header))
            if any(cell.strip() for cell in cells) and not is_header:
                yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise NelcraftError(
            f'{path}:{line}: a quoted cell does not end properly ({error}); inside quotes, write " as ""'
        ) from None


def _is_named(cell: str, name: str) -> bool:
    return field_name(cell) == name


def _header(path: Path, text: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines up to the header's end, and the header."""
    choices = [(column,) if isinstance(column, str) else column for column in columns]
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, _ROWS_BEFORE_HEADER):
            header = list(map(field_name, cells))
            if all(any(name in header for name in names) for names in choices):
                return delimiter, reader.line_num, header
    wanted = " and ".join(f"`{names[0]}`" for names in choices)
    first = excerpt(text.lstrip().partition("\n")[0], 120)
    raise MissingColumns(f"{path} needs a header row with the columns {wanted}, but it starts with: {first}")
