"""Reading and writing YAML. Scalars mean what they mean to the launcher: `1e-5` is a number, and a date is text."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text
from nelcraft.config.text import Fault, LimitError, Position, Scalar, SourceFile, Text
from nelcraft.config.tree import Node

MAX_DEPTH = 100
MAX_NODES = 100_000

_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?[0-9][0-9_]*(?:\.[0-9_]*)?[eE][-+]?[0-9]+$")


class _Loader(yaml.CSafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Written bare, these line breaks would be read back as a space or a newline.
        return super().represent_scalar(tag, value, '"' if re.search("[\x85\u2028\u2029]", value) else style)


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(f"{_TAG}float", _EXPONENT, list("-+0123456789"))


class YamlError(NelcraftError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{fault.at.file}:{fault.at.line}:{fault.at.column}: {fault.message}")
        self.fault = fault


@dataclass
class YamlFile:
    source: SourceFile
    root: Node
    duplicates: list[Fault] = field(default_factory=list)
    scalars: list[Scalar] = field(default_factory=list)
    # Where the values stand that an alias repeats.
    aliased: set[Position] = field(default_factory=set)

    @classmethod
    def empty(cls, source: SourceFile) -> "YamlFile":
        return cls(source, Node(None, Text.written(Scalar(source, 0, 0))))


def load_yaml(path: Path) -> Any:
    """A user's file as plain data with string keys; None when it is empty."""
    return compose_yaml(read_text(path), str(path)).plain()


def compose_yaml(text: str, file: str) -> Node:
    """The tree with positions. Bad syntax and duplicate keys raise a NelcraftError that names the line."""
    parsed = parse_yaml(SourceFile(file, text))
    if parsed.duplicates:
        raise YamlError(parsed.duplicates[0])
    return parsed.root


def dump_yaml(data: object) -> str:
    """Block style, in the order given, with no line folded."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def dumped_size(data: object, *, exact: bool) -> int:
    """The bytes that the launcher writes for this data. The estimate is much faster, and up to a tenth lower."""
    return len(yaml.dump(data, Dumper=yaml.SafeDumper if exact else yaml.CSafeDumper, allow_unicode=True).encode())


def parse_yaml(source: SourceFile) -> YamlFile:
    """Like `compose_yaml`, but duplicate keys are listed, and the last one wins."""
    try:
        _refuse_deep_nesting(source)
        top = yaml.compose(source.text, _Loader)
        builder = _Builder(source)
        if top is not None:
            builder.file.root = builder.build(top, 0)
        return builder.file
    except yaml.YAMLError as error:
        # The error's own text may quote a line, and so a secret.
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(filter(None, (getattr(error, part, "") for part in ("context", "problem", "reason"))))
        if "nesting depth" in problem:  # libyaml looks ahead, and has a limit of its own
            raise _too_deep(source) from None
        at = source.at(min(mark.index, len(source.text)) if mark else 0)
        raise YamlError(Fault("yaml-syntax", at, f"this is not valid YAML: {problem}")) from None


def _refuse_deep_nesting(source: SourceFile) -> None:
    # libyaml composes by recursion, so a deep file would crash the process.
    depth = 0
    for event in yaml.parse(source.text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(source)


def _too_deep(source: SourceFile) -> LimitError:
    return LimitError(f"{source.file} nests more than {MAX_DEPTH} levels deep; flatten it")


class _Builder:
    def __init__(self, source: SourceFile) -> None:
        self.file = YamlFile.empty(source)
        self._texts: dict[yaml.Node, Text] = {}
        self._constructor = yaml.constructor.SafeConstructor()
        self._count = 0

    def build(self, node: yaml.Node, depth: int) -> Node:
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_NODES:
            raise LimitError(
                f"{self.file.source.file} expands to more than {MAX_NODES:,} values or {MAX_DEPTH} levels; "
                "look for aliases that repeat each other"
            )
        written = self._written(node)
        if isinstance(node, yaml.MappingNode):
            return Node(self._entries(node, depth + 1), written)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.build(item, depth + 1) for item in node.value], written)
        if node.tag.removeprefix(_TAG) in ("str", "timestamp", "value", "merge", "binary"):
            return Node(written, written)
        try:
            return Node(self._constructor.construct_object(node), written)
        except (ValueError, KeyError, IndexError):
            raise YamlError(Fault("yaml-syntax", written.at(), "this value does not fit its type; quote it")) from None

    def _written(self, node: Any) -> Text:
        if node in self._texts:
            self.file.aliased.add(self._texts[node].at())
        else:
            content = (node.style or "", node.value) if isinstance(node, yaml.ScalarNode) else ()
            scalar = Scalar(self.file.source, node.start_mark.index, node.end_mark.index, *content)
            self.file.scalars += [scalar] if content else []
            self._texts[node] = Text.written(scalar)
        return self._texts[node]

    def _entries(self, mapping: yaml.MappingNode, depth: int) -> dict[str, Node]:
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key_node, value_node in mapping.value:
            key, value = self._written(key_node), self.build(value_node, depth)
            if not isinstance(key_node, yaml.ScalarNode):
                message = "a key must be a name; quote a value that starts with `{`"
                raise YamlError(Fault("yaml-syntax", key.at(), message))
            if key_node.tag == f"{_TAG}merge":
                for parent in value.items or [value]:
                    inherited = parent.entries | inherited
                continue
            if key in own:
                message = f"the key `{key}` is already set at line {own[key].key_at.line}; keep only one of the two"
                self.file.duplicates.append(Fault("duplicate-key", key.at(), message))
            own[str(key)] = replace(value, key=key)
        return inherited | own
