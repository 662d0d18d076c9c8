"""A simulated shell: its variables, its streams and the scripts that it starts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from nelcraft.config.launcher import RESULTS_DIR
from nelcraft.config.text import Text
from nelcraft.launcher.lint.shell.folding import unfolded
from nelcraft.launcher.lint.shell.state import Effects, ShellState, Sink, Streams
from nelcraft.launcher.lint.shell.syntax import Syntax, parse
from nelcraft.launcher.lint.shell.words import Expander

MAX_NESTING = 12
_LOG_FILES = ("/dev/stdout", "/dev/stderr", "/dev/tty")

# Whether a command succeeds; None when only the job will know.
Status = bool | None


class Shell(ABC):
    """What a command can do to its shell. `Interpreter` adds the control flow."""

    def __init__(self, state: ShellState) -> None:
        self.state = state
        self.effects = Effects()
        log = Sink("log")
        self.streams = Streams(None, log, log, log)
        # States that left a function or loop early.
        self.escaped: list[ShellState] = []
        self.traps: list[Text] = []
        self.locals: list[dict[str, list[Text] | None]] = []
        # The name of each function that is running, where it was called.
        self.callers: list[Text] = []
        self.previous: Syntax | None = None
        # How many undecided branches, and how many subshells, enclose the current command.
        self.open_branches = 0
        self.subshells = 0
        # Whether some path has already left the script with success.
        self.may_have_finished = False
        self._steps = 0
        self._nesting = 0

    @property
    def expander(self) -> Expander:
        return Expander(self.state, self.effects, self._output_of)

    @abstractmethod
    def run(self, node: Syntax, redirects: tuple[Syntax, ...] = ()) -> Status:
        """Follow one statement."""

    def run_script(self, script: Text) -> None:
        """In this shell, as `source` does."""
        script = unfolded(script, self.effects)
        self.effects.scripts.append(script)
        self.run_text(script)

    def run_to_exit(self, script: Text) -> None:
        outer_traps, self.traps = self.traps, []
        self.run_script(script)
        with self.undecided():
            for trap in self.traps[:]:
                self.run_text(trap)
        self.traps = outer_traps

    def run_text(self, script: Text) -> None:
        tree = parse(script)
        if tree.node.has_error:
            trouble = next(tree.find("ERROR"), tree)
            self.effects.unchecked.append((trouble.text.at(), "the shell code here could not be fully parsed"))
        self.run_nested(tree)

    def run_nested(self, body: Syntax) -> None:
        if self._nesting >= MAX_NESTING:
            self.effects.unchecked.append((body.text.at(), "the calls here nest too deeply to follow"))
            return
        self._nesting += 1
        escaped_before = len(self.escaped)
        self.run(body)
        for state in self.escaped[escaped_before:]:
            self.state = self.state.either(state)
        del self.escaped[escaped_before:]
        self._nesting -= 1

    @contextmanager
    def subshell(self, state: ShellState | None = None) -> Iterator[None]:
        outer, escaped = self.state, self.escaped
        self.state, self.escaped = state or outer.copy(), []
        self.subshells += 1
        yield
        self.subshells -= 1
        self.state, self.escaped = outer, escaped

    @contextmanager
    def main_process(self, state: ShellState) -> Iterator[None]:
        """A new shell whose exit status is the container's."""
        outer, self.state, self.may_have_finished = self.state, state, False
        yield
        self.state = outer

    @contextmanager
    def undecided(self, is_undecided: bool = True) -> Iterator[None]:
        """For code that may or may not run."""
        self.open_branches += is_undecided
        yield
        self.open_branches -= is_undecided

    @property
    def is_conditional(self) -> bool:
        """Whether some path through the script does not reach the current command."""
        return bool(self.open_branches or self.escaped or self.may_have_finished)

    @contextmanager
    def using(self, streams: Streams) -> Iterator[None]:
        outer, self.streams = self.streams, streams
        yield
        self.streams = outer

    def trace(self, words: list[Text]) -> None:
        if self.state.tracing and self.streams.trace.exposure:
            for word in words:
                self.effects.leak("trace", word, self.state.tracing)

    def redirected(self, redirects: tuple[Syntax, ...]) -> Streams:
        streams = self.streams
        for redirect in redirects:
            if redirect.kind == "heredoc_redirect":
                streams = streams._replace(stdin=self._heredoc(redirect))
            elif targets := redirect.field("destination"):
                operator = redirect.script[redirect.start : targets[0].start].strip()
                streams = self._file_redirect(streams, operator, self.expander.whole(targets[0].text))
        return streams

    def open(self, written: Text, *, append: bool) -> Sink:
        if written in _LOG_FILES:
            return self.streams.stdout if written == "/dev/stdout" else self.streams.stderr
        path = written.removeprefix("./")
        if not (append and path in self.effects.files):
            self.effects.files[path] = Sink("results" if path.startswith(f"{RESULTS_DIR}/") else None, path=written)
        return self.effects.files[path]

    def _file_redirect(self, streams: Streams, operator: str, target: Text) -> Streams:
        if "<" in operator:
            line = Text.glue([target, target.stand_in("\n")])
            return streams._replace(stdin=line if operator.endswith("<<<") else self.effects.file(target))
        if operator.endswith("&"):
            sink = streams.stdout if target == "1" else streams.stderr
        else:
            sink = self.open(target, append=">>" in operator)
        if operator[0] in "1>&":
            streams = streams._replace(stdout=sink)
        return streams._replace(stderr=sink) if operator[0] in "2&" else streams

    def _heredoc(self, redirect: Syntax) -> Text:
        parts = {part.kind: part for part in redirect.parts}
        if "heredoc_body" not in parts:
            return redirect.text.stand_in("")
        # The parser's body leaves out the first line's indentation.
        start = redirect.script.rfind("\n", 0, parts["heredoc_body"].start) + 1
        body = redirect.script.cut(start, parts["heredoc_body"].end)
        is_quoted = re.search(r"""['"\\]""", parts["heredoc_start"].text)
        return body if is_quoted else self.expander.whole(body, "heredoc")

    def _output_of(self, script: Text) -> Text:
        sink = Sink()
        with self.subshell(), self.using(self.streams._replace(stdout=sink)):
            self.run_text(Text.glue([script.stand_in("cat "), script]) if script.startswith("<") else script)
        output = Text.glue([script.cut(0, 0), *sink.parts])
        # Numbered, so that the files of two `mktemp` calls stay apart.
        return output.cut(0, len(output.rstrip("\n"))) or script.stand_in(f"__unknown{self._steps}__")
