"""The skill and the manual say only what is so."""

import json
import re
import shlex
import tomllib

import click
import pytest
import skills_ref

from nelcraft.base import pins
from nelcraft.base.locations import SKILL
from nelcraft.cli.main import cli
from nelcraft.config.stored import validate
from nelcraft.config.yaml_file import compose_yaml
from tests.support.command import REPOSITORY, nelcraft_json
from tests.support.pages import CODE, PAGES, SKILL_PAGES, blocks, by_name, first_column, snippets

TEMPLATES = sorted((SKILL / "recipes/examples").glob("*.yaml"))
# Options of other programs, which the pages name.
FOREIGN_OPTIONS = {
    *("--config", "--mincpus", "--fakeroot", "--definition", "--check", "--dist", "--behaviour-only"),
    *("--max-num-seqs", "--served-model-name", "--kv-cache-dtype", "--max-logprobs", "--ubatch-size"),
    *("--model", "--limit", "--log", "--use", "--rounds", "--api-key", "--tokenizer"),
    *("--logprobs-mode", "--ctx-size", "--kl-divergence", "--test-only"),
}


def subcommand(group, name):
    return group.get_command(click.Context(group), name) if isinstance(group, click.Group) else None


def with_subcommands(command):
    yield command
    for name in command.list_commands(click.Context(command)) if isinstance(command, click.Group) else ():
        yield from with_subcommands(subcommand(command, name))


def options_of(command):
    """Each option, with the values that it takes. They are None where any value will do."""
    found = {"--help": None}
    for option in (option for each in with_subcommands(command) for option in each.params):
        choices = getattr(option.type, "choices", None)
        for name in (*option.opts, *option.secondary_opts):
            known = found.get(name, set())
            found[name] = None if choices is None or known is None else {*known, *choices}
    return found


def wrong_values(snippet, options):
    """A word in capitals is a placeholder, and a table writes alternatives as `a\\|b`."""
    return [
        f"{option} does not take {value}"
        for option, values in re.findall(r"(?<!\S)(--[a-z-]+)[ =]([a-z][\w\\|-]*)", snippet)
        for value in values.split("\\|")
        if options.get(option) and value not in options[option]
    ]


def faults_of(snippet):
    """What a snippet that calls nelcraft gets wrong. Prose leaves out the program's name, as in `launch --here`."""
    if " --" in snippet and snippet.split()[0] in cli.list_commands(click.Context(cli)):
        snippet = f"nelcraft {snippet}"
    call = re.search(r"(?:^|[\s/])nelcraft ([^|>&]+)", snippet)
    if not call:
        return []
    words, command, name = shlex.split(call[1], comments=True), cli, "nelcraft"
    while words and isinstance(command, click.Group) and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        command = subcommand(command, name := words.pop(0))
        if command is None:
            return [f"no command {name}"]
    given = {word.partition("=")[0] for word in words if re.fullmatch(r"--?[a-z][\w-]*(=.*)?", word)}
    options = options_of(command)
    return [f"{name} has no {option}" for option in given - options.keys()] + wrong_values(call[1], options)


def test_a_wrong_command_or_option_would_be_noticed():
    assert faults_of("nelcraft new gdpval --checkpoint x") == []
    assert faults_of("nelcraft new gdpval --margin 1") == ["gdpval has no --margin"]
    assert faults_of(".venv/bin/nelcraft new nothing") == ["no command nothing"]
    assert faults_of("launch --margin 1") == ["launch has no --margin"]
    assert faults_of("nelcraft score RUN --format sarif") == ["--format does not take sarif"]
    assert wrong_values(r"--format json\|xml --allow REASON", options_of(cli)) == ["--format does not take xml"]


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_every_command_exists_with_its_options(page):
    assert [fault for snippet in snippets(page) for fault in faults_of(snippet)] == []


# The page of lint rules is about the flags of other programs.
@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "lint-rules.md"], ids=by_name)
def test_every_option_named_apart_from_its_command_exists_with_its_values(page):
    options = options_of(cli)
    named = {option for snippet in snippets(page) for option in re.findall(r"(?<!\S)--[a-z][a-z-]*", snippet)}
    assert named - options.keys() - FOREIGN_OPTIONS == set()
    assert [
        fault for snippet in snippets(page) if snippet[:2] == "--" for fault in wrong_values(snippet, options)
    ] == []


def test_the_reasons_in_the_manual_are_the_values_of_allow():
    assert first_column(REPOSITORY / "docs/problems.md", "Reason") == options_of(cli)["--allow"]


def test_every_command_but_sif_script_prints_json():
    commands = [command for command in with_subcommands(cli) if not isinstance(command, click.Group)]
    assert [each.name for each in commands if "json" not in options_of(each).get("--format", ())] == ["sif-script"]


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_every_link_resolves(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE.sub("", page.read_text())):
        linked = (page.parent / target).resolve() if target else page
        assert linked.exists(), target
        assert page not in SKILL_PAGES or linked.is_relative_to(SKILL), f"{target} is not installed with the skill"
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_template_and_example_config_lints():
    status, report = nelcraft_json("lint", "--template", "--strict", SKILL)
    assert (status, [finding for finding in report["findings"] if finding["severity"] != "note"]) == (0, [])
    assert {str(template) for template in TEMPLATES} <= set(report["files"])


def test_every_example_profile_and_manifest_is_valid():
    examples = [block for page in PAGES for block in blocks(page, "yaml") if block.startswith("format:")]
    assert len(examples) >= 2
    for text in examples:
        data = compose_yaml(text, "example").plain()
        kind = "reference-manifest" if "references" in data else "study" if "candidates" in data else "site-profile"
        validate(data, kind, text)


def test_env_example_has_every_variable_that_a_template_or_recipe_takes_from_the_host():
    listed = set(re.findall(r"^(\w+)=", (SKILL / "recipes/env.example").read_text(), re.MULTILINE))
    texts = [path.read_text() for path in (*TEMPLATES, *(SKILL / "recipes/tasks").glob("*.md"))]
    taken = set(re.findall(r"host:(\w+)", "".join(texts)))
    assert "JUDGE_API_KEY" in taken
    assert taken - listed == set()


@pytest.mark.parametrize(
    ("pattern", "pin"),
    [
        (r"(?:launcher(?:\[\w+\])?==|[Ll]auncher )(\d+\.\d+\.\d+)", pins.LAUNCHER),
        (r"(?:evaluator==|[Ee]valuator )(\d+\.\d+\.\d+)", pins.EVALUATOR),
        (r"(?:nemo-gym==|Gym |gdpval-|(?i:gym_version)=)(\d+\.\d+\.\d+)", pins.GYM),
        (r"[Aa]pptainer[ =-](\d+\.\d+\.\d+)", pins.APPTAINER),
        (r"mlflow==(\d+\.\d+\.\d+)", pins.MLFLOW),
        (r"python_range='([^']+)'", pins.JOB_PYTHON),
    ],
)
def test_every_pin_agrees_with_its_source(pattern, pin):
    files = [*PAGES, *TEMPLATES, REPOSITORY / ".agents/scripts/gdpval-sif.sh"]
    assert {version for file in files for version in re.findall(pattern, file.read_text())} == {pin}


def test_the_plugin_is_this_version_and_finds_the_skill():
    plugin = json.loads((REPOSITORY / ".claude-plugin/plugin.json").read_text())
    assert plugin["version"] == tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert (REPOSITORY / plugin["skills"] / SKILL.name).resolve() == SKILL
    assert (REPOSITORY / ".claude/skills" / SKILL.name).resolve() == SKILL


def test_the_skill_is_valid_under_the_specification():
    assert skills_ref.validate(SKILL) == []


@pytest.mark.parametrize(
    "pages",
    [["references/quantization-benchmarks.md"], ["recipes/tasks/gdpval.md", "references/comparison.md"]],
    ids=["study", "gdpval"],
)
def test_an_agent_reads_at_most_15_kb(pages):
    needed = ["SKILL.md", "references/site.md", "recipes/env.example", *pages]
    assert sum((SKILL / name).stat().st_size for name in needed) <= 15_000


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_is_short_up_to_its_generated_files(template):
    assert len(template.read_text().partition("\njob_files:")[0].splitlines()) <= 250
