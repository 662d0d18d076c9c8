"""Changes to a file's text. They are placed by line and column, so they fit whatever its line endings are."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nelcraft.config.text import Position, Source

_LINE_END = re.compile(r"\r\n|\r|\n")
_BOM = "\ufeff"


class Edit(NamedTuple):
    start: Position
    end: Position
    text: str

    def overlaps(self, other: "Edit") -> bool:
        return self.start < other.end and other.start < self.end


# The edits that together remove one finding. Empty when there is no safe repair.
Repair = tuple[Edit, ...]


def edit(source: Source, start: int, end: int, text: str = "") -> Edit:
    return Edit(source.at(start), source.at(end), text)


def insertion(source: Source, offset: int, text: str) -> Edit:
    return edit(source, offset, offset, text)


def normalized(saved: str) -> str:
    """A file's text as the rules see it."""
    return _LINE_END.sub("\n", saved.removeprefix(_BOM))


def edited(saved: str, edits: Iterable[Edit]) -> str:
    """`saved` is the text with its BOM and its own line endings. A new line ends like the line that it goes into."""
    endings = list(_LINE_END.finditer(saved))
    line_starts = [int(saved.startswith(_BOM)), *(ending.end() for ending in endings)]
    parts, done = [], 0
    for change in sorted(edits, key=lambda each: (each.start, each.end)):
        start, end = (line_starts[at.line - 1] + at.column - 1 for at in (change.start, change.end))
        ending = endings[min(change.start.line, len(endings)) - 1][0] if endings else "\n"
        parts += [saved[done:start], change.text.replace("\n", ending)]
        done = end
    return "".join([*parts, saved[done:]])
