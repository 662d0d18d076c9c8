"""`# nelcraft: ignore[rule, ...]` and `# nelcraft: ignore-file[rule, ...]`, in real YAML comments only."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nelcraft.config.text import Position, Source
from nelcraft.config.yaml_file import YamlFile, parse_yaml
from nelcraft.launcher.lint.findings import Finding

_DIRECTIVE = re.compile(r"(?<!\S)#\s*nelcraft:\s*ignore(-file)?\[([^]\n]*)\]")
_NEXT_CONTENT = re.compile(r"(?m)^[ \t]*[^\s#]")


class Suppression(NamedTuple):
    rule: str
    at: Position
    lines: range

    def covers(self, rule: str, at: Position) -> bool:
        return rule == self.rule and at.file == self.at.file and at.line in self.lines


def suppressions(file: YamlFile) -> Iterator[Suppression]:
    """A comment covers its own line or, standing alone, the next one, and all of a scalar that starts there."""
    source = file.source
    for match in _DIRECTIVE.finditer(source.text):
        if any(scalar.content_start <= match.start() < scalar.end for scalar in file.scalars):
            continue
        at = source.at(match.start())
        following = _NEXT_CONTENT.search(source.text, match.start() - at.column + 1)
        first = source.at(following.start()).line if following else at.line
        ends = [source.at(scalar.end - 1).line for scalar in file.scalars if source.at(scalar.start).line == first]
        lines = range(len(source.text) + 2) if match[1] else range(at.line, max([first, *ends]) + 1)
        yield from (Suppression(name.strip(), at, lines) for name in match[2].split(","))


def with_accepted(source: Source, findings: Iterable[Finding]) -> str:
    """The text with an `ignore` comment above each finding, or above the block that holds it."""
    spans = [(source.at(it.start).line, source.at(max(it.end - 1, 0)).line) for it in parse_yaml(source).scalars]
    rules: dict[int, set[str]] = {}
    for finding in findings:
        line = min((first for first, last in spans if first <= finding.line <= last), default=finding.line)
        rules.setdefault(line, set()).add(finding.rule)
    lines = source.text.split("\n")
    for line, ids in sorted(rules.items(), reverse=True):
        indentation = lines[line - 1].removesuffix(lines[line - 1].lstrip())
        lines.insert(line - 1, f"{indentation}# nelcraft: ignore[{', '.join(sorted(ids))}]")
    return "\n".join(lines)
