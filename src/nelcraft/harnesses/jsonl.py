"""Reading JSON, and JSON Lines one row at a time, however large or damaged the file."""

import codecs
import gzip
import json
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.model.problems import RunProblem, warning
from nelcraft.wording import excerpt

MAX_LINE_BYTES = 256_000_000
_MOST_BROKEN_LINES = 100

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
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise NelcraftError(f"{path} is damaged ({excerpt(error)}); copy it again from the job") from None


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
        except (ValueError, msgspec.DecodeError, RecursionError):
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                row = decode(line, shape)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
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
