"""What a rule is, and the `# nelcraft: ignore[rule, ...]` and `ignore-file[...]` comments that turn one off.

A rule is an id, a docstring and a generator. The docstring gives the reason, then `Before:` and `After:`.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nelcraft.config.text import Position, SourceFile
from nelcraft.config.yaml_file import YamlFile, parse_yaml
from nelcraft.launcher.lint.findings import Finding, Severity
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.repairs import Repair

# Places that examples are often written for.
PARAMS_BLOCK = "evaluation.nemo_evaluator_config.config.params"
GYM_BLOCK = f"{PARAMS_BLOCK}.extra.nemo_gym"

# Filled as the rules are defined.
RULE_IDS: set[str] = set()
_DIRECTIVE = re.compile(r"(?<!\S)#\s*nelcraft:\s*ignore(-file)?\[([^]\n]*)\]")
_NEXT_CONTENT = re.compile(r"(?m)^[ \t]*[^\s#]")


class Hit(NamedTuple):
    at: Position
    message: str
    fix: str | None = None
    related: str | None = None
    # Only if it differs from the rule's.
    severity: Severity | None = None
    # Only where nothing else can have been meant. Any other `fix` is a suggestion.
    repair: Repair = ()

    def as_warning_if(self, is_mild: object) -> "Hit":
        return self._replace(severity="warning") if is_mild else self


class Explanation(NamedTuple):
    reason: str
    before: str
    after: str


Check = Callable[[LintedConfig], Iterator[Hit]]


@dataclass(frozen=True)
class LintRule:
    id: str
    severity: Severity
    check: Check
    # The dotted key under which the examples stand; empty for the top of the file.
    example_under: str

    @property
    def explanation(self) -> Explanation:
        reason, before, after = re.split(r"\n+(?:Before|After):\n", inspect.getdoc(self.check) or "")
        return Explanation(" ".join(reason.split()), textwrap.dedent(before), textwrap.dedent(after))


def rule(id: str, severity: Severity, example_under: str = "") -> Callable[[Check], LintRule]:
    RULE_IDS.add(id)
    return lambda check: LintRule(id, severity, check, example_under)


def faults_of_kind(linted: LintedConfig, kind: str, fix: str | None = None) -> Iterator[Hit]:
    """The problems of one kind that came up while the config was loaded and rendered."""
    return (Hit(fault.at, fault.message, fix) for fault in linted.faults if fault.kind == kind)


def line_of(other: Position, here: Position) -> str:
    return f"line {other.line}" if other.file == here.file else f"{other.file}:{other.line}"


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


def with_accepted(source: SourceFile, findings: Iterable[Finding]) -> str:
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
