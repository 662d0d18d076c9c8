"""What YAML's line folding does to a command."""

from collections.abc import Iterator

from nelcraft.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.lint.subject import Subject


@rule("folded-comment", "error", GYM_BLOCK)
def folded_comment(subject: Subject) -> Iterator[Hit]:
    """Inside `>-`, a `#` is text to YAML. The lines are then joined, and the shell takes all that follows for a
    comment: the rest of the block, and any block pasted after it. The job runs on without those arguments.

    Before:
        overrides: >-
          ++num_repeats=1
          # fail when rows are lost
          ++require_complete=true
    After:
        # fail when rows are lost
        overrides: >-
          ++num_repeats=1
          ++require_complete=true
    """
    for container in subject.containers:
        for comment, swallowed in container.effects.swallowing_comments:
            yield Hit(
                comment.at(),
                "this `#` makes the shell drop everything after it, since the lines are joined into one",
                "move the comment out of the block, above its key",
                f"the first thing lost is at {line_of(swallowed.at(), comment.at())}",
            )


@rule("folded-backslash", "error", GYM_BLOCK)
def folded_backslash(subject: Subject) -> Iterator[Hit]:
    r"""YAML has already joined the lines of a folded block, so a closing `\` escapes the space between them, and the
    next argument starts with a space.

    Before:
        overrides: >-
          ++num_repeats=1 \
          ++require_complete=true
    After:
        overrides: >-
          ++num_repeats=1
          ++require_complete=true
    """
    for container in subject.containers:
        for backslash in container.effects.folded_backslashes:
            message = "this `\\` escapes the space that joins the lines, which spoils the next argument"
            yield Hit(backslash.at(), message, "delete it")


@rule("split-command", "error", GYM_BLOCK)
def split_command(subject: Subject) -> Iterator[Hit]:
    """A line break ends a command, and the arguments after it are run as a command of their own. `>-` keeps the break
    at a blank or more-indented line, `>` keeps the last one, and `|` keeps them all.

    Before:
        overrides: >-
          ++num_repeats=1

          ++require_complete=true
    After:
        overrides: >-
          ++num_repeats=1
          ++require_complete=true
    """
    for container in subject.containers:
        for argument, gap in container.effects.stray_arguments:
            line_break = gap.cut(max(gap.find("\n"), 0))
            scalar = line_break.origin().scalar
            at, fix = argument.at(), "end the line before with `\\`, or write the block as `>-`"
            if scalar is not argument.origin().scalar:
                at = line_break.at() if gap else at
                fix = "write the block as `>-`, which drops its last line break, and paste blocks on one line"
            elif scalar.style != "|":
                fix = "remove the blank line, or indent the lines of the block alike"
            yield Hit(at, "a line break ends the command here, so it loses the arguments that follow", fix)
