"""A rule is an id, a docstring and a generator. The docstring gives the reason, then `Before:` and `After:`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nelcraft.config.text import Position
from nelcraft.launcher.lint.findings import Severity
from nelcraft.launcher.lint.repairs.edits import Repair
from nelcraft.launcher.lint.subject import Subject

# Places that examples are often written for.
PARAMS_BLOCK = "evaluation.nemo_evaluator_config.config.params"
GYM_BLOCK = f"{PARAMS_BLOCK}.extra.nemo_gym"

# Filled as the rules are defined.
RULE_IDS: set[str] = set()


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


Check = Callable[[Subject], Iterator[Hit]]


@dataclass(frozen=True)
class Rule:
    id: str
    severity: Severity
    check: Check
    # The dotted key under which the examples stand; empty for the top of the file.
    example_under: str

    @property
    def explanation(self) -> Explanation:
        reason, before, after = re.split(r"\n+(?:Before|After):\n", inspect.getdoc(self.check) or "")
        return Explanation(" ".join(reason.split()), textwrap.dedent(before), textwrap.dedent(after))


def rule(id: str, severity: Severity, example_under: str = "") -> Callable[[Check], Rule]:
    RULE_IDS.add(id)
    return lambda check: Rule(id, severity, check, example_under)


def faults_of_kind(subject: Subject, kind: str, fix: str | None = None) -> Iterator[Hit]:
    """The problems of one kind that came up while the config was loaded and rendered."""
    return (Hit(fault.at, fault.message, fix) for fault in subject.faults if fault.kind == kind)


def line_of(other: Position, here: Position) -> str:
    return f"line {other.line}" if other.file == here.file else f"{other.file}:{other.line}"
