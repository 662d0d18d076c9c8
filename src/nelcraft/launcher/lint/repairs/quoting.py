"""Repairs that escape or quote text, so that it reaches the program that it was written for."""

import re

from nelcraft.config.resolve import SHELL_FORM
from nelcraft.config.text import Text
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.repairs.edits import Repair, edit, insertion
from nelcraft.launcher.lint.scripts import ALWAYS_SET, Container
from nelcraft.launcher.lint.shell.syntax import parse

_BARE_NAME = re.compile(r"\$\{(\w+)\}")


def escape_for_shell(written: Text, containers: list[Container]) -> Repair:
    """Write `\\${` for each `${` in an interpolation that can only have been meant for the shell."""
    origin = written.origin()
    scalar = origin.scalar
    users = [each for each in containers if any(scalar in script.scalars() for script in each.effects.scripts)]
    is_comment = any(_is_in_comment(written, script) for each in users for script in each.effects.scripts)
    openings = [match.start() for match in re.finditer(r"(?<!\\)\$\{", written)]
    is_for_shell = all(_is_for_shell(written[index:], each) for index in openings for each in users)
    if not (users and origin.verbatim and (is_comment or is_for_shell)) or scalar.value[: origin.position][-1:] == "\\":
        return ()
    backslash = "\\\\" if scalar.style == '"' else "\\"
    return tuple(insertion(scalar.source, written.origin(index).offset, backslash) for index in openings)


def _is_in_comment(written: Text, script: Text) -> bool:
    at = written.at()
    if written.origin().scalar.is_folded or "#" not in script:
        return False
    starts = (comment.text.at() for comment in parse(script).find("comment"))
    return any(start[:2] == at[:2] and start < at for start in starts)


def _is_for_shell(text: str, container: Container) -> bool:
    """A bare name that the container does not have may be a misspelled key, or a variable of the submitting host."""
    bare = _BARE_NAME.match(text)
    if not bare:
        return bool(SHELL_FORM.match(text))
    name = bare[1]
    assignment = re.compile(rf"(?<![\w.+-]){name}\+?=|\b(?:for|read(?: -\w+)*) {name}\b")
    is_assigned = any(map(assignment.search, container.effects.scripts))
    return name.isdecimal() or name in container.env_vars or bool(ALWAYS_SET.fullmatch(name)) or is_assigned


def quote(node: Node) -> Repair:
    """Put a number or a boolean in quotes, exactly as it was written."""
    origin = node.written.origin()
    scalar = origin.scalar
    written = scalar.source.text[scalar.start : scalar.end]
    # A value with an anchor, or one that an interpolation brings, is also used elsewhere.
    is_own = node.key is not None and node.key_at[:2] == node.at[:2]
    if not (origin.verbatim and is_own and node.value is not None and re.fullmatch(r"[\w.:+-]+", written)):
        return ()
    return (edit(scalar.source, scalar.start, scalar.end, f'"{written}"'),)
