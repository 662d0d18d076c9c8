"""Bash syntax trees whose nodes give their text with its origins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import tree_sitter
import tree_sitter_bash

from nelcraft.config.text import Text


@dataclass(frozen=True, eq=False)
class Syntax:
    node: tree_sitter.Node
    script: Text

    @property
    def kind(self) -> str:
        return self.node.type

    @property
    def start(self) -> int:
        return self.node.start_byte

    @property
    def end(self) -> int:
        return self.node.end_byte

    @property
    def text(self) -> Text:
        return self.script.cut(self.start, self.end)

    @property
    def children(self) -> list["Syntax"]:
        """Keywords and operators included, comments not."""
        return [Syntax(child, self.script) for child in self.node.children if child.type != "comment"]

    @property
    def parts(self) -> list["Syntax"]:
        return [child for child in self.children if child.node.is_named]

    def field(self, name: str) -> list["Syntax"]:
        return [Syntax(child, self.script) for child in self.node.children_by_field_name(name)]

    def find(self, *kinds: str) -> Iterator["Syntax"]:
        """The outermost nodes of these kinds, in order. `ERROR` also finds tokens that the parser had to invent."""
        pending = [self.node]
        while pending:
            node = pending.pop()
            if node.type in kinds or ("ERROR" in kinds and node.is_missing):
                yield Syntax(node, self.script)
            else:
                pending += reversed(node.children)


def parse(script: Text) -> Syntax:
    return Syntax(_tree(str(script)).root_node, script)


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


@lru_cache(maxsize=64)
def _tree(script: str) -> tree_sitter.Tree:
    # Nodes take their text from the original, so the parser may see a copy of the same length, with one byte for
    # each character. It rejects `<<<` after another redirection, `[ -d / ]`, and a `.` in a variable's name.
    copy = re.sub(r"[^\x01-\x7f]", "_", script).replace("<<<", "<  ")
    copy = re.sub(r"(?<![^\s;&|(!])\[(?= )", ":", copy)
    copy = re.sub(r"(?<=\$\{)\w+\.[\w.:,/-]*", lambda name: "_" * len(name[0]), copy)
    return _parser().parse(copy.encode())
