"""Reading JSON, and JSON Lines one row at a time, however large or damaged the file."""

import codecs
import gzip
import json
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.sample import Sample, SampleText

MAX_LINE_BYTES = 256_000_000
UNDECODABLE = (ValueError, msgspec.DecodeError, RecursionError)
_MOST_BROKEN_LINES = 100
_BROKEN_LINES_SHOWN = 3

Shape = TypeVar("Shape")


@dataclass(frozen=True)
class BrokenLine:
    path: Path
    number: int
    reason: str
    # The file ends in the middle of this row, as it does when its writer is killed or still at work.
    torn: bool = False

    def problem(self, *, growing: bool = True) -> RunProblem:
        """A torn line is no damage in a file that a job appends to."""
        where, file = f"{self.path.name}:{self.number}", str(self.path)
        if self.torn and growing:
            message = f"{where} is incomplete and was skipped; the job was killed or is still writing it"
            return warning("torn-line", message, file, self.number)
        message = f"{where} is broken ({self.reason}) and was skipped; copy the file again from the job"
        return RunProblem("broken-line", message, file, self.number)


def decode(text: bytes, shape: type[Shape]) -> Shape:
    """Also takes what msgspec refuses and other tools write: a BOM, lone surrogates, 3.0 for 3, and NaN for null."""
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, msgspec.DecodeError):
        value = json.loads(text.decode("utf-8-sig"), parse_constant=lambda _name: None)
        clean = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(clean, type=shape, strict=False)


def read_json(path: Path, shape: type[Shape]) -> Shape:
    """A whole file, which may be gzipped."""
    try:
        return decode(b"".join(lines_of(path)), shape)
    except UNDECODABLE as error:
        raise NelcraftError(f"{path} is damaged ({excerpt(error)}); copy it again from the job") from None


def fields_in(path: Path | None) -> Fields:
    """The object in a JSON file that need not exist, such as a summary."""
    return read_json(path, Fields) if path and path.is_file() else {}


def first_bytes(path: Path, count: int = 16_384) -> bytes:
    """Enough to recognise a format by. Nothing for a folder or a file that cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(count).removeprefix(codecs.BOM_UTF8).lstrip()
    except OSError:
        return b""


def lines_at(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """The lines with these numbers, counted from 1. The others are not decoded."""
    wanted = zip(range(1, max(numbers, default=0) + 1), lines_of(path), strict=False)
    return ((number, line) for number, line in wanted if number in numbers)


def read_rows(
    path: Path, shape: type[Shape], broken: list[BrokenLine] | None = None, containing: bytes = b""
) -> Iterator[tuple[int, Shape, bytes]]:
    """Each row's line number, fields and text. Lines that hold no row are added to `broken`.

    Lines without the text in `containing` are skipped, which is much faster than decoding them.
    """
    decode_quickly = msgspec.json.Decoder(shape).decode
    faults: list[BrokenLine] = []
    last_row = 0
    cut_short = False
    for number, line in enumerate(lines_of(path), 1):
        if containing and containing not in line:
            continue
        try:
            row = decode_quickly(line)
        except UNDECODABLE:
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                row = decode(line, shape)
            except UNDECODABLE as error:
                faults.append(BrokenLine(path, number, _reason(error)))
                cut_short = _is_cut_short(line) and not isinstance(error, msgspec.ValidationError)
                if len(faults) > _MOST_BROKEN_LINES:
                    raise _not_json_lines(faults[0]) from None
                continue
        last_row = number
        yield number, row, line
    if cut_short and faults[-1].number > last_row:
        faults[-1] = BrokenLine(path, faults[-1].number, faults[-1].reason, torn=True)
    if faults and not last_row and not faults[0].torn:
        raise _not_json_lines(faults[0])
    if broken is not None:
        broken += faults


def lines_of(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb", buffering=1 << 20) as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), b""):
                if len(line) > MAX_LINE_BYTES:
                    raise NelcraftError(
                        f"{path} has a line over 256 MB; check that it has one JSON object on each line"
                    )
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise NelcraftError(f"{path} is an incomplete or damaged gzip file ({excerpt(error)}); copy it again") from None
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None


def _is_cut_short(line: bytes) -> bool:
    return line.removeprefix(codecs.BOM_UTF8).startswith(b"{") and not line.endswith((b"}\n", b"}\r\n", b"}\r"))


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8 text"
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON at column {error.pos + 1}"
    return excerpt(error)


def _not_json_lines(first: BrokenLine) -> NelcraftError:
    return NelcraftError(
        f"{first.path}:{first.number}: {first.reason}; the file must be UTF-8 with one JSON object on each line, "
        "and be named .gz if it is gzipped"
    )


@dataclass
class RowFile:
    """JSON Lines, or one JSON array. A row's number is its line, or its place in the array."""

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
        return next(((row, text) for _, row, text in self.rows(Fields)), ({}, b""))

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
            text = text_of(decode(line, Fields))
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
            except UNDECODABLE as error:
                raise NelcraftError(f"{self.path}: row {number} cannot be read ({excerpt(error)})") from None
