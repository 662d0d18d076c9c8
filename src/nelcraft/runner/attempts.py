"""One request to a model and how it ended, and the files that keep these so that none is paid for twice."""

import functools
import os
import re
import tomllib
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.runner.job import Json

Stored = TypeVar("Stored", bound="Attempt | Graded")
_STORE_FORMAT = 1
_REPLIES, _GRADES = STORES = "replies.jsonl", "grades.jsonl"
_LINE = re.compile(rb'\{"key":"(\w+)"')


class End(StrEnum):
    ANSWERED = "answered"
    # The model's failure. It counts against the model, and is never tried again.
    UNPARSABLE = "unparsable"
    TOO_LONG = "too_long"
    # The infrastructure's failures. Only the first is not worth trying again at once.
    REFUSED = "refused"
    THROTTLED = "throttled"
    UNAVAILABLE = "unavailable"
    TIMED_OUT = "timed_out"
    GRADER_FAILED = "grader_failed"

    @property
    def is_the_models(self) -> bool:
        return self in (End.ANSWERED, End.UNPARSABLE)


class Attempt(msgspec.Struct, omit_defaults=True, gc=False):
    # A hash of the model, the request and the repeat's number.
    key: str
    end: End
    # Unix time, and how long it took.
    started: float = 0
    seconds: float = 0
    # The name that the reply gives.
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    finish_reason: str | None = None
    text: str = ""
    reasoning: str = ""
    tool_calls: list[Json] = []
    # Where the model scored given texts: each one's log-likelihood, and whether greedy decoding would write it.
    likelihoods: list[tuple[float, bool]] = []
    # The token that was put before a text that has no context.
    opening: int | None = None
    # Why there is no reply.
    cause: str | None = None


class Graded(msgspec.Struct, gc=False):
    """What Gym or lm-eval made of one sample. Its key also covers the answer and the grader."""

    key: str
    end: End
    row: Json


class Store(Generic[Stored]):
    """A file that only grows, in which the last line with a key counts. A line that was cut short is skipped."""

    def __init__(self, path: Path, shape: type[Stored]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._decode = path.open("ab+"), msgspec.json.Decoder(shape).decode
        self._places: dict[str, tuple[int, int]] = {}
        self._file.seek(0)
        at, line = 0, b""
        for line in self._file:
            if found := _LINE.match(line):
                self._places[found[1].decode()] = at, len(line)
            elif version := re.fullmatch(rb'\{"format":(\d+)\}\n', line):
                require_known(int(version[1]), _STORE_FORMAT, path)
            at += len(line)
        if not line.endswith(b"\n"):
            self._write(b"\n" if line else msgspec.json.encode({"format": _STORE_FORMAT}) + b"\n")

    def __enter__(self) -> "Store[Stored]":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def get(self, key: str) -> Stored | None:
        if (place := self._places.get(key)) is None:
            return None
        try:
            return self._decode(os.pread(self._file.fileno(), place[1], place[0]))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def add(self, item: Stored) -> None:
        line = msgspec.json.encode(item) + b"\n"
        self._write(line)
        self._places[item.key] = self._file.tell() - len(line), len(line)

    def _write(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()


def replies_in(folder: Path) -> Store[Attempt]:
    return Store(folder / _REPLIES, Attempt)


def grades_in(folder: Path) -> Store[Graded]:
    return Store(folder / _GRADES, Graded)


def end_of_error(status: int, text: str) -> End:
    if status == 429:
        return End.THROTTLED
    if worded := next((end for end, pattern in _wordings().items() if pattern.search(text)), None):
        return worded
    return End.REFUSED if 300 <= status < 500 and status not in (408, 409, 425) else End.UNAVAILABLE


@functools.cache
def _wordings() -> dict[End, re.Pattern[str]]:
    servers: dict[str, Any] = tomllib.loads((files("nelcraft.runner") / "errors.toml").read_text(encoding="utf-8"))
    return {
        end: re.compile("|".join(each for server in servers.values() for each in server.get(end, ())), re.IGNORECASE)
        for end in (End.TOO_LONG, End.UNPARSABLE)
    }
