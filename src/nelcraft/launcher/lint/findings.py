"""What a lint run returns."""

from dataclasses import dataclass
from typing import Literal

from nelcraft.base.documents import Document

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    file: str
    line: int
    column: int
    rule: str
    severity: Severity
    message: str
    related: str | None = None
    fix: str | None = None
    # Whether `--fix` has a safe repair for it. Otherwise `fix` is only a suggestion.
    fixable: bool = False


@dataclass(frozen=True, kw_only=True)
class LintReport(Document):
    """`passed` is False when there is an error or, under `strict`, a warning."""

    passed: bool
    files: tuple[str, ...]
    findings: tuple[Finding, ...]
    # What `fix` repaired, or with `diff` would repair.
    fixed: tuple[Finding, ...] = ()
    # With `diff`, those repairs as a unified diff in which secrets are masked.
    diff: str | None = None
