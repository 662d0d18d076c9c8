"""Following a bash script along all its paths, without running anything."""

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise

from nelcraft.config.text import LimitError, Text, is_known
from nelcraft.launcher.lint.shell import commands
from nelcraft.launcher.lint.shell.base import Shell, Status
from nelcraft.launcher.lint.shell.state import Sink, Statement, derived_from
from nelcraft.launcher.lint.shell.syntax import Syntax

MAX_STEPS = 10_000
_MAX_ROUNDS = 16
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")


class Interpreter(Shell):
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
            with self.undecided(len(paths) > 1):
                path()
            ends.append(self.state)
        for end in ends:
            self.state = self.state.either(end)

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
        statements = [child for child in children if child.node.is_named and child.node.child_count]
        in_background = {child for child, after in pairwise(children) if after.kind == "&"}
        for number, statement in enumerate(statements):
            self.effects.running.append(Statement(statements, number))
            if statement in in_background:
                with self.subshell():
                    self.run(statement)
            else:
                status = self.run(statement)
            self.effects.running.pop()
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
