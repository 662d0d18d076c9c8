"""The records of a user's task file, from JSON, Parquet, a workbook, or CSV as a spreadsheet saves it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes
from nelcraft.base.spreadsheet import MAX_BYTES, Column, MissingColumns, as_stream, read_spreadsheet, table_bytes
from nelcraft.base.wording import excerpt, some_of

# Where a JSON file that is one object keeps its list of tasks.
_LISTS = ("data", "examples", "questions", "tasks", "samples", "rows", "items")


@dataclass(frozen=True)
class TaskRecord:
    # The file and the line, for messages.
    place: str
    fields: dict[str, Any]
    # From a table, where a list too is text.
    is_text: bool = False


def read_records(path: Path, *headers: Sequence[Column]) -> list[TaskRecord]:
    """A table's header must have the columns of one of `headers`, which are tried in turn."""
    if path.suffix.lower() in (".parquet", ".pq"):
        records = _from_parquet(path)
    elif path.suffix.lower() in (".xlsx", ".xlsm"):
        records = _from_workbook(path, headers)
    else:
        data = table_bytes(path)
        text = as_stream(data).read()
        if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or text.lstrip()[:1] in ("{", ""):
            records = list(_from_json(path, text))
        else:
            records = [TaskRecord(f"{path}:{line}", row, True) for line, row in _table(path, headers, data).items()]
    if not records:
        raise NelcraftError(f"{path} holds no task")
    return records


def _table(path: Path, headers: Sequence[Sequence[Column]], data: bytes) -> dict[int, dict[str, Any]]:
    """The rows, by their lines."""
    try:
        blocks = read_spreadsheet(path, headers[0], data, unnamed=True)
        return {line: block.row(at) for block in blocks for at, line in enumerate(block.lines)}
    except MissingColumns:
        if len(headers) == 1:
            raise
        return _table(path, headers[1:], data)


def _from_parquet(path: Path) -> list[TaskRecord]:
    import pyarrow.parquet

    data = read_bytes(path, MAX_BYTES)
    try:
        rows = pyarrow.parquet.ParquetFile(io.BytesIO(data)).read(use_threads=False).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise NelcraftError(f"{path} is not a whole Parquet file ({excerpt(error)}); download it again") from None
    return [TaskRecord(f"{path}, row {number}", row) for number, row in enumerate(rows, start=1)]


def _from_workbook(path: Path, headers: Sequence[Sequence[Column]]) -> list[TaskRecord]:
    import openpyxl

    data = read_bytes(path, MAX_BYTES)
    try:
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise.
        raise NelcraftError(f"{path} cannot be read as a workbook ({excerpt(error)}); save it again") from None
    found = {}
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        rows = [list(map(_as_shown, cells)) for cells in sheet.iter_rows()]
        # A passage that is merged over several rows belongs to each.
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        text, numbers, line = io.StringIO(), {}, 1
        for number, row in enumerate(rows, start=1):
            csv.writer(text, quoting=csv.QUOTE_ALL).writerow(row)
            numbers[line] = number
            line += "".join(row).count("\n") + 1
        with suppress(MissingColumns):
            if table := _table(path, headers, text.getvalue().encode()):
                found[sheet.title] = [TaskRecord(f"{path}, row {numbers[at]}", row, True) for at, row in table.items()]
    if not found:
        raise MissingColumns(f"{path} has no sheet with a header row that names the questions, and tasks below it")
    if len(found) > 1:
        raise NelcraftError(f"{path} has tasks on the sheets {some_of(found)}; save each as a file of its own")
    return next(iter(found.values()))


def _as_shown(cell: Any) -> str:
    value, shape = cell.value, cell.number_format
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else re.sub(r"(?:\r|_x000D_)\n?", "\n", str(value))
    if shape.endswith("%"):
        return f"{value * 100:.15g}%"
    return f"{value:.15g}".zfill(len(shape) if set(shape) == {"0"} else 0)


def _from_json(path: Path, text: str) -> Iterator[TaskRecord]:
    """One object after another, on one line each or not, or a list of them."""
    decoder, visible = json.JSONDecoder(parse_float=Number), re.compile(r"[^\s\ufeff]")
    line, counted, end = 1, 0, 0
    while found := visible.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise NelcraftError(f"{path}:{line}: not JSON ({cause}); a task is one JSON object a line") from None
        is_whole_file = line == 1 and not visible.search(text, end)
        if is_whole_file and isinstance(value, dict) and not value.keys() & {"question", "messages", "prompt"}:
            value = next((value[name] for name in _LISTS if isinstance(value.get(name), list)), value)
        for number, item in enumerate(value if isinstance(value, list) else [value], start=1):
            place = f"{path}:{line}" + (f", item {number}" if isinstance(value, list) else "")
            if not isinstance(item, dict):
                raise NelcraftError(f"{place}: not an object; a task is one JSON object a line")
            yield TaskRecord(place, item)


class Number(float):
    """A JSON number that keeps its spelling: the answer 2.50 is not the text 2.5."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text
