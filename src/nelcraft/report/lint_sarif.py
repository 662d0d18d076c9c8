"""Lint findings as SARIF 2.1.0, which code scanning services and editors read."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nelcraft.launcher.lint.findings import Finding, LintReport
from nelcraft.launcher.lint.rules import RULES
from nelcraft.report.lint import explanation_as_text, message_with_details


def as_sarif(report: LintReport) -> str:
    ids = sorted({finding.rule for finding in report.findings})
    run = {
        "tool": {"driver": {"name": "nelcraft", "version": version("nelcraft"), "rules": list(map(_rule, ids))}},
        "columnKind": "unicodeCodePoints",
        "artifacts": [{"location": {"uri": _uri(file)}} for file in report.files],
        "results": [_result(finding, ids.index(finding.rule)) for finding in report.findings],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2)


def _rule(id: str) -> dict[str, Any]:
    rule = RULES[id]
    return {
        "id": id,
        "shortDescription": {"text": id.replace("-", " ").capitalize()},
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
        "message": {"text": message_with_details(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": _uri(finding.file)}, "region": region}}],
        "properties": {"fixable": finding.fixable},
    }


def _uri(file: str) -> str:
    """Relative to the working folder where possible, since services match it to a file of the repository."""
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(bytes(path))
