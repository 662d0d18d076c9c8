"""What a lint run returns."""

from dataclasses import dataclass
from typing import Literal

from nelcraft.documents import Document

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


@dataclass(frozen=True, kw_only=True)
class LintReport(Document):
    """`passed` is False when there is an error or, under `strict`, a warning."""

    passed: bool
    files: tuple[str, ...]
    findings: tuple[Finding, ...]
