"""What YAML's line folding does to a command."""

from collections.abc import Iterator

from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.repairs import delete_backslash, join_lines, move_comment
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.launcher.lint.shell.folding import joined_commands


@rule("folded-comment", "error", GYM_BLOCK)
def folded_comment(linted: LintedConfig) -> Iterator[Hit]:
    """Inside a `>-` block, YAML treats `#` as ordinary text and joins the lines. The shell then treats everything after
    the `#` as a comment, including any block that is pasted after this one. The job runs without those arguments.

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
    # Without its comment, a folded script would run as one wrong command.
    scripts = {word.origin().scalar for script in linted.scripts for word in joined_commands(script)}
    for effects in linted.effects:
        for comment, swallowed in effects.swallowing_comments:
            yield Hit(
                comment.at(),
                "YAML joins these lines into one, so the shell treats everything after this `#` as a comment",
                "move the comment out of the block, above its key",
                f"the first text that is lost is at {line_of(swallowed.at(), comment.at())}",
                repair=() if comment.origin().scalar in scripts else move_comment(comment),
            )


@rule("folded-backslash", "error", GYM_BLOCK)
def folded_backslash(linted: LintedConfig) -> Iterator[Hit]:
    r"""YAML already joins the lines of a folded block. A `\` at the end of a line therefore escapes the space between
    them, and the next argument starts with a space.

    Before:
        overrides: >-
          ++num_repeats=1 \
          ++require_complete=true
    After:
        overrides: >-
          ++num_repeats=1
          ++require_complete=true
    """
    for effects in linted.effects:
        for backslash in effects.folded_backslashes:
            message = "YAML already joins these lines, so this `\\` adds a space to the start of the next argument"
            yield Hit(backslash.at(), message, "delete it", repair=delete_backslash(backslash))


@rule("split-command", "error", GYM_BLOCK)
def split_command(linted: LintedConfig) -> Iterator[Hit]:
    """A line break ends a command, so the arguments after it run as a command of their own. A `>-` block keeps the line
    break at a blank or more-indented line, `>` also keeps the last one, and `|` keeps all of them.

    Before:
        overrides: >-
          ++num_repeats=1

          ++require_complete=true
    After:
        overrides: >-
          ++num_repeats=1
          ++require_complete=true
    """
    for effects in linted.effects:
        for argument, gaps in effects.stray_arguments:
            gap = gaps[0]
            line_break = gap.cut(max(gap.find("\n"), 0))
            scalar = line_break.origin().scalar
            at, fix = argument.at(), "end the previous line with `\\`, or write the block as `>-`"
            if scalar is not argument.origin().scalar:
                at = line_break.at() if gap else at
                fix = "write the block as `>-`, which drops its last line break, and paste blocks on one line"
            elif scalar.is_folded:
                fix = "remove the blank line, or give all lines of the block the same indentation"
            message = "a line break ends the command here, so it loses the arguments that follow"
            yield Hit(at, message, fix, repair=join_lines(gaps))


@rule("folded-script", "error", "evaluation")
def folded_script(linted: LintedConfig) -> Iterator[Hit]:
    """YAML joins the lines of a `>-` block, and of a plain or quoted value, with spaces. In a script of several
    commands, the later commands become arguments of the first and never run.

    Before:
        pre_cmd: >-
          mkdir -p /cache/work
          export WORK=/cache/work
    After:
        pre_cmd: |
          mkdir -p /cache/work
          export WORK=/cache/work
    """
    for script in linted.scripts:
        first_of_each = {word.origin().scalar: word for word in reversed(list(joined_commands(script)))}
        for word in first_of_each.values():
            message = "YAML joins this line to the previous one, so this command becomes an argument and never runs"
            yield Hit(word.at(), message, "write the script as a `|` block, or end each command with `&&` or `;`")
