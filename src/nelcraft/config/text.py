"""Text that remembers where each of its characters was written, through YAML, interpolation, Jinja and the shell."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nelcraft.base.errors import NelcraftError

# Stands for what only the running job knows. It is a plain word to Jinja, bash and Hydra.
UNKNOWN = "__unknown__"
UNKNOWN_PART = re.compile(r"__unknown\d*__")

_VISIBLE = {
    '"': re.compile(r"\\[ntr\s_NLP]|(\\x\w\w|\\u\w{4}|\\U\w{8}|\\.|\S)"),
    "'": re.compile(r"(''|\S)"),
}
_VISIBLE_UNQUOTED = re.compile(r"(\S)")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")


class LimitError(NelcraftError):
    """Input past a stated limit."""


def is_known(value: object) -> bool:
    return not (isinstance(value, str) and UNKNOWN_PART.search(value))


class Position(NamedTuple):
    file: str
    line: int
    column: int


class Fault(NamedTuple):
    """Something that would stop the launcher or the job. `kind` is the name of the lint rule that reports it."""

    kind: str
    at: Position
    message: str
    # The text at fault, where a rule needs more than its position.
    written: "Text | None" = None


@dataclass(frozen=True, eq=False)
class SourceFile:
    file: str
    text: str

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def at(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        return Position(self.file, line, offset - self._line_starts[line - 1] + 1)

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return end if end >= 0 else len(self.text)

    def indentation(self, offset: int) -> str:
        """Of the line that holds this offset."""
        line = self.text[self.line_start(offset) : self.line_end(offset)]
        return line[: len(line) - len(line.lstrip())]

    def starts_line(self, offset: int) -> bool:
        return not self.text[self.line_start(offset) : offset].strip()


@dataclass(frozen=True, eq=False)
class Scalar:
    """A YAML scalar: `source.text[start:end]` is its written form, and `style` one of `| > ' "` or empty."""

    source: SourceFile
    start: int
    end: int
    style: str = ""
    value: str = ""

    @cached_property
    def content_start(self) -> int:
        """Past any anchor, tag, opening quote or block header."""
        properties = _PROPERTIES.match(self.source.text, self.start, self.end)
        start = properties.end() if properties else self.start
        if self.style in ("|", ">"):
            return self.source.text.find("\n", start, self.end) + 1 or self.end
        return start + len(self.style)

    @cached_property
    def _offsets(self) -> list[int]:
        # YAML changes only blanks and escapes, so the visible characters of value and source pair up in order.
        pattern = _VISIBLE.get(self.style, _VISIBLE_UNQUOTED)
        visible = (match for match in pattern.finditer(self.source.text, self.content_start, self.end) if match[1])
        offsets, after = [], self.content_start
        for character in self.value:
            match = None if character.isspace() else next(visible, None)
            offsets.append(match.start() if match else after)
            after = match.end() if match else after
        return [*offsets, after]

    @property
    def is_folded(self) -> bool:
        """Whether YAML joins its lines with spaces."""
        return self.style != "|"

    def offset(self, index: int) -> int:
        return self._offsets[min(index, len(self.value))] if self.value else self.start


class Origin(NamedTuple):
    scalar: Scalar
    position: int
    # False for text that stands in for what was written, such as a variable's value.
    verbatim: bool = True
    # The outermost `{{ }}` that pasted this text.
    pasted_at: Position | None = None

    @property
    def offset(self) -> int:
        """In the text of the file."""
        return self.scalar.offset(self.position)

    def moved(self, by: int) -> "Origin":
        return self._replace(position=self.position + by) if self.verbatim and by else self


class Text(str):
    """A string in pieces, each with its origin. `cut` and `glue` keep the origins; the methods of `str` do not."""

    _starts: list[int]
    _origins: list[Origin]

    @classmethod
    def _of(cls, value: str, starts: list[int], origins: list[Origin]) -> "Text":
        text = cls(value)
        text._starts, text._origins = starts, origins
        return text

    @classmethod
    def written(cls, scalar: Scalar) -> "Text":
        return cls._of(scalar.value, [0], [Origin(scalar, 0)])

    @classmethod
    def glue(cls, parts: Iterable["Text"]) -> "Text":
        """One or more parts, end to end."""
        given = list(parts)
        filled = [part for part in given if part] or given[:1]
        starts, origins, length = [], [], 0
        for part in filled:
            starts += [length + start for start in part._starts]
            origins += part._origins
            length += len(part)
        return cls._of("".join(filled), starts, origins)

    @property
    def pieces(self) -> int:
        return len(self._starts)

    def origin(self, index: int = 0) -> Origin:
        piece = bisect_right(self._starts, index) - 1
        return self._origins[piece].moved(index - self._starts[piece])

    def at(self, index: int = 0) -> Position:
        origin = self.origin(index)
        return origin.scalar.source.at(origin.offset)

    def cut(self, start: int, end: int | None = None) -> "Text":
        end = len(self) if end is None else end
        later = slice(bisect_right(self._starts, start), bisect_right(self._starts, end - 1))
        starts = [0, *(piece - start for piece in self._starts[later])]
        return self._of(self[start:end], starts, [self.origin(start), *self._origins[later]])

    def stand_in(self, value: str, index: int = 0) -> "Text":
        """Other text, all of it placed at one character of this one."""
        return self._of(value, [0], [self.origin(index)._replace(verbatim=False)])

    def replaced(self, matches: Iterable[re.Match[str]], value: str) -> "Text":
        """With `value` standing in for each match."""
        parts, done = [], 0
        for match in matches:
            parts += [self.cut(done, match.start()), self.stand_in(value, match.start())]
            done = match.end()
        return Text.glue([*parts, self.cut(done)])

    def pasted(self, at: Position) -> "Text":
        return self._of(self, self._starts, [origin._replace(pasted_at=at) for origin in self._origins])

    def scalars(self) -> set[Scalar]:
        return {origin.scalar for origin in self._origins}
