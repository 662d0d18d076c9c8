"""The safe repairs of `--fix`, and the edits that they are made of.

An edit is placed by line and column, so it fits whatever the file's line endings are.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from nelcraft.config.resolve import SHELL_FORM
from nelcraft.config.text import Origin, Position, Scalar, SourceFile, Text
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.containers import ALWAYS_SET, Container
from nelcraft.launcher.lint.shell.state import Leak
from nelcraft.launcher.lint.shell.syntax import Syntax, parse

_LINE_END = re.compile(r"\r\n|\r|\n")
_BOM = "\ufeff"
_HEADER = re.compile(r"[|>]\d?(\+?)")
_COMMENT = re.compile("#.*")
_BLANKS = re.compile(r"\s*")
_BARE_NAME = re.compile(r"\$\{(\w+)\}")
# A `set` between two statements would change the status that the second one sees.
_READS_STATUS = re.compile(r"\$\{?(?:\?|_\b|PIPESTATUS)|\b(?:exit|return)[ \t]*(?:$|[;}&|)#])", re.MULTILINE)
_SETS_TRACING = re.compile(r"set [-+]\w*x")


class Edit(NamedTuple):
    start: Position
    end: Position
    text: str

    def overlaps(self, other: "Edit") -> bool:
        return self.start < other.end and other.start < self.end


# The edits that together remove one finding. Empty when there is no safe repair.
Repair = tuple[Edit, ...]


def edit(source: SourceFile, start: int, end: int, text: str = "") -> Edit:
    return Edit(source.at(start), source.at(end), text)


def insertion(source: SourceFile, offset: int, text: str) -> Edit:
    return edit(source, offset, offset, text)


def normalized(saved: str) -> str:
    """A file's text as the rules see it."""
    return _LINE_END.sub("\n", saved.removeprefix(_BOM))


def edited(saved: str, edits: Iterable[Edit]) -> str:
    """`saved` is the text with its BOM and its own line endings. A new line ends like the line that it goes into."""
    endings = list(_LINE_END.finditer(saved))
    line_starts = [int(saved.startswith(_BOM)), *(ending.end() for ending in endings)]
    parts, done = [], 0
    for change in sorted(edits, key=lambda each: (each.start, each.end)):
        start, end = (line_starts[at.line - 1] + at.column - 1 for at in (change.start, change.end))
        ending = endings[min(change.start.line, len(endings)) - 1][0] if endings else "\n"
        parts += [saved[done:start], change.text.replace("\n", ending)]
        done = end
    return "".join([*parts, saved[done:]])


def move_comment(comment: Text) -> Repair:
    """Move the comment, and the comment lines that follow it, above the block's key."""
    origin = comment.origin()
    scalar, source, start = origin.scalar, origin.scalar.source, origin.offset
    is_alone = source.starts_line(start)
    # `--name #1` may be a value that lacks its quotes.
    if not origin.verbatim or scalar.style != ">" or not (is_alone or source.text.startswith("# ", start)):
        return ()
    end = source.line_end(start)
    while more := re.compile(r"\n[ \t]*#.*").match(source.text, end, scalar.end):
        end = more.end()
    indentation = source.indentation(scalar.start)
    lines = "".join(f"{indentation}{line.strip()}\n" for line in source.text[start:end].split("\n"))
    removed_from = source.line_start(start) - 1 if is_alone else len(source.text[:start].rstrip(" \t"))
    return insertion(source, source.line_start(scalar.start), lines), edit(source, removed_from, end)


def delete_backslash(backslash: Text) -> Repair:
    origin = backslash.origin()
    source, offset = origin.scalar.source, origin.offset
    if origin.scalar.style not in (">", "", "'") or source.starts_line(offset):
        return ()
    return (edit(source, len(source.text[:offset].rstrip(" \t")), source.line_end(offset)),)


def join_lines(gaps: list[Text]) -> Repair:
    """Take out the line breaks in each gap between a command and its arguments."""
    edits: list[Edit] = []
    for gap in gaps:
        breaks = [gap.origin(match.start()) for match in re.finditer("\n", gap)]
        removals = [_remove_break(origin) for origin in breaks if origin.verbatim]
        moves = [move_comment(gap.cut(*comment.span())) for comment in _COMMENT.finditer(gap)]
        if _COMMENT.sub("", gap).strip() or not breaks or len(removals) < len(breaks) or not all(removals + moves):
            return ()
        edits += [each for repair in moves + removals for each in repair]
    repair = tuple(dict.fromkeys(edits))
    return () if any(one.overlaps(other) for one, other in pairwise(sorted(repair))) else repair


def _remove_break(origin: Origin) -> Repair:
    scalar, source = origin.scalar, origin.scalar.source
    if scalar.style not in (">", "|") or not scalar.value[: origin.position].strip():
        return ()
    if origin.position >= len(scalar.value.rstrip()):
        header = _HEADER.search(source.text, scalar.start, scalar.content_start)
        return (edit(source, *header.span(1), "-"),) if header else ()
    # The offset of a line break is the end of the last word before it.
    after_word = origin.offset
    next_word = _after_blanks(source.text, after_word)
    if scalar.style == "|":
        return (edit(source, after_word, source.line_start(next_word), " \\\n"),)
    blank_lines = edit(source, source.line_end(after_word), source.line_start(next_word) - 1)
    return (
        *_aligned(scalar, after_word),
        *[blank_lines] * (blank_lines.start < blank_lines.end),
        *_aligned(scalar, next_word),
    )


def _aligned(scalar: Scalar, offset: int) -> Repair:
    """Indent this line like the first of its block."""
    source = scalar.source
    wanted, found = source.indentation(_after_blanks(source.text, scalar.content_start)), source.indentation(offset)
    start = source.line_start(offset)
    return (edit(source, start + len(wanted), start + len(found)),) if len(found) > len(wanted) else ()


def _after_blanks(text: str, offset: int) -> int:
    blanks = _BLANKS.match(text, offset)
    return blanks.end() if blanks else offset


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


def pause_tracing(leak: Leak, leaks: list[Leak]) -> Repair:
    """Only where an earlier statement of the same sequence starts the tracing, so that it is surely on."""
    for sequence, number in leak.within:
        start = next((index for index in range(number) if _starts_tracing(sequence[index], leak)), None)
        if start is None:
            continue
        functions = (function.text for each in leak.within[0].sequence for function in each.find("function_definition"))
        if _has_error(sequence[start]) or any(map(_READS_STATUS.search, functions)):
            return ()
        leaking = {each.number for other in leaks for each in other.within if each.sequence is sequence}
        return _pause_around(sequence, start, number, leaking)
    return ()


def _starts_tracing(statement: Syntax, leak: Leak) -> bool:
    return statement.kind == "command" and statement.text.at() == leak.tracing_from


def _has_error(statement: Syntax) -> bool:
    return statement.node.parent is not None and statement.node.parent.has_error


def _pause_around(sequence: list[Syntax], start: int, number: int, leaking: set[int]) -> Repair:
    def belongs_with_previous(index: int) -> bool:
        return {index - 1, index} <= leaking or bool(_READS_STATUS.search(sequence[index].text))

    first, after = number, number + 1
    while first > start + 1 and belongs_with_previous(first):
        first -= 1
    while after < len(sequence) and belongs_with_previous(after):
        after += 1
    scalar = sequence[start].text.origin().scalar
    pause = _insert_before(sequence[first], "set +x", scalar)
    # After the last statement, a `set` would hide its exit status.
    if after == len(sequence) or _SETS_TRACING.match(sequence[after].text):
        return pause
    resume = _insert_before(sequence[after], "set -x", scalar)
    return pause + resume if pause and resume else ()


def _insert_before(statement: Syntax, command: str, scalar: Scalar) -> Repair:
    origin = statement.text.origin()
    if origin.scalar is not scalar or not origin.verbatim:
        return ()
    source, offset = scalar.source, origin.offset
    is_on_its_own_line = not statement.script[: statement.start].rpartition("\n")[2].strip()
    if scalar.is_folded or not (source.starts_line(offset) and is_on_its_own_line):
        return (insertion(source, offset, f"{command}; "),)
    # Above the comments that describe the statement.
    line_start, earlier = source.line_start(offset), statement.node.prev_sibling
    while earlier and earlier.type == "comment":
        comment = Syntax(earlier, statement.script).text.origin()
        is_just_above = comment.scalar is scalar and source.line_end(comment.offset) + 1 == line_start
        if not (is_just_above and source.starts_line(comment.offset)):
            break
        line_start, earlier = source.line_start(comment.offset), earlier.prev_sibling
    return (insertion(source, line_start, f"{source.indentation(offset)}{command}\n"),)
