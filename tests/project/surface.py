"""The public surface as a set of lines. `python -m tests.project.surface` adds today's to the released ones."""

import inspect
import json
from pathlib import Path

import click

from nelcraft import api
from nelcraft.cli.main import cli
from nelcraft.locations import SCHEMAS

RELEASED = Path(__file__).with_name("released")


def commands(command, path):
    yield path
    yield from (f"{path} {name}" for option in command.params for name in option.opts if name.startswith("-"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def functions():
    for name in api.__all__:
        yield f"api.{name}"
        member = getattr(api, name)
        if inspect.isfunction(member) or member is api.Model:
            for position, parameter in enumerate(inspect.signature(member).parameters.values()):
                place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
                yield f"api.{name}({parameter.name}, {place})"


def json_keys():
    for file in (SCHEMAS / "output").iterdir():
        for name, definition in json.loads(file.read_text())["$defs"].items():
            yield from (f"json {name}.{key}" for key in definition.get("properties", ()))


def surface():
    return {*commands(cli, "nelcraft"), *functions(), *json_keys()}


def released():
    return set((RELEASED / "surface.txt").read_text().splitlines())


if __name__ == "__main__":
    (RELEASED / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(released() | surface())))
