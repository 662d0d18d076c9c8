"""A file of JSON rows, which may be JSON Lines or one JSON array."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.harnesses.jsonl import BrokenLine, decode, lines_at, read_json, read_rows
from nelcraft.model.fields import Fields
from nelcraft.model.problems import RunProblem
from nelcraft.model.sample import Sample, SampleText
from nelcraft.wording import excerpt

Shape = TypeVar("Shape")

_BROKEN_LINES_SHOWN = 3


def first_bytes(path: Path, count: int = 16_384) -> bytes:
    """Enough to recognise a format by. Nothing for a folder or a file that cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(count).removeprefix(codecs.BOM_UTF8).lstrip()
    except OSError:
        return b""


@dataclass
class RowFile:
    """A row's number is its line, or its place in the array."""

    path: Path
    # For rows that are only a part of the file.
    items: Sequence[msgspec.Raw] | None = None
    broken: list[BrokenLine] = field(default_factory=list)

    def rows(self, shape: type[Shape], containing: bytes = b"") -> Iterator[tuple[int, Shape, bytes]]:
        """Rows that lack the text in `containing` may be left out."""
        self.broken = []
        items = self._array()
        return read_rows(self.path, shape, self.broken, containing) if items is None else self._decoded(items, shape)

    def first(self) -> Fields:
        return self.first_with_text[0]

    @cached_property
    def first_with_text(self) -> tuple[Fields, bytes]:
        return next(((row, text) for _, row, text in self.rows(dict[str, Any])), ({}, b""))

    def texts(
        self, samples: Sequence[Sample], text_of: Callable[[Fields], SampleText]
    ) -> Iterator[tuple[Sample, SampleText]]:
        """For samples whose `at` is the number of their row."""
        wanted: dict[int, list[Sample]] = {}
        for sample in samples:
            if sample.at is not None:
                wanted.setdefault(sample.at, []).append(sample)
        items = self._array() if wanted else ()
        lines = lines_at(self.path, wanted) if items is None else ((at, bytes(items[at - 1])) for at in wanted)
        for number, line in lines:
            text = text_of(decode(line, dict[str, Any]))
            yield from ((sample, text) for sample in wanted[number])

    def problems(self) -> list[RunProblem]:
        """About the first lines that held no row, once the rows have been read."""
        return [line.problem() for line in self.broken[:_BROKEN_LINES_SHOWN]]

    def _array(self) -> Sequence[msgspec.Raw] | None:
        if self.items is None and first_bytes(self.path, 64).startswith(b"["):
            return read_json(self.path, list[msgspec.Raw])
        return self.items

    def _decoded(self, items: Sequence[msgspec.Raw], shape: type[Shape]) -> Iterator[tuple[int, Shape, bytes]]:
        for number, text in enumerate(map(bytes, items), 1):
            try:
                yield number, decode(text, shape), text
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise NelcraftError(f"{self.path}: row {number} cannot be read ({excerpt(error)})") from None
