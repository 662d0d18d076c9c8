"""The API names, JSON keys, problem codes and exit statuses that the pages show exist.

tests/skill/test_pages.py does the same for commands, options and their values.
"""

import ast
import functools
import json
import re
import subprocess
import sys
import typing

import pytest

from nelcraft import api
from nelcraft.base.errors import ExitCode
from nelcraft.base.locations import PACKAGE, SCHEMAS
from nelcraft.readers.job_folder.logs import SIGNATURES, LoggedFault
from tests.support.command import REPOSITORY, nelcraft_json
from tests.support.pages import CODE, PAGES, blocks, by_name, first_column, snippets

DOCS = REPOSITORY / "docs"
PYTHON = DOCS / "reference.md"
FUNCTIONS = PYTHON.read_text().partition("## Python")[2].partition("\n## ")[0]
NAME = r"[a-z][a-z0-9_]*(?:(?:\[\])?\.[a-z][a-z0-9_]*)*"
# Names with a hyphen that are not problem codes: programs, packages, a set of benchmarks and a URL parameter.
NOT_CODES = {"apt-get", "llama-perplexity", "llama-server", "nvidia-simple-evals", "no-judge", "api-version"}
NOT_CODES |= {"strict-match", "flexible-extract"}
# Figures that nelcraft takes from a harness's files, or whose names it puts together.
THEIR_FIGURES = re.compile(r"inst_level_strict_acc|(prompt|instruction)_(loose|strict)_accuracy")


@functools.cache
def strings_in_the_source():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    logged = {each.meaning.code for each in SIGNATURES if isinstance(each.meaning, LoggedFault)}
    return logged | {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def key_paths(schema, definitions, path=""):
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for key, member in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from key_paths(member, definitions, f"{path}.{key}")
    for member in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(member, dict):
            yield from key_paths(member, definitions, path)


@functools.cache
def json_keys():
    """Each key of each result, alone and after any number of its parents, as in `score.value`."""
    schemas = (json.loads(path.read_text()) for path in (SCHEMAS / "output").iterdir())
    paths = {path for schema in schemas for path in key_paths(schema, schema["$defs"])}
    return {path.split(".", dots)[-1] for path in paths for dots in range(1, path.count(".") + 1)}


def names_in(text):
    return {name.replace("[]", "") for name in re.findall(f"`({NAME})`", text)}


def shown_as_json_keys(text):
    """The names in a column headed "JSON key", and in a sentence that says "in the JSON"."""
    columns = re.findall(r"^\| [^|]+ \| JSON key \|.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    cells = [row.split("|")[2] for row in "".join(columns).splitlines()]
    sentences = re.split(r"(?<=[.|])\s", CODE.sub(lambda code: code[0] if code[3] else "", text))
    about_json = [each for each in sentences if re.search(r"\b[Ii]n\s+(the\s+)?JSON\b|\bkeys are under\b", each)]
    # In "whose `severity` is `warning`", the second name is a value.
    return names_in(re.sub(r"`\s+is\s+`[^`]+`", "`", " ".join(cells + about_json)))


def test_the_public_names_are_those_in_the_manual():
    shown = set(re.findall(r"`(\w+)`", FUNCTIONS))
    assert shown - {"progress"} == set(api.__all__)
    assert [name for name in api.__all__ if not hasattr(api, name)] == []


def test_each_function_returns_what_the_manual_says():
    rows = re.findall(r"^\| (`.*) \| `(\w+)` \|$", FUNCTIONS, re.MULTILINE)
    shown = {name: getattr(api, result) for functions, result in rows for name in names_in(functions)}
    assert "compare" in shown
    assert {name: typing.get_type_hints(getattr(api, name))["return"] for name in shown} == shown


def test_the_manuals_example_runs():
    [example] = blocks(PYTHON, "python")
    printed = subprocess.run([sys.executable, "-c", example], cwd=REPOSITORY, capture_output=True, text=True).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["True", "FAIL"]


def test_the_exit_statuses_are_those_in_the_manual():
    shown = re.findall(r"^\| (\d+) \|", PYTHON.read_text(), re.MULTILINE)
    assert list(map(int, shown)) == sorted(ExitCode)


def test_an_error_has_the_keys_that_the_manual_shows(tmp_path):
    shown = next(document for document in map(json.loads, blocks(PYTHON, "json")) if "error" in document)
    status, printed = nelcraft_json("score", tmp_path / "absent")
    assert (status, printed.keys(), printed["error"].keys()) == (2, shown.keys(), shown["error"].keys())


def test_a_wrong_json_key_would_be_noticed():
    text = "Run `lint`. In the JSON, `score.value` and `candidates[].luck` are numbers whose `hue` is `red`."
    assert shown_as_json_keys(text) - json_keys() == {"candidates.luck", "hue"}
    assert shown_as_json_keys("| Measure | JSON key |\n| --- | --- |\n| `A` | `a_key` |\n") == {"a_key"}


def test_every_name_shown_as_a_json_key_is_one():
    shown = {(by_name(page), name) for page in PAGES for name in shown_as_json_keys(page.read_text())}
    assert len(shown) > 10
    assert {(page, name) for page, name in shown if name not in json_keys()} == set()


@pytest.mark.parametrize("page", ["cost", "export", "problems", "results", "ship", "statistics", "verdict", "why"])
def test_every_other_field_on_a_page_about_results_exists(page):
    """Such a page also names files, and fields of other programs, which nelcraft's source then holds."""
    fields = {name for name in names_in((DOCS / f"{page}.md").read_text()) if "_" in name} - json_keys()
    fields = {name for name in fields if not THEIR_FIGURES.fullmatch(name)}
    source = "".join(path.read_text() for path in PACKAGE.rglob("*") if path.suffix in (".py", ".toml"))
    assert {name for name in fields if not re.search(rf"\b{name.partition('.')[0]}\b", source)} == set()


def test_every_problem_code_exists():
    tabled = {code for page in PAGES for code in first_column(page, "Code", "Error", "Warning", "Reason", "Rule")}
    assert len(tabled) > 50
    # The evals' names and the benchmarks' recipes have hyphens too.
    pages = [page for page in PAGES if page.name not in ("evals.md", "lint-rules.md") and page.parent.name != "tasks"]
    in_prose = {each for page in pages for each in snippets(page) if re.fullmatch(r"[a-z]+(-[a-z]+)+", each)}
    assert (tabled | in_prose) - NOT_CODES - strings_in_the_source() == set()
