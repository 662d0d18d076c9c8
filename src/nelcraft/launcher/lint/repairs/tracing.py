"""The repair of a traced secret: tracing is turned off for the statements that use it, and on again after them."""

import re

from nelcraft.config.text import Scalar
from nelcraft.launcher.lint.repairs.edits import Repair, insertion
from nelcraft.launcher.lint.shell.effects import Leak
from nelcraft.launcher.lint.shell.syntax import Syntax

# A `set` between two statements would change the status that the second one sees.
_READS_STATUS = re.compile(r"\$\{?(?:\?|_\b|PIPESTATUS)|\b(?:exit|return)[ \t]*(?:$|[;}&|)#])", re.MULTILINE)
_SETS_TRACING = re.compile(r"set [-+]\w*x")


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
