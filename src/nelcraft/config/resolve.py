"""Resolving `${...}` as OmegaConf does on the submitting host, and finding the placeholders that nobody filled.

A failure is noted, and the rest still resolves.
"""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import UNKNOWN, Fault, LimitError, Position, Text, is_known
from nelcraft.config.tree import MISSING, KeyPath, Node
from nelcraft.config.yaml_file import MAX_DEPTH, YamlError, compose_yaml

MAX_RESOLVED_SIZE = 5_000_000
_SIZE_OF_A_VALUE = 250

_OPENING = re.compile(r"(?<!\\)(\\*)\$\{")
_REFERENCE = re.compile(r"\$\{(\.*\w+(?:\.\w+)*)\}")
SHELL_FORM = re.compile(r"\$\{[#!]?(?:[A-Z_][A-Z0-9_]*\b[^.]|\w+(?:\}|:?[-=+?]|[#%/^,\[]|:\d)|[@*#?])")
_UNPREDICTABLE = ("now", "hydra", "python_version", "oc.dict.keys", "oc.dict.values", "oc.deprecated")

_HOLE = re.compile(r"(?<![?*])\?\?\?(?![?*])|(?<![<?])\$?<([A-Za-z][\w./:-]*(?: [\w-]+){0,5})>")
# Angle brackets are ordinary in what a model reads or writes.
_PROSE_KEY = re.compile(r"prompt|message|stop|regex|pattern|instruction|(?:reasoning|eos|bos|pad)_token|chat_template$")
_MODEL_TAG = re.compile(r"(?i)s|eos|bos|pad|unk|mask|image|br|answer|tool_?call|\w*:?think\w*|\w+_of_\w+|extra_id_\d+")
# What comes before something that only looks like a placeholder: a comment, a usage text, a pattern, or a glob.
_NOT_A_VALUE = re.compile(r"(?i)(?:^|\s)#|\busage\b|:-$|(?:^|[\s(|])(?:sed|grep|awk|find|ls|rm|for \w+ in) [^;|&]*$")
_MESSAGE = re.compile(r"""\b(?:echo|printf|print|fail|die)\b[^;|&]*["']""")


class HostRead(NamedTuple):
    """One `${oc.env:NAME}`."""

    name: str
    at: Position
    path: KeyPath


@dataclass
class Resolution:
    root: Node
    faults: list[Fault] = field(default_factory=list)
    host_reads: list[HostRead] = field(default_factory=list)
    # (the value that refers, the value referred to, where)
    references: list[tuple[KeyPath, KeyPath, Position]] = field(default_factory=list)


class _UnresolvedError(Exception):
    pass


def resolve(root: Node, environment: Mapping[str, str] | None, *, partial: bool = False) -> Resolution:
    """With no environment, `oc.env` gives its default or UNKNOWN. In a `partial` config, so do absent keys."""
    resolver = _Resolver(root, environment, partial)
    try:
        return replace(resolver.result, root=resolver.node((), root))
    except RecursionError:
        raise LimitError(f"{root.at.file}: interpolations nest more than {MAX_DEPTH} levels deep") from None


def _pieces(text: Text) -> Iterator[tuple[Text, bool]]:
    """Literal text with its escapes undone, and (True) each outermost interpolation."""
    done = 0
    while opening := _OPENING.search(text, done):
        backslashes, start = len(opening[1]), opening.end(1)
        yield text.cut(done, opening.start() + backslashes // 2), False
        done = opening.end() if backslashes % 2 else _closing(text, start)
        yield text.cut(start, done), not backslashes % 2
    yield text.cut(done), False


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in re.compile(r"""\\.|(?<=[:,\[ ])(?:'[^'\n]*'|"[^"\n]*")(?=\s*[,}\]])|[{}\n]""").finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[0] == "\n":
            return token.start()
        if depth == 0:
            return token.end()
    return len(text)


def _without_default(interpolation: str) -> str:
    """For messages: a default may be a secret."""
    return re.sub(r"(?s)(\$\{[#!]?[\w.]*+(?::[\w.]++|:?[-=+?])?+)[^}].*", r"\1...}", interpolation[:80], count=1)


@lru_cache(maxsize=1024)
def _syntax_tree(interpolation: str) -> Any:
    from omegaconf.grammar_parser import parse

    return parse(interpolation)


class _Resolver:
    def __init__(self, root: Node, environment: Mapping[str, str] | None, partial: bool) -> None:
        self.result = Resolution(root)
        self._environment = environment
        self._partial = partial
        self._done: dict[KeyPath, Node] = {}
        self._active: set[KeyPath] = set()
        self._size = 0

    def node(self, path: KeyPath, raw: Node) -> Node:
        if path in self._active:
            raise _UnresolvedError("refers back to itself")
        if path not in self._done:
            self._active.add(path)
            self._done[path] = self._resolved(path, raw)
            self._active.remove(path)
        return self._done[path]

    def _resolved(self, path: KeyPath, raw: Node) -> Node:
        if raw.children:
            children = {step: self._child((*path, step), child) for step, child in raw.children.items()}
            return replace(raw, value=children if raw.entries else list(children.values()))
        if unfilled := list(holes(path, raw.text)):
            raw = replace(raw, value=raw.text.replaced(unfilled, UNKNOWN))
        if "${" not in raw.text:
            return raw
        pieces = [(piece, special) for piece, special in _pieces(raw.text) if piece]
        if len(pieces) == 1 and pieces[0][1]:
            return replace(self._interpolate(path, raw.text), key=raw.key)
        parts = [self._as_text(self._interpolate(path, piece)) if special else piece for piece, special in pieces]
        return replace(raw, value=Text.glue(parts))

    def _child(self, path: KeyPath, raw: Node) -> Node:
        if path in self._active:
            self.result.faults.append(Fault("interpolation", raw.at, f"`{'.'.join(path)}` refers back to itself"))
            return Node.of(UNKNOWN, raw.written, raw.key)
        return self.node(path, raw)

    @staticmethod
    def _as_text(node: Node) -> Text:
        return node.value if isinstance(node.value, Text) else node.written.stand_in(str(node.plain()))

    def _interpolate(self, path: KeyPath, written: Text) -> Node:
        try:
            reference = _REFERENCE.fullmatch(written)
            found = self._lookup(path, reference[1], written) if reference else self._evaluate(path, written)
        except _UnresolvedError as error:
            meant_for_shell = bool(SHELL_FORM.match(written))
            shown = _without_default(written)
            if meant_for_shell:
                message = f"the launcher tries to resolve `{shown}` itself and fails, so no shell ever sees it"
            else:
                message = f"`{shown}` {error}"
            self.result.faults.append(Fault("interpolation", written.at(), message, written))
            found = Node.of(written if meant_for_shell and "{#" not in written else UNKNOWN, written)
        self._size += sum(len(node.text) + _SIZE_OF_A_VALUE for _, node in found.walk())
        if self._size > MAX_RESOLVED_SIZE:
            raise LimitError(f"{written.at().file}: interpolation expands to more than 5 MB; look for a runaway chain")
        return found

    def _lookup(self, path: KeyPath, key: str, written: Text) -> Node:
        dots = len(key) - len(key.lstrip("."))
        target = (*(path[:-dots] if dots else ()), *re.findall(r"[^.\[\]]+", key))
        self.result.references.append((path, target, written.at()))
        node, resolved = self.result.root, False
        for depth, step in enumerate(target):
            if node.text and not resolved:
                node, resolved = self.node(target[:depth], node), True
            if step not in node.children:
                if not is_known(node.value) or not is_known(step) or (self._partial and "." in key):
                    return Node.of(UNKNOWN, written)
                raise _UnresolvedError(
                    f"cannot be resolved, because there is no `{step}`{did_you_mean(step, node.entries)}"
                )
            node = node.children[step]
        return node if resolved else self.node(target, node)

    def _evaluate(self, path: KeyPath, written: Text) -> Node:
        from omegaconf.errors import OmegaConfBaseException
        from omegaconf.grammar_visitor import GrammarVisitor

        def referred(key: str, _memo: object) -> Any:
            return self._lookup(path, key, written).plain(Text)

        def called(name: str, args: tuple[Any, ...], args_str: object) -> Any:
            return self._call(name, args, path, written)

        try:
            # OmegaConf's warnings quote the value, which may be a key.
            with warnings.catch_warnings(action="ignore"):
                return Node.of(GrammarVisitor(referred, called, None).visit(_syntax_tree(str(written))), written)
        except OmegaConfBaseException:
            raise _UnresolvedError(
                "is not a valid interpolation, and the launcher rejects it even in a comment"
            ) from None

    def _call(self, name: str, arguments: tuple[Any, ...], path: KeyPath, written: Text) -> Any:
        if name in _UNPREDICTABLE:
            return UNKNOWN
        if name not in ("oc.env", "oc.select", "select_not_null", "oc.decode", "oc.create"):
            raise _UnresolvedError(
                f"does not name a resolver{did_you_mean(name, ['oc.env', 'oc.select', 'oc.decode'])}"
            )
        if len(arguments) not in (1, 2):
            raise _UnresolvedError("takes a name and at most one default; quote a default that contains a comma")
        first, *default = arguments
        if name == "oc.env":
            self.result.host_reads.append(HostRead(str(first), written.at(), path))
            return self._variable(str(first), default)
        if name in ("oc.decode", "oc.create"):
            try:
                return compose_yaml(first, name).plain() if isinstance(first, str) else first
            except YamlError:
                return first
        try:
            value = self._lookup(path, str(first), written).plain(Text)
        except _UnresolvedError:
            return default[0] if default else None
        return default[0] if value is None and default and name == "select_not_null" else value

    def _variable(self, name: str, default: list[Any]) -> str | None:
        if self._environment is None:
            return str(default[0]) if default and default[0] not in (None, "") else UNKNOWN
        if name in self._environment:
            return self._environment[name]
        if not default:
            raise _UnresolvedError(f"needs the variable {name}, which is not set")
        return None if default[0] is None else str(default[0])


def holes(path: KeyPath, text: str) -> Iterator[re.Match[str]]:
    """The unfilled placeholders of a template: `???`, `<NAME>` and `$<NAME>`."""
    if text != MISSING and any(map(_PROSE_KEY.search, path)):
        return
    for match in _HOLE.finditer(text):
        line_so_far = text[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
        is_for_a_variable = match[0].startswith("$") and not line_so_far.lstrip().startswith("#")
        is_wording = _MESSAGE.search(line_so_far) and (match[0].islower() or line_so_far[-1].isalpha())
        if is_for_a_variable or not (is_wording or _NOT_A_VALUE.search(line_so_far) or _is_markup(match)):
            yield match


def _is_markup(match: re.Match[str]) -> bool:
    """A tag, an address, or a pair of redirections such as `sort <in>out`."""
    name, text = match[1], match.string
    if name is None:
        return False
    is_redirection = not name.isupper() and text[match.end() : match.end() + 1].isalnum()
    return bool(is_redirection or _MODEL_TAG.fullmatch(name) or f"</{name}>" in text or "://" in name)
