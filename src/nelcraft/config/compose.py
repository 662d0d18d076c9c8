"""Following a `defaults` list as Hydra does, with every value keeping its place in its own file."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.base.files import read_text
from nelcraft.config.pinned_launcher import GROUPS
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import Fault, LimitError, SourceFile, Text
from nelcraft.config.tree import MISSING, KeyPath, Node
from nelcraft.config.yaml_file import YamlError, YamlFile, parse_yaml

MAX_INCLUDES = 100
Reader = Callable[[Path], str]

_PACKAGE_HEADER = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package[ :]+(\S+)")
_ENTRY = re.compile(r"((?:(?:optional|override)\s+)*)([^@]*)(?:@(.*))?", re.DOTALL)


@dataclass
class Composition:
    root: Node
    files: list[YamlFile]
    faults: list[Fault] = field(default_factory=list)
    # False when an include could not be read, so that an absent value proves nothing.
    complete: bool = True


def compose(main: YamlFile, read: Reader = read_text) -> Composition:
    """`read` gives the text of each included file."""
    composer = _Composer(main, read)
    composer.add_file(main, "", ())
    return composer.result


def _joined(parent: KeyPath, package: str) -> KeyPath:
    steps = [*parent, *re.split(r"[./]", package)]
    if "_global_" in steps:
        steps = steps[steps.index("_global_") + 1 :]
    return tuple(step for step in steps if step not in ("", "_here_"))


class _Composer:
    def __init__(self, main: YamlFile, read: Reader) -> None:
        self._read = read
        self.result = Composition(Node({}, main.root.written), [main])
        self._folder = Path(main.source.file).parent
        self._choices: dict[str, Node] = {}

    def add_file(self, file: YamlFile, group: str, package: KeyPath) -> None:
        self.result.faults += file.duplicates
        body = replace(file.root, value={k: node for k, node in file.root.entries.items() if k != "defaults"})
        body = body.nested(*package)
        entries = file.root.get("defaults").items
        for name, option in (pair for entry in entries for pair in entry.entries.items()):
            if name.startswith("override "):
                self._choices.setdefault(posixpath.join("/", group, name.split()[-1]), option)
        own_entry = None
        for entry in entries:
            if entry.value == "_self_":
                own_entry = entry
                self._merge(body)
            else:
                self._add_entry(entry, group, package)
        if own_entry:
            self._check_self_order(own_entry, body)
        else:
            self._merge(body)

    def _merge(self, layer: Node) -> None:
        self.result.root = self.result.root.merged(layer)

    def _check_self_order(self, entry: Node, body: Node) -> None:
        lost = [
            ".".join(path)
            for path, node in body.walk()
            if not node.children
            and node.value not in (MISSING, {})
            and (winner := self.result.root.get(*path)).value != node.value
            and winner.present
            and not winner.written.origin().verbatim
        ]
        if lost:
            message = f"the launcher's defaults come after `_self_`, so they replace {', '.join(lost[:4])}"
            self.result.faults.append(Fault("self-order", entry.at, message))
            self._merge(body)  # go on with what was meant, so that one fault gives one finding

    def _add_entry(self, entry: Node, parent_group: str, parent_package: KeyPath) -> None:
        for spec, choice in entry.entries.items() or [(str(entry.text), None)]:
            match = _ENTRY.fullmatch(spec)
            assert match
            keywords, name, package = match.groups()
            if "override" in keywords:
                continue
            if choice is None:
                name, option = posixpath.split(name)
                options = [entry.text.stand_in(option)]
            else:
                choice = self._choices.get(posixpath.join("/", parent_group, spec.split()[-1]), choice)
                options = [item.written for item in choice.items or [choice] if item.value is not None]
            group = posixpath.join(parent_group, name).strip("/")
            target = _joined(parent_package, name if package is None else package)
            for place in options:
                self._include(group, place, target, optional="optional" in keywords, may_move=package is None)

    def _include(self, group: str, option: Text, package: KeyPath, *, optional: bool, may_move: bool) -> None:
        name = posixpath.join(group, option.removesuffix(".yaml"))
        path = self._folder / f"{name}.yaml"
        if len(name) < 255 and path.is_file():
            self._include_file(path, group, package, may_move=may_move)
        elif name in GROUPS:
            self._merge(Node.of(GROUPS[name], option).nested(*package))
        elif not optional:
            self.result.complete = False
            if "internal/" in name or "${" in name:
                fault = Fault(
                    "unchecked", option.at(), f"`{name}` is not available here, so its settings were not checked"
                )
            else:
                message = f"`{name}` is neither a file next to the config nor one of the launcher's groups"
                fault = Fault("missing-include", option.at(), message + did_you_mean(name, GROUPS))
            self.result.faults.append(fault)

    def _include_file(self, path: Path, group: str, package: KeyPath, *, may_move: bool) -> None:
        if len(self.result.files) > MAX_INCLUDES:
            raise LimitError(f"{path}: more than {MAX_INCLUDES} includes; look for files that include each other")
        source = SourceFile(str(path), self._read(path))
        try:
            file = parse_yaml(source)
        except YamlError as error:
            self.result.faults.append(error.fault)
            self.result.complete = False
            return
        self.result.files.append(file)
        if may_move and (header := _PACKAGE_HEADER.match(source.text)):
            package = _joined((), header[1].replace("_group_", group))
        self.add_file(file, group, package)
