"""A YAML value with its place in the file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nelcraft.config.text import Position, Text, is_known

KeyPath = tuple[str, ...]
MISSING = "???"


@dataclass(frozen=True, eq=False)
class Node:
    """`value` is a dict or list of nodes, a Text, a number, a bool or None."""

    value: Any
    written: Text
    key: Text | None = None
    present: bool = True

    @classmethod
    def of(cls, data: object, place: Text, key: Text | None = None) -> "Node":
        """Data that stands in no file of the user's, all of it placed at `place`."""
        if isinstance(data, dict):
            data = {str(name): cls.of(item, place, place.stand_in(str(name))) for name, item in data.items()}
        elif isinstance(data, list):
            data = [cls.of(item, place) for item in data]
        elif isinstance(data, str) and not isinstance(data, Text):
            data = place.stand_in(data)
        return cls(data, data if isinstance(data, Text) else place.stand_in(""), key)

    @property
    def at(self) -> Position:
        return self.written.at()

    @property
    def key_at(self) -> Position:
        return self.at if self.key is None else self.key.at()

    @property
    def span(self) -> tuple[int, int]:
        """Start and end, in the file's text, of the value as written, quotes included."""
        scalar = self.written.origin().scalar
        return scalar.start, scalar.end

    @property
    def text(self) -> Text:
        """The value if it is a string, else empty."""
        return self.value if isinstance(self.value, Text) else self.written.stand_in("")

    @property
    def whole_number(self) -> int | None:
        return self.value if type(self.value) is int else None

    @property
    def known(self) -> bool:
        return self.value is not None and is_known(self.value)

    @property
    def entries(self) -> dict[str, "Node"]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Node"]:
        return self.value if isinstance(self.value, list) else []

    @property
    def children(self) -> dict[str, "Node"]:
        return self.entries or {str(index): item for index, item in enumerate(self.items)}

    def get(self, *path: str) -> "Node":
        """The node below; where there is none, one that is not `present`, placed at its nearest parent."""
        node = self
        for step in path:
            child = node.children.get(step)
            if child is None:
                return Node(None, node.written, node.key, present=False)
            node = child
        return node

    def walk(self, path: KeyPath = ()) -> Iterator[tuple[KeyPath, "Node"]]:
        yield path, self
        for step, child in self.children.items():
            yield from child.walk((*path, step))

    def plain(self, string: type[str] = str) -> Any:
        """Ordinary Python data. With `string=Text`, strings keep their origins."""
        if isinstance(self.value, dict):
            return {name: child.plain(string) for name, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain(string) for child in self.value]
        return str(self.value) if isinstance(self.value, str) and string is str else self.value

    def merged(self, later: "Node") -> "Node":
        """As OmegaConf merges: maps by key, and anything else is replaced, though a written value never by `???`.

        OmegaConf also lets one of the launcher's defaults fill a `???`. Here the placeholder stays, so it is reported.
        """
        is_written = self.present and self.written.origin().verbatim and self.value != MISSING
        if not later.present or (later.value == MISSING and is_written):
            return self
        if not (isinstance(self.value, dict) and isinstance(later.value, dict)):
            return later
        both = {name: self.get(name).merged(child) for name, child in later.value.items()}
        return replace(later, value=self.value | both)

    def nested(self, *path: str) -> "Node":
        """This node, wrapped so that it stands at `path`."""
        node = self
        for step in reversed(path):
            node = Node({step: replace(node, key=self.written.stand_in(step))}, self.written)
        return node
