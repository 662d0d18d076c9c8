"""Lint findings for a terminal, for GitHub Actions, and as SARIF 2.1.0 for code scanning services and editors."""

import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from nelcraft.base.wording import counted
from nelcraft.launcher.lint.findings import Finding, LintReport, Severity

if TYPE_CHECKING:
    from nelcraft.launcher.lint.rule import LintRule

_GITHUB_LEVELS: dict[Severity, str] = {"error": "error", "warning": "warning", "note": "notice"}


def finding_as_text(finding: Finding) -> str:
    place = f"{finding.file}:{finding.line}:{finding.column}"
    return "\n  ".join([f"{place}: {finding.severity}: {finding.message} [{finding.rule}]", *_details(finding)])


def as_text(report: LintReport) -> str:
    fixed = [f"{it.file}:{it.line}:{it.column}: fixed: {it.message} [{it.rule}]" for it in report.fixed]
    return "\n".join([*(fixed if report.diff is None else ()), *map(finding_as_text, report.findings), summary(report)])


def summary(report: LintReport) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    tally = ", ".join(counted(counts[severity], severity) for severity in _GITHUB_LEVELS if counts[severity])
    line = f"{counted(len(report.files), 'file')} checked: {tally or 'no findings'}"
    if report.diff is not None:
        return f"{line}; --fix would repair {len(report.fixed)}"
    if report.fixed:
        return f"{line} left after fixing {len(report.fixed)}"
    fixable = sum(finding.fixable for finding in report.findings)
    return f"{line}; `nelcraft lint --fix` has a safe repair for {fixable}" if fixable else line


def as_github(report: LintReport) -> str:
    """Workflow commands, which GitHub shows beside the lines of a pull request."""
    return "\n".join(map(_annotation, report.findings))


def explanation_as_text(rule: "LintRule") -> str:
    reason, before, after = rule.explanation
    under = f", under {rule.example_under}" if rule.example_under else ""
    examples = (f"Before{under}:\n{textwrap.indent(before, '    ')}", f"After:\n{textwrap.indent(after, '    ')}")
    return "\n\n".join([f"{rule.id} ({rule.severity})", textwrap.fill(reason, 100), *examples])


def _message_with_details(finding: Finding) -> str:
    return "\n".join([finding.message, *_details(finding)])


def _details(finding: Finding) -> list[str]:
    label = "safe fix" if finding.fixable else "fix"
    return list(filter(None, [finding.related, finding.fix and f"{label}: {finding.fix}"]))


def _annotation(finding: Finding) -> str:
    file = _escaped(finding.file, "%\r\n:,")
    message = _escaped(_message_with_details(finding), "%\r\n")
    place = f"file={file},line={finding.line},col={finding.column}"
    return f"::{_GITHUB_LEVELS[finding.severity]} {place},title={finding.rule}::{message}"


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in special})


def as_sarif(report: LintReport) -> str:
    # Imported late: `nelcraft --help` imports this module.
    from importlib.metadata import version

    from nelcraft.launcher.lint.rules import RULES

    ids = sorted({finding.rule for finding in report.findings})
    rules = [_rule(RULES[id]) for id in ids]
    run = {
        "tool": {"driver": {"name": "nelcraft", "version": version("nelcraft"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "artifacts": [{"location": {"uri": _uri(file)}} for file in report.files],
        "results": [_result(finding, ids.index(finding.rule)) for finding in report.findings],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2)


def _rule(rule: "LintRule") -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.id.replace("-", " ").capitalize()},
        "fullDescription": {"text": rule.explanation.reason},
        "help": {"text": explanation_as_text(rule)},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    region = {"startLine": finding.line, "startColumn": finding.column}
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": _message_with_details(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": _uri(finding.file)}, "region": region}}],
        "properties": {"fixable": finding.fixable},
    }


def _uri(file: str) -> str:
    """Relative to the working folder where possible, since services match it to a file of the repository."""
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(bytes(path))
