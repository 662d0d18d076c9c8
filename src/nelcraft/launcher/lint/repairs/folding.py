"""Repairs of comments, backslashes and line breaks in a command that spans several lines of YAML."""

import re
from itertools import pairwise

from nelcraft.config.text import Origin, Scalar, Text
from nelcraft.launcher.lint.repairs.edits import Edit, Repair, edit, insertion

_HEADER = re.compile(r"[|>]\d?(\+?)")
_COMMENT = re.compile("#.*")
_BLANKS = re.compile(r"\s*")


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
