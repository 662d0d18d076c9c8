"""The records of a user's task file, from JSONL or from CSV as a spreadsheet saves it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.errors import NelcraftError
from nelcraft.spreadsheet import as_stream, read_spreadsheet, table_bytes


@dataclass(frozen=True)
class Record:
    # The file and the line, for messages.
    place: str
    fields: dict[str, Any]


def read_records(path: Path, columns: Sequence[str]) -> list[Record]:
    """A table's header must have these columns."""
    data = table_bytes(path)
    text = as_stream(data).read()
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson") or text.lstrip()[:1] in ("{", ""):
        records = list(_from_json(path, text))
    else:
        blocks = read_spreadsheet(path, columns, data)
        records = [Record(f"{path}:{line}", each.row(at)) for each in blocks for at, line in enumerate(each.lines)]
    if not records:
        raise NelcraftError(f"{path} holds no task")
    return records


def _from_json(path: Path, text: str) -> Iterator[Record]:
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
        for number, item in enumerate(value if isinstance(value, list) else [value], start=1):
            place = f"{path}:{line}" + (f", item {number}" if isinstance(value, list) else "")
            if not isinstance(item, dict):
                raise NelcraftError(f"{place}: not an object; a task is one JSON object a line")
            yield Record(place, item)


class Number(float):
    """A JSON number that keeps its spelling: the answer 2.50 is not the text 2.5."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text
