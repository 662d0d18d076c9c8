"""Write docs/lint-rules.md from the rules' docstrings. A test checks that the page is current."""

import textwrap
from pathlib import Path

from nelcraft.launcher.lint.rule import LintRule
from nelcraft.launcher.lint.rules import FAMILIES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "lint-rules.md"
INTRODUCTION = """\
# Lint rules

<!-- Written by tools/generate_lint_rules.py; edit the rules' docstrings instead. -->

`nelcraft lint --explain RULE` prints one entry. [The manual](jobs.md#lint) says how to run lint and accept a finding.
Each example is a change to [this config](../tests/lint/example_base.yaml), and a test runs all of them."""


def entry(rule: LintRule) -> str:
    reason, before, after = rule.explanation
    under = f" Under `{rule.example_under}`:" if rule.example_under else ""
    change = "\n".join(textwrap.indent(text, sign, lambda _: True) for sign, text in (("- ", before), ("+ ", after)))
    change = "\n".join(line.rstrip() for line in change.split("\n"))
    return f"### {rule.id}\n\n{textwrap.fill(f'*{rule.severity}.* {reason}{under}', 120)}\n\n```diff\n{change}\n```"


def page() -> str:
    links = {title: ", ".join(f"[{rule.id}](#{rule.id})" for rule in rules) for title, rules in FAMILIES.items()}
    index = "\n".join(
        ["| Family | Rules |", "| --- | --- |", *(f"| {title} | {row} |" for title, row in links.items())]
    )
    sections = [part for title, rules in FAMILIES.items() for part in (f"## {title}", *map(entry, rules))]
    return "\n\n".join([INTRODUCTION, index, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
