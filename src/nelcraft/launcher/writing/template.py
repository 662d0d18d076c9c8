"""Editing one of the skill's templates while keeping its comments, order and block scalars."""

import copy
import functools
import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, FoldedScalarString, LiteralScalarString

from nelcraft.base.locations import SKILL

# Anything else is quoted: the launcher reads YAML 1.1, where `no` is false and `4:00:00` a number.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][\w./:@#+=${}-]*(?<!:)", re.IGNORECASE)


class Template:
    """Keys are dotted, with numbers for list items: `evaluation.tasks.0.container`."""

    def __init__(self, name: str) -> None:
        # Comment lines for the end of the file.
        self.footnotes: list[str] = []
        text = (SKILL / "recipes" / "examples" / f"{name}.yaml").read_text(encoding="utf-8")
        self._root = copy.deepcopy(_parsed(text))

    def get(self, key: str) -> Any:
        parent, name = self._place(key)
        return parent[name]

    def set(self, key: str, value: object, *, after: str | None = None) -> None:
        """Replace a value, or add it: after the sibling named, else first, since a last key holds the gap below it."""
        parent, name = self._place(key)
        if isinstance(parent, CommentedSeq) or name in parent:
            parent[name] = _node(value)
        else:
            parent.insert(list(parent).index(after) + 1 if after else 0, _node(name), _node(value))

    def set_words(self, key: str, *lines: str) -> None:
        """One line of text, shown folded over several."""
        lines = tuple(filter(None, lines))
        folded = FoldedScalarString(" ".join(lines))
        folded.fold_pos = [len(" ".join(lines[: count + 1])) for count in range(len(lines) - 1)]
        self.set(key, folded)

    def set_script(self, key: str, script: str, *, after: str | None = None) -> None:
        """Shell lines, shown as they are."""
        self.set(key, LiteralScalarString(script), after=after)

    def add_entry(self, key: str, name: str, value: object, comment: str | None = None) -> None:
        """Append to a map whose keys may hold dots."""
        entries = self.get(key)
        entries.fa.set_block_style()
        entries[_node(name)] = _node(value)
        if comment:
            entries.yaml_add_eol_comment(f"# {comment}", name, column=0)

    def delete(self, *keys: str) -> None:
        for key in keys:
            parent, name = self._place(key)
            del parent[name]

    def text(self, heading: str) -> str:
        """The file, with `heading` as its first comment in place of the template's."""
        stream = io.StringIO()
        _yaml().dump(self._root, stream)
        body = stream.getvalue().partition("\n")[2]
        # Blank lines go missing with the keys that they followed.
        body = re.sub(r"\n+(?=[a-z_]+:)", "\n\n", body).rstrip("\n")
        return "\n".join([f"# {heading}", body, *(f"# {line}" for line in self.footnotes), ""])

    def _place(self, key: str) -> tuple[Any, Any]:
        *sections, name = (int(part) if part.isdigit() else part for part in key.split("."))
        parent = self._root
        for section in sections:
            parent = parent[section]
        return parent, name


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), _null)
    return yaml


@functools.cache
def _parsed(text: str) -> Any:
    """A study writes a config for each model, and copying a template is several times quicker than parsing it."""
    return _yaml().load(text)


def _node(value: Any) -> Any:
    if type(value) is str and not _PLAIN.fullmatch(value):
        return DoubleQuotedScalarString(value)
    if isinstance(value, Mapping):
        return CommentedMap((_node(key), _node(item)) for key, item in value.items())
    if isinstance(value, list):
        items = CommentedSeq(DoubleQuotedScalarString(item) if isinstance(item, str) else _node(item) for item in value)
        if not any(isinstance(item, Mapping) for item in value):
            items.fa.set_flow_style()
        return items
    return value


def _null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")
