"""The public surface as a set of lines, by public names only.

`python -m tests.project.surface` adds today's lines to the released ones. No line is ever removed.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import click
import msgspec

from nelcraft import api
from nelcraft.cli.main import cli
from nelcraft.errors import ExitCode
from nelcraft.lint.rules import RULES

RELEASED = Path(__file__).with_name("released")


def commands(command, path):
    yield path
    for option in command.params:
        for name in (name for name in [*option.opts, *option.secondary_opts] if name.startswith("-")):
            yield f"{path} {name}"
            yield from (f"{path} {name} {choice}" for choice in getattr(option.type, "choices", ()))
            if isinstance(option.default, str | int | float):
                yield f"{path} {name} defaults to {option.default}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def arguments(name, member):
    for position, parameter in enumerate(inspect.signature(member).parameters.values()):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        yield f"api.{name}({parameter.name}, {place})"
        if parameter.default is not parameter.empty:
            yield f"api.{name}({parameter.name}) is optional"
        if isinstance(parameter.default, str | int | float):
            yield f"api.{name}({parameter.name}) defaults to {parameter.default}"


def json_paths(schema, path, definitions):
    """Each key by its way from the document's top, and each word that it can hold."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    yield from (f"{path} = {json.dumps(value)}" for value in schema.get("enum", ()))
    for key, member in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from json_paths(member, f"{path}.{key}", definitions)
    for member in schema.get("anyOf", ()):
        yield from json_paths(member, path, definitions)
    if isinstance(schema.get("items"), dict):
        yield from json_paths(schema["items"], f"{path}[]", definitions)


def public_names():
    for name in api.__all__:
        yield f"api.{name}"
        member = getattr(api, name)
        if inspect.isfunction(member) or member is api.Model:
            yield from arguments(name, member)
        elif dataclasses.is_dataclass(member):
            schema = msgspec.json.schema(member)
            yield from json_paths(schema, f"json {name}", schema["$defs"])


def surface():
    return {
        *commands(cli, "nelcraft"),
        *public_names(),
        *(f"rule {rule}" for rule in RULES),
        *(f"exit {status.name} {status.value}" for status in ExitCode),
    }


def released(name="surface.txt"):
    return set((RELEASED / name).read_text().splitlines())


if __name__ == "__main__":
    (RELEASED / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(released() | surface())))
