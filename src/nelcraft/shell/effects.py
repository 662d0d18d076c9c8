"""What following a script brings to light."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nelcraft.config.text import Position, Text
from nelcraft.shell.state import SECRET_MARK


@dataclass(eq=False)
class Call:
    """A command after expansion and word splitting, without wrappers such as `env` and `setsid`."""

    words: list[Text]
    environment: dict[str, Text]
    is_builtin: bool

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]


class Leak(NamedTuple):
    way: Literal["trace", "log", "results"]
    name: str
    # The secret, placed where the script names it.
    use: Text
    tracing_from: Position | None = None


@dataclass
class Sink:
    """Where output goes."""

    exposure: Literal["log", "results"] | None = None
    parts: list[Text] = field(default_factory=list)


class Streams(NamedTuple):
    stdin: Text | None
    stdout: Sink
    stderr: Sink
    # Bash traces a command before it applies that command's own redirections.
    trace: Sink


@dataclass
class Effects:
    calls: list[Call] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    # The script, and each that it writes or passes to another shell.
    scripts: list[Text] = field(default_factory=list)
    files: dict[str, Sink] = field(default_factory=dict)
    # Names of variables that were read, with no default, while nothing had set them.
    unset_reads: list[Text] = field(default_factory=list)
    # Variables that the script sets somewhere, or tests for being set.
    handled: set[str] = field(default_factory=set)
    exports: dict[str, Text] = field(default_factory=dict)
    sources_unknown_file: bool = False
    # Comments that swallow arguments, each with the first thing that it swallows.
    swallowing_comments: list[tuple[Text, Text]] = field(default_factory=list)
    folded_backslashes: list[Text] = field(default_factory=list)
    # Arguments that a line break cut off from their command, each with the text between the two.
    stray_arguments: list[tuple[Text, Text]] = field(default_factory=list)
    # Words that hold data in braces, which bash expands.
    expanded_braces: list[Text] = field(default_factory=list)
    # `${a.b}`, which bash refuses.
    bad_substitutions: list[Text] = field(default_factory=list)
    unchecked: list[tuple[Position, str]] = field(default_factory=list)

    def file(self, path: str) -> Text | None:
        sink = self.files.get(path.removeprefix("./"))
        return Text.glue(sink.parts) if sink and sink.parts else None

    def write(self, sink: Sink, text: Text) -> None:
        if sink.exposure != "log":
            sink.parts.append(text)
        if sink.exposure:
            self.leak(sink.exposure, text)

    def leak(self, way: Literal["trace", "log", "results"], text: Text, tracing_from: Position | None = None) -> None:
        for mark in SECRET_MARK.finditer(text):
            self.leaks.append(Leak(way, mark[1], text.cut(*mark.span()), tracing_from))
