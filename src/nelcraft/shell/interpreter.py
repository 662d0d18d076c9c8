"""Following a bash script along all its paths, without running anything."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from nelcraft.config.launcher import RESULTS_DIR
from nelcraft.config.text import LimitError, Text, is_known
from nelcraft.shell import commands
from nelcraft.shell.effects import Effects, Sink, Streams
from nelcraft.shell.folding import unfolded
from nelcraft.shell.state import State, derived_from
from nelcraft.shell.syntax import Syntax, parse
from nelcraft.shell.words import Expander

MAX_STEPS = 10_000
MAX_NESTING = 12
_MAX_ROUNDS = 16
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_LOG_FILES = ("/dev/stdout", "/dev/stderr", "/dev/tty")

# Whether a command succeeds; None when only the job will know.
Status = bool | None


class Shell:
    def __init__(self, state: State) -> None:
        self.state = state
        self.effects = Effects()
        log = Sink("log")
        self.streams = Streams(None, log, log, log)
        # States that left a function or loop early.
        self.escaped: list[State] = []
        self.traps: list[Text] = []
        self.locals: list[dict[str, list[Text] | None]] = []
        self.previous: Syntax | None = None
        self._steps = 0
        self._nesting = 0

    @property
    def expander(self) -> Expander:
        return Expander(self.state, self.effects, self._output_of)

    def run_script(self, script: Text) -> None:
        """In this shell, as `source` does."""
        script = unfolded(script, self.effects)
        self.effects.scripts.append(script)
        self.run_text(script)

    def run_to_exit(self, script: Text) -> None:
        outer_traps, self.traps = self.traps, []
        self.run_script(script)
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
        with self._catching_escapes():
            self.run(body)
        self._nesting -= 1

    @contextmanager
    def subshell(self, state: State | None = None) -> Iterator[None]:
        outer, escaped = self.state, self.escaped
        self.state, self.escaped = state or outer.copy(), []
        yield
        self.state, self.escaped = outer, escaped

    @contextmanager
    def using(self, streams: Streams) -> Iterator[None]:
        outer, self.streams = self.streams, streams
        yield
        self.streams = outer

    def trace(self, words: list[Text]) -> None:
        if self.state.tracing and self.streams.trace.exposure:
            for word in words:
                self.effects.leak("trace", word, self.state.tracing)

    def run(self, node: Syntax, redirects: tuple[Syntax, ...] = ()) -> Status:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise LimitError(f"{node.text.at().file}: a script takes over {MAX_STEPS:,} steps to follow; shorten it")
        if node.kind in _SIMPLE or node.kind == "test_command":
            return commands.run_simple(self, node, redirects)
        if node.kind in ("list", "pipeline", "redirected_statement", "negated_command"):
            return self._chain(node, redirects)
        streams = self.redirected(redirects)
        with self.using(streams._replace(trace=streams.stderr) if redirects else streams):
            return self._compound(node)

    def redirected(self, redirects: tuple[Syntax, ...]) -> Streams:
        streams = self.streams
        for redirect in redirects:
            if redirect.kind == "heredoc_redirect":
                streams = streams._replace(stdin=self._heredoc(redirect))
            elif targets := redirect.field("destination"):
                operator = redirect.script[redirect.start : targets[0].start].strip()
                streams = self._file_redirect(streams, operator, self.expander.whole(targets[0].text))
        return streams

    def open(self, path: str, *, append: bool) -> Sink:
        if path in _LOG_FILES:
            return self.streams.stdout if path == "/dev/stdout" else self.streams.stderr
        path = path.removeprefix("./")
        if not (append and path in self.effects.files):
            self.effects.files[path] = Sink("results" if path.startswith(f"{RESULTS_DIR}/") else None)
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

    def _chain(self, node: Syntax, redirects: tuple[Syntax, ...]) -> Status:
        """The parser hangs redirections on a whole list or pipeline, but they belong to its last command."""
        parts = node.parts
        if node.kind == "redirected_statement":
            return self._redirected_statement(node, redirects)
        if node.kind == "negated_command":
            status = self.run(parts[-1], redirects)
            return None if status is None else not status
        if node.kind == "pipeline":
            return self._pipeline([(part, redirects if part is parts[-1] else ()) for part in parts])
        is_and = any(child.kind == "&&" for child in node.children)
        return self._and_or(self.run(parts[0]), is_and, lambda: self.run(parts[-1], redirects))

    def _redirected_statement(self, node: Syntax, outer: tuple[Syntax, ...]) -> Status:
        body = node.field("body")
        own = [part for part in node.parts if part.kind.endswith("_redirect")]
        redirects = (*(each for redirect in own for each in (redirect, *redirect.field("redirect"))), *outer)
        if not body:
            return None
        # What follows a heredoc's opening on its line is filed under the heredoc.
        heredoc = next((redirect for redirect in own if redirect.kind == "heredoc_redirect"), None)
        if heredoc and (piped := [part for part in heredoc.parts if part.kind == "pipeline"]):
            return self._pipeline([(body[0], redirects), *((part, ()) for part in piped[0].parts)])
        status = self.run(body[0], redirects)
        if heredoc and (right := heredoc.field("right")):
            return self._and_or(None, True, lambda: self.run(right[0]))
        return status

    def _and_or(self, left: Status, is_and: bool, right: Callable[[], Status]) -> Status:
        if left is not None:
            return right() if left == is_and else left
        self._either(right, lambda: None)
        return None

    def _pipeline(self, stages: list[tuple[Syntax, tuple[Syntax, ...]]]) -> Status:
        stdin = self.streams.stdin
        for stage in stages:
            sink = self.streams.stdout if stage is stages[-1] else Sink()
            with self.subshell(), self.using(self.streams._replace(stdin=stdin, stdout=sink)):
                self.run(*stage)
            stdin = Text.glue(sink.parts) if sink.parts else None
        return None

    def _either(self, *paths: Callable[[], object]) -> None:
        before, ends = self.state, []
        for path in paths:
            self.state = replace(before.copy(), exited=False)
            path()
            ends.append(self.state)
        for end in ends:
            self.state = self.state.either(end)

    @contextmanager
    def _catching_escapes(self) -> Iterator[None]:
        count = len(self.escaped)
        yield
        for state in self.escaped[count:]:
            self.state = self.state.either(state)
        del self.escaped[count:]

    def _compound(self, node: Syntax) -> Status:
        if node.kind == "function_definition":
            self.state.functions[str(node.parts[0].text)] = node.field("body")[0]
        elif node.kind == "subshell":
            with self.subshell():
                self._sequence(node.children)
        elif node.kind == "if_statement":
            self._if(node.children)
        elif node.kind == "case_statement":
            self._case(node)
        elif node.kind in ("for_statement", "c_style_for_statement", "while_statement"):
            self._loop(node)
        elif node.kind == "ERROR" or not node.text.startswith("(("):
            return self._sequence(node.children)
        else:
            self.trace([self.expander.whole(node.text, "heredoc")])
        return None

    def _sequence(self, children: list[Syntax]) -> Status:
        status = None
        for index, child in enumerate(children):
            if index + 1 < len(children) and children[index + 1].kind == "&":
                with self.subshell():
                    self.run(child)
            elif child.node.is_named and child.node.child_count:
                status = self.run(child)
        return status

    def _if(self, children: list[Syntax]) -> None:
        kinds = [child.kind for child in children]
        then = kinds.index("then") + 1 if "then" in kinds else 0
        status = self._sequence(children[:then]) if then else True
        later = [child for child in children[then:] if child.kind in ("elif_clause", "else_clause")]
        body = [child for child in children[then:] if child not in later]
        paths: list[Callable[[], object]] = [] if status is False else [lambda: self._sequence(body)]
        if status is not True:
            paths.append(lambda: self._if([*later[0].children, *later[1:]]) if later else None)
        self._either(*paths)

    def _case(self, node: Syntax) -> None:
        subject = "".join(self.expander.whole(value.text) for value in node.field("value"))
        paths: list[Callable[[], object]] = []
        for item in (part for part in node.parts if part.kind == "case_item"):
            patterns = [self.expander.whole(pattern.text) for pattern in item.field("value")]
            is_decided = is_known(subject) and all(map(is_known, patterns))
            matches = "*" in patterns or any(fnmatchcase(subject, pattern) for pattern in patterns)
            if matches or not is_decided:
                paths.append(partial(self._sequence, item.parts[len(patterns) :]))
            if matches and (is_decided or "*" in patterns):
                break
        else:
            paths.append(lambda: None)
        self._either(*paths)

    def _loop(self, node: Syntax) -> None:
        names = [str(variable.text) for variable in node.field("variable")]
        values = [field for word in commands.words_of(node.field("value")) for field in self.expander.fields(word)]
        if names and not node.field("value"):
            values = self.state.variables.get("@", [])
        if node.kind == "c_style_for_statement":
            self.effects.handled.update(re.findall(r"(\w+)\s*=", node.text.partition("))")[0]))

        def one_round(value: Text) -> None:
            self.state.variables.update({name: [value] for name in names})
            self._sequence([*(node.field("condition") if node.kind == "while_statement" else ()), *node.field("body")])

        escaped_before = len(self.escaped)
        if 0 < len(values) <= _MAX_ROUNDS and all(
            is_known(value) and not re.search("[*?{]", value) for value in values
        ):
            for value in values:
                one_round(value)
        else:
            for _ in range(2):  # the second round sees what the first left behind
                self._either(partial(one_round, derived_from(node.text, *values)), lambda: None)
        for state in self.escaped[escaped_before:]:
            self.state = self.state.either(state)
