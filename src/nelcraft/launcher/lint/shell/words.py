"""Bash's expansion of one word: quotes, variables, substitutions, braces and splitting."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from nelcraft.base.redaction import is_secret_name
from nelcraft.config.text import UNKNOWN, Text, is_known
from nelcraft.launcher.lint.shell.state import (
    MAYBE,
    SECRET_MARK,
    Effects,
    ShellState,
    Sink,
    check_size,
    derived_from,
    secret_mark,
)
from nelcraft.launcher.lint.shell.syntax import parse

Quoting = Literal["none", "double", "heredoc"]

_MAX_FIELDS = 256
_EXPANSION = r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-]|[{(])|`(?:\\.|[^`\\])*`"
_SPECIAL = {
    "none": re.compile(rf"""\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|\$?"|[<>]\(|{_EXPANSION}|[{{,}}]""", re.DOTALL),
    "double": re.compile(rf"""\\[$`"\\\n]|"|{_EXPANSION}""", re.DOTALL),
    "heredoc": re.compile(rf"\\[$`\\\n]|{_EXPANSION}", re.DOTALL),
}
_PARAMETER = re.compile(r"([#!]?)([A-Za-z_]\w*|\d+|[@*#?$!-])(?:\[([^]]*)\])?(:?[-=+?])?", re.DOTALL)


class Piece(NamedTuple):
    text: Text
    # `loose` is subject to word splitting, and `gap` stands between the elements of "$@".
    kind: Literal["fixed", "loose", "brace", "gap"] = "fixed"


@dataclass
class Expander:
    state: ShellState
    effects: Effects
    # Runs the script of a command substitution and gives its output.
    substitute: Callable[[Text], Text]

    def fields(self, word: Text) -> list[Text]:
        pieces = list(self._pieces(word, "none"))
        variants = _brace_variants(pieces)
        if len(variants) > 1 and re.match(r"""\+\+?[\w.]+=|[^/]*\{["'\\]*\w+["'\\]*:""", word):
            self.effects.expanded_braces.append(word)
            variants = [pieces]
        return [field for variant in variants for field in _split(variant)]

    def whole(self, word: Text, quoting: Quoting = "none") -> Text:
        """Without splitting, as in an assignment."""
        parts = [piece.text for piece in self._pieces(word, quoting)]
        check_size(parts)
        return Text.glue([word.cut(0, 0), *parts])

    def _pieces(self, word: Text, outer: Quoting) -> Iterator[Piece]:
        done, quoting, opened_at = 0, outer, 0
        while special := _SPECIAL[quoting].search(word, done):
            token, (start, end) = special[0], special.span()
            if start > done:
                yield Piece(word.cut(done, start))
            if token in ('"', '$"'):
                if quoting == "double" and start == opened_at:
                    yield Piece(word.cut(start, start))
                quoting, opened_at = "none" if quoting == "double" else "double", end
            elif token[0] in "\\'" or token.startswith("$'"):
                yield from _unquoted(word.cut(start, end))
            elif token in "{,}":
                yield Piece(word.cut(start, end), "brace")
            else:
                end = _end_of_expansion(word, start) if token[-1] in "{(" else end
                yield from self._expansion(word.cut(start, end), quoted=quoting != "none")
            done = end
        if done < len(word):
            yield Piece(word.cut(done))

    def _expansion(self, written: Text, *, quoted: bool) -> Iterator[Piece]:
        if written.startswith("$(("):
            values = [written.stand_in(UNKNOWN)]
        elif written[0] == "`" or written[1] == "(":
            output = self.substitute(written.cut(1 if written[0] == "`" else 2, len(written) - 1))
            values = [self._as_file(output, written) if written[0] in "<>" else output]
        else:
            inside = written.cut(2, len(written) - 1) if written[1] == "{" else written.cut(1)
            chosen = self._parameter(inside, written)
            if isinstance(chosen, Text):
                pieces = self._pieces(chosen, "none")
                yield from (piece if quoted else _loosened(piece, chosen) for piece in pieces)
                return
            values = chosen
        for index, value in enumerate(values):
            if index:
                yield Piece(written.stand_in(" "), "gap")
            yield Piece(value, "fixed" if quoted else "loose")

    def _as_file(self, output: Text, place: Text) -> Text:
        path = f"/dev/fd/{len(self.effects.files)}"
        self.effects.files[path] = Sink(parts=[output])
        return place.stand_in(path)

    def _parameter(self, inside: Text, place: Text) -> list[Text] | Text:
        """The values, or the word after `:-` or `:+` when that is what gets expanded."""
        match = _PARAMETER.match(inside)
        if not match or match[1] == "#" or match[2] in "#?$!-0":
            return [place.stand_in(UNKNOWN)]
        prefix, name, subscript, operator = match.groups()
        rest = inside.cut(match.end())
        if rest.startswith(".") and not operator:
            self.effects.bad_substitutions.append(place)
            return [place.stand_in(UNKNOWN)]
        if prefix == "!":
            name = "".join(self.state.variables.get(name, [UNKNOWN]))
            if subscript or not is_known(name):
                if not subscript:
                    self.effects.unchecked.append((place.at(), "lint cannot tell which variable this names"))
                return [place.stand_in(UNKNOWN)]
        values = self._values(name, subscript, place)
        if operator:
            return self._with_default(name, values, operator, rest, place)
        if values is None:
            self.effects.unset_reads.append(place.stand_in(name))
            if self.state.refuses_unset and subscript not in ("@", "*"):
                self.effects.fatal_reads.append(place.stand_in(name))
            values = [_outside_value(name, place)]
        return [derived_from(place, *values, self.whole(rest))] if rest else values

    def _values(self, name: str, subscript: str | None, place: Text) -> list[Text] | None:
        if name.isdigit():
            name, subscript = "@", str(int(name) - 1)
        elif name in "@*":
            name, subscript = "@", "@"
        if name not in self.state.variables:
            return [] if name == "@" else None
        values = [_with_secrets_at(value, place) for value in self.state.variables[name]]
        if subscript in ("@", "*"):
            return values
        index = subscript or "0"
        return values[int(index) : int(index) + 1] if index.isdigit() else [derived_from(place, *values)]

    def _with_default(
        self, name: str, values: list[Text] | None, operator: str, word: Text, place: Text
    ) -> list[Text] | Text:
        if operator[-1] == "?" and values is None:
            self.effects.unset_reads.append(place.stand_in(name))
        if values is None and (operator[-1] == "?" or _is_secret_variable(name)):
            values = [_outside_value(name, place)]
        value = "".join(values or ())
        is_set = bool(value) if operator[0] == ":" else bool(values)
        if operator[-1] == "+":
            return word if is_set else []
        if operator[-1] == "?" or (is_set and is_known(value)):
            return values or []
        if is_set:  # perhaps, so the default may be used after all
            fallback = self.whole(word)
            return [derived_from(place, value, fallback)] if SECRET_MARK.search(fallback) else values or []
        if operator[-1] == "=":
            self.state.variables[name] = [self.whole(word)]
        # The image may set what the config does not, so an empty default proves nothing.
        return word if word or values is not None else [place.stand_in(MAYBE)]


def _is_secret_variable(name: str) -> bool:
    return name.isupper() and is_secret_name(name)


def _outside_value(name: str, place: Text) -> Text:
    return place.stand_in(secret_mark(name) if _is_secret_variable(name) else UNKNOWN)


def _with_secrets_at(value: Text, place: Text) -> Text:
    """A leak is reported where the secret is used, not where it was first copied."""
    parts, done = [], 0
    for mark in SECRET_MARK.finditer(value):
        parts += [value.cut(done, mark.start()), place.stand_in(mark[0])]
        done = mark.end()
    return Text.glue([*parts, value.cut(done)]) if parts else value


def _loosened(piece: Piece, word: Text) -> Piece:
    return piece if re.search("[\"']", word) else Piece(piece.text, "loose")


def _unquoted(token: Text) -> Iterator[Piece]:
    if token[0] != "\\":
        yield Piece(token.cut(token.index("'") + 1, len(token) - 1))
    elif token != "\\\n":
        yield Piece(token.cut(1))


def _end_of_expansion(word: Text, start: int) -> int:
    """The parser knows where `$(` and `${` close, whatever they hold."""
    kinds = ("command_substitution", "process_substitution", "arithmetic_expansion", "expansion")
    first = next(parse(Text.glue([word.stand_in(": "), word.cut(start)])).find(*kinds), None)
    if first and first.start == 2 and not first.node.has_error:
        return start + first.end - 2
    return word.find(")" if word[start + 1] == "(" else "}", start) + 1 or len(word)


def _brace_variants(pieces: list[Piece]) -> list[list[Piece]]:
    groups: list[list[int]] = []
    for index, piece in enumerate(pieces):
        if piece.kind != "brace":
            continue
        if piece.text == "{":
            groups.append([index])
        elif groups and piece.text == ",":
            groups[-1].append(index)
        elif groups and len(cuts := [*groups.pop(), index]) > 2:
            variants: list[list[Piece]] = []
            for left, right in pairwise(cuts):
                if len(variants) < _MAX_FIELDS:
                    variants += _brace_variants([*pieces[: cuts[0]], *pieces[left + 1 : right], *pieces[index + 1 :]])
            return variants
    return [pieces]


def _split(pieces: list[Piece]) -> list[Text]:
    fields: list[list[Text]] = [[]]
    for piece in pieces:
        if piece.kind == "gap":
            fields.append([])
        elif piece.kind != "loose":
            fields[-1].append(piece.text)
        else:
            for run in re.finditer(r"(\s+)|\S+", piece.text):
                if run[1]:
                    fields.append([])
                else:
                    fields[-1].append(piece.text.cut(*run.span()))
    return [Text.glue(parts) for parts in fields if parts]
