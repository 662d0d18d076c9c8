"""Undoing what YAML's line folding does to a script, so that the arguments it hides are still checked."""

import re

from nelcraft.config.text import Text
from nelcraft.shell.effects import Effects
from nelcraft.shell.syntax import parse

_MAX_ROUNDS = 20


def unfolded(script: Text, effects: Effects) -> Text:
    """The script as its author meant it. What had to be taken out is noted in `effects`."""
    backslashes = [match for match in re.finditer(r"(?<!\\)\\ ", script) if _ends_its_line(script, match.start())]
    effects.folded_backslashes += [script.cut(*match.span()) for match in backslashes]
    script = script.replaced(backslashes, " ")
    for _ in range(_MAX_ROUNDS):
        parts, done = [], 0
        for node in parse(script).find("comment") if "#" in script else ():
            comment = node.text
            if swallowed := _first_swallowed(comment):
                effects.swallowing_comments.append((comment, comment.cut(swallowed)))
                parts.append(script.cut(done, node.start))
                done = node.start + swallowed
        if not parts:
            break
        script = Text.glue([*parts, script.cut(done)])
    return script


def _ends_its_line(script: Text, index: int) -> bool:
    origin = script.origin(index)
    if not origin.verbatim or origin.scalar.style == "|":
        return False
    after = origin.scalar.offset(origin.position) + 1
    return not origin.scalar.source.text[after : after + 80].partition("\n")[0].strip()


def _first_swallowed(comment: Text) -> int | None:
    """Where the comment runs on into text that was written on another line, and not as a comment."""
    first = comment.origin()
    line = comment.at().line
    # What is pasted into a comment was commented out on purpose.
    is_pasted_into = bool(re.search(r"[{$]\{", _rest_of_line(comment)))
    for word in re.finditer(r"(?<=\s)\S", comment):
        origin, at = comment.origin(word.start()), comment.at(word.start())
        same_scalar = origin.scalar is first.scalar
        if (same_scalar and at.line == line) or (is_pasted_into and not same_scalar):
            continue
        if word[0] != "#":
            return word.start()
        first, line = origin, at.line
    return None


def _rest_of_line(text: Text) -> str:
    origin = text.origin()
    return origin.scalar.source.text[origin.scalar.offset(origin.position) : origin.scalar.end].partition("\n")[0]
