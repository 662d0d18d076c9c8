"""Write the manual's pages on options, study settings and problem codes. A test checks that they are current."""

import inspect
import json
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from nelcraft.cli.main import cli
from nelcraft.study.file import ModelEntry, Study, study_schema

DOCS = Path(__file__).resolve().parents[1] / "docs"
PROBLEM_CODES = Path(__file__).with_name("problem_codes.toml")

OPTIONS = """\
This is the `--help` of every command. [The reference](reference.md#json-and-exit-status) explains the exit statuses."""
SETTINGS = """\
These are the keys of [a study file](verdict.md#write-a-study). Most are also [options](options.md#new-study) of
`new study`. Relative paths start from the file's folder, and editors can use
[its schema](../src/nelcraft/schemas/study.schema.json). In a file of format 1, a margin such as `0.2` on your own tasks
means 20 points."""
MODELS = """\
The baseline and each candidate are either written as on the command line, such as `fp8=/m/fp8`, or have these keys."""
PROBLEMS = """\
Each error and warning ends with its code in brackets, and has it as `code` in the JSON, beside its `severity`. Lint has
[its own rules](lint-rules.md)."""


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    top = list(headings)
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (top, ["---"] * len(top), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def page(title: str, source: str, *parts: str) -> str:
    notice = f"<!-- Written by tools/generate_reference.py; edit {source} instead. -->"
    return "\n\n".join([f"# {title}", notice, *parts]) + "\n"


def commands(command: click.Command, name: str, parent: click.Context | None = None) -> Iterator[click.Context]:
    context = click.Context(command, parent, name)
    if not isinstance(command, click.Group):
        yield context
        return
    for each in command.list_commands(context):
        if subcommand := command.get_command(context, each):
            yield from commands(subcommand, each, context)


def paragraphs(help_text: str | None) -> Iterator[str]:
    """Click keeps the lines of a paragraph that starts with a backspace, and fills the others."""
    for each in filter(str.strip, inspect.cleandoc(help_text or "").split("\n\n")):
        if each.startswith("\b"):
            yield f"```text\n{textwrap.dedent(each[2:])}\n```"
        else:
            yield textwrap.fill(" ".join(each.split()), 120, break_on_hyphens=False)


def command_section(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"## {context.command_path.removeprefix('nelcraft ')}"
    yield f"```text\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
    yield from paragraphs(command.help)
    records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    if rows := [(f"`{name}`", " ".join(text.split()).replace("<", "\\<")) for name, text in filter(None, records)]:
        yield table(["Option", "Meaning"], rows)
    yield from paragraphs(command.epilog)


def options_page() -> str:
    sections = (part for context in commands(cli, "nelcraft") for part in command_section(context))
    return page("Commands and options", "the commands' help", OPTIONS, *sections)


def settings_table(shape: type[msgspec.Struct], properties: dict[str, Any]) -> str:
    def default(field: msgspec.structs.FieldInfo) -> str:
        if field.required:
            return "Required"
        return "" if field.default in (msgspec.NODEFAULT, None, "", ()) else f"`{json.dumps(field.default)}`"

    defaults = {field.name: default(field) for field in msgspec.structs.fields(shape)}
    rows = ((f"`{name}`", each["description"], defaults.get(name, "")) for name, each in properties.items())
    return table(["Key", "Meaning", "Default"], rows)


def settings_page() -> str:
    keys = study_schema()["properties"]
    models = settings_table(ModelEntry, keys["baseline"]["properties"])
    parts = (SETTINGS, settings_table(Study, keys), "## A model", MODELS, models)
    return page("Study settings", "src/nelcraft/study/file.py", *parts)


def problem_groups() -> list[dict[str, Any]]:
    return list(tomllib.loads(PROBLEM_CODES.read_text(encoding="utf-8"))["groups"])


def problems_page() -> str:
    parts = []
    for group in problem_groups():
        rows = ((f"`{code}`", meaning) for code, meaning in group["codes"].items())
        parts += [f"## {group['title']}", group["introduction"], table([group["heading"], "Meaning"], rows)]
    return page("Problem codes", "tools/problem_codes.toml", PROBLEMS, *parts)


PAGES = {"options.md": options_page, "settings.md": settings_page, "problems.md": problems_page}

if __name__ == "__main__":
    for name, text_of in PAGES.items():
        (DOCS / name).write_text(text_of(), encoding="utf-8")
