"""The examples on the rules page do what the page says."""

import shutil
import textwrap
from pathlib import Path

import pytest

from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.lint.rules import RULES
from tests.support.command import nelcraft
from tools.generate_lint_rules import PAGE, page

BASE = Path(__file__).with_name("example_base.yaml")


def findings_of(folder, example, under):
    for key in reversed(under.split(".") if under else []):
        example = f"{key}:\n{textwrap.indent(example, '  ')}"
    shutil.copy(BASE, folder)
    defaults = "" if example.startswith("defaults:") else f"defaults: [{BASE.stem}, _self_]\n"
    (folder / "example.yaml").write_text(f"{defaults}{example}\n")
    return lint(folder / "example.yaml").findings


def test_the_base_is_clean():
    assert lint(BASE).findings == ()


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_before_breaks_the_rule_and_after_does_not(tmp_path, rule):
    _, before, after = rule.explanation
    assert rule.id in {finding.rule for finding in findings_of(tmp_path, before, rule.example_under)}
    assert rule.id not in {finding.rule for finding in findings_of(tmp_path, after, rule.example_under)}


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run tools/generate_lint_rules.py"


def test_explain_shows_one_rule_and_names_the_nearest():
    shown = nelcraft("lint", "--explain", "walltime")
    assert shown.exit_code == 0
    assert 'walltime: "4:00:00"' in shown.stdout
    refused = nelcraft("lint", "--explain", "wall-time")
    assert refused.exit_code == 2
    assert "did you mean `walltime`" in refused.stderr
