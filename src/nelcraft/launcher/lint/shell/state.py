"""What is known of a running shell, and of what its script has done.

A value carries marks for the parts that are unknown or secret.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nelcraft.config.text import UNKNOWN, UNKNOWN_PART, LimitError, Position, Text, is_known
from nelcraft.launcher.lint.shell.syntax import Syntax

MAX_VALUE_SIZE = 200_000
SECRET_MARK = re.compile(f"{UNKNOWN}secret_(\\w+?){UNKNOWN}")
# Ends a value that only some paths through the script give.
MAYBE = "__unknown0__"
# About how many bytes the record of one container's scripts may take, and what a word and a variable add to it.
MAX_RECORD_BYTES = 150_000_000
_BYTES_PER_PIECE = 500
_BYTES_PER_VARIABLE = 40


def secret_mark(name: str) -> str:
    return f"{UNKNOWN}secret_{name}{UNKNOWN}"


def without_marks(text: str) -> str:
    """Without the marks, for a message."""
    return UNKNOWN_PART.sub("...", SECRET_MARK.sub(r"$\1", text.replace(MAYBE, "")))


def derived_from(place: Text, *sources: str) -> Text:
    """An unknown value that holds whatever secrets its sources held."""
    marks = dict.fromkeys(mark[0] for source in sources for mark in SECRET_MARK.finditer(source))
    return place.stand_in("".join(marks) or UNKNOWN)


def joined(words: list[Text], place: Text, separator: str = " ") -> Text:
    spaced = [part for word in words for part in (place.stand_in(separator), word)]
    return Text.glue(spaced[1:] or [place.stand_in("")])


def check_size(values: list[Text]) -> None:
    if sum(len(value) + 5 for value in values) > MAX_VALUE_SIZE:
        raise LimitError(f"{values[0].at().file}: a shell value grows past {MAX_VALUE_SIZE:,} characters; shorten it")


@dataclass
class ShellState:
    # A plain variable is a list of one; the positional parameters are `@`.
    variables: dict[str, list[Text]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    functions: dict[str, Syntax] = field(default_factory=dict)
    # Where tracing was turned on, if it is on along any path to here.
    tracing: Position | None = None
    export_all: bool = False
    # `set -u`, if it is on along every path to here.
    refuses_unset: bool = False
    exited: bool = False

    @classmethod
    def of(cls, environment: dict[str, Text]) -> "ShellState":
        return cls({name: [value] for name, value in environment.items()}, set(environment))

    @property
    def environment(self) -> dict[str, Text]:
        return {name: values[0] for name, values in self.variables.items() if name in self.exported and values}

    def copy(self) -> "ShellState":
        return replace(
            self, variables=dict(self.variables), exported=set(self.exported), functions=dict(self.functions)
        )

    def child(self) -> "ShellState":
        """The state in which a new bash starts."""
        return replace(ShellState.of(self.environment), tracing=self.tracing if "SHELLOPTS" in self.exported else None)

    def either(self, other: "ShellState") -> "ShellState":
        """The state after one of two paths."""
        if self.exited != other.exited:
            return other if self.exited else self
        names = self.variables | other.variables
        return replace(
            self,
            variables={name: _either(self.variables.get(name, []), other.variables.get(name, [])) for name in names},
            exported=self.exported | other.exported,
            functions=self.functions | other.functions,
            tracing=self.tracing or other.tracing,
            refuses_unset=self.refuses_unset and other.refuses_unset,
        )


def _either(one: list[Text], other: list[Text]) -> list[Text]:
    if one == other:
        return one
    if len(one) == len(other) == 1:
        shorter, longer = sorted((one[0], other[0]), key=len)
        lost = [longer.stand_in(mark[0]) for mark in SECRET_MARK.finditer(shorter) if mark[0] not in longer]
        return [_doubted(Text.glue([longer, *lost]))]
    in_both = set(one) & set(other)
    in_any = {value.removesuffix(MAYBE): value for value in (*one, *other)}
    return [value if value in in_both else _doubted(value) for value in in_any.values()]


def _doubted(value: Text) -> Text:
    return value if value.endswith(MAYBE) else Text.glue([value, value.stand_in(MAYBE)])


@dataclass(eq=False)
class ShellCall:
    """A command after expansion and word splitting, without wrappers such as `env` and `setsid`."""

    words: list[Text]
    environment: dict[str, Text]
    is_builtin: bool
    # Whether only some paths through the script run it.
    is_conditional: bool = False

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]


class Statement(NamedTuple):
    """One of a sequence of statements."""

    sequence: list[Syntax]
    number: int


class Leak(NamedTuple):
    way: Literal["trace", "log", "results"]
    name: str
    # The secret, placed where the script names it.
    use: Text
    tracing_from: Position | None = None
    # The statements that were running, outermost first.
    within: tuple[Statement, ...] = ()


class StrayArguments(NamedTuple):
    """Arguments that line breaks cut off from their command."""

    first: Text
    # The text before each line of them.
    gaps: list[Text]


class Failure(NamedTuple):
    """An `exit` with an error status that every path through the script reaches."""

    # The command that exits, or that calls the function that does.
    command: Text
    # What the script printed just before.
    said: str


@dataclass
class Sink:
    """Where output goes."""

    exposure: Literal["log", "results"] | None = None
    parts: list[Text] = field(default_factory=list)
    # The file's name, where the script gives it.
    path: Text | None = None


class Streams(NamedTuple):
    stdin: Text | None
    stdout: Sink
    stderr: Sink
    # Bash traces a command before it applies that command's own redirections.
    trace: Sink


@dataclass
class Effects:
    calls: list[ShellCall] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    # The script, and each that it writes or passes to another shell.
    scripts: list[Text] = field(default_factory=list)
    files: dict[str, Sink] = field(default_factory=dict)
    # The scripts that the config carries and the job unpacks into a temporary folder, by their path in it.
    bundled: dict[str, Text] = field(default_factory=dict)
    # Names of variables that were read, with no default, while nothing had set them.
    unset_reads: list[Text] = field(default_factory=list)
    # Those of them that were read under `set -u`, which ends the script.
    fatal_reads: list[Text] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # Variables that the script sets somewhere, or tests for being set.
    handled: set[str] = field(default_factory=set)
    exports: dict[str, Text] = field(default_factory=dict)
    sources_unknown_file: bool = False
    # Comments that swallow arguments, each with the first thing that it swallows.
    swallowing_comments: list[tuple[Text, Text]] = field(default_factory=list)
    folded_backslashes: list[Text] = field(default_factory=list)
    stray_arguments: list[StrayArguments] = field(default_factory=list)
    # Words that hold data in braces, which bash expands.
    expanded_braces: list[Text] = field(default_factory=list)
    # `${a.b}`, which bash refuses.
    bad_substitutions: list[Text] = field(default_factory=list)
    unchecked: list[tuple[Position, str]] = field(default_factory=list)
    running: list[Statement] = field(default_factory=list)
    _bytes: int = 0

    def charge(self, texts: list[Text], variables: int = 0) -> None:
        """Count what is about to be kept, so that no script can use up the memory."""
        self._bytes += sum(len(text) + text.pieces * _BYTES_PER_PIECE for text in texts)
        self._bytes += variables * _BYTES_PER_VARIABLE
        if self._bytes > MAX_RECORD_BYTES and texts:
            raise LimitError(
                f"{texts[0].at().file}: a script expands to too much text to follow; move it to a file on a mount"
            )

    def add_call(self, call: ShellCall) -> None:
        is_unchanged = bool(self.calls) and self.calls[-1].environment == call.environment
        if is_unchanged:
            call.environment = self.calls[-1].environment
        self.charge(call.words, 0 if is_unchanged else len(call.environment))
        self.calls.append(call)

    def file(self, path: str) -> Text | None:
        sink = self.files.get(path.removeprefix("./"))
        if sink and sink.parts:
            return Text.glue(sink.parts)
        folder, _, name = path.partition("/")
        return None if is_known(folder) else self.bundled.get(name)

    def write(self, sink: Sink, text: Text) -> None:
        if sink.exposure != "log":
            self.charge([text])
            sink.parts.append(text)
        if sink.exposure:
            self.leak(sink.exposure, text)

    def leak(self, way: Literal["trace", "log", "results"], text: Text, tracing_from: Position | None = None) -> None:
        for mark in SECRET_MARK.finditer(text):
            self.charge([text.cut(*mark.span())])
            self.leaks.append(Leak(way, mark[1], text.cut(*mark.span()), tracing_from, tuple(self.running)))
