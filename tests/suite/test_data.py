"""benchmarks.toml against the pinned launcher's task table, and against the pages that are made from it."""

import re
import textwrap

import pytest
import yaml

from nelcraft.base.locations import SKILL
from nelcraft.catalog.benchmarks import BENCHMARKS, CATALOG, GDPVAL, KEY_VARIABLES, SETS
from nelcraft.launcher.lint.linter import lint
from nelcraft.machine.environments import launcher_environment
from tools.generate_recipes import TEMPLATE, generated_files, with_part


@pytest.fixture(scope="module")
def table():
    (path,) = launcher_environment().glob("lib/*/site-packages/nemo_evaluator_launcher/resources/all_tasks_irs.yaml")
    return yaml.load(path.read_text(), yaml.CSafeLoader)["tasks"]


def leaves(tree, path=()):
    for key, value in tree.items():
        yield from leaves(value, (*path, key)) if isinstance(value, dict) else [(*path, key)]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_launcher_has_the_task_as_we_describe_it(table, name):
    ours = BENCHMARKS[name]
    (task,) = [task for task in table if task["name"] == ours.task]
    command, defaults = task["defaults"]["command"], task["defaults"]["config"]["params"]
    extra = defaults["extra"]
    assert (task["harness"], defaults["task"]) == (ours.harness, ours.data_set)
    for path in leaves(ours.entry()["nemo_evaluator_config"]):
        assert ".".join(path) in command, f"{'.'.join(path)} would be ignored"
    assert extra.get("args") == (ours.argument if ours.argument_is_default else None)
    assert not ours.split or extra["dataset_split"] == ours.split
    assert ours.short_defaults.items() <= defaults.items()
    if ours.harness == "nemo_skills":
        assert extra["judge_support"] == (ours.second_model == "judge")
        assert not re.search("request_timeout|max_retries", command)
    if role := ours.second_model:
        assert ours.has_default_model == bool(extra[role]["url"])
        assert ours.has_default_key == (extra[role]["api_key"] == KEY_VARIABLES[role])


def test_sets_hold_only_benchmarks_and_all_holds_every_one():
    assert set(SETS["all"]) == {*BENCHMARKS, GDPVAL} == {name for members in SETS.values() for name in members}
    assert not SETS.keys() & set(SETS["all"])
    assert set(SETS["no-judge"]) == {name for name, known in BENCHMARKS.items() if not known.second_model}
    assert set(SETS["sensitive"]) == {
        n for n, known in BENCHMARKS.items() if known.sensitivity in ("high", "very high")
    }


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run tools/generate_recipes.py"
    assert {path.stem for path in (SKILL / "recipes" / "tasks").glob("*.md")} == set(CATALOG)


def test_every_recipes_entry_lints_clean_in_the_template(tmp_path):
    pages = [(SKILL / "recipes" / "tasks" / f"{name}.md").read_text() for name in BENCHMARKS]
    entries = "".join(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1] for page in pages)
    config = tmp_path / "suite.yaml"
    config.write_text(with_part(TEMPLATE, "  tasks:", "\nexport:", textwrap.indent(entries, "    ")))
    assert len(yaml.safe_load(config.read_text())["evaluation"]["tasks"]) == len(BENCHMARKS)
    assert lint([config, TEMPLATE], template=True).findings == ()
    assert {finding.rule for finding in lint(TEMPLATE).findings} == {"unfilled-hole"}
