"""What YAML's line folding does to a script."""

import re
from collections.abc import Iterator
from itertools import pairwise

from nelcraft.config.text import Text
from nelcraft.launcher.lint.shell.state import Effects
from nelcraft.launcher.lint.shell.syntax import parse

_MAX_ROUNDS = 20
# Words that start a command and are hardly ever an argument, and programs whose name can also be a package's.
_ONLY_COMMANDS = re.compile(
    r"export|unset|set|cd|source|echo|printf|mkdir|rm|cp|mv|ln|ls|cat|touch|chmod|sleep|ulimit|umask|trap|exec|if|for"
    r"|while|apt|apt-get|nvidia-smi|ng_\w+|\./\S+\.sh"
)
_PROGRAMS = re.compile(
    r"python[\d.]*|pip3?|uv|conda|bash|sh|git|curl|wget|tar|sed|date|env|vllm|ray|gym|hf|huggingface-cli|apptainer"
    r"|trtllm-serve|llama-server"
)
_STARTS_A_COMMAND = re.compile(
    r"env|exec|nohup|setsid|sudo|time|timeout|xargs|srun|mpirun|nice|stdbuf|flock|numactl|apptainer|docker|nsys"
)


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
    if not origin.verbatim or not origin.scalar.is_folded:
        return False
    after = origin.offset + 1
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
    return origin.scalar.source.text[origin.offset : origin.scalar.end].partition("\n")[0]


def joined_commands(script: Text) -> Iterator[Text]:
    """The first word of each line that reads like a command, but that folding has made an argument."""
    if not any(
        scalar.is_folded and "\n" in scalar.source.text[scalar.start : scalar.end] for scalar in script.scalars()
    ):
        return
    for command in parse(script).find("command", "declaration_command", "unset_command"):
        words = [
            child.text for child in command.children if child.kind != "variable_assignment" or command.kind != "command"
        ]
        for number, (previous, word) in enumerate(pairwise(words), 1):
            origin = word.origin()
            starts_line = (
                origin.verbatim and origin.scalar.is_folded and origin.scalar.source.starts_line(origin.offset)
            )
            is_joined = starts_line and previous.origin(len(previous) - 1).scalar is origin.scalar
            if is_joined and _reads_like_a_command(words[:number], word):
                yield word


def _reads_like_a_command(before: list[Text], word: Text) -> bool:
    program, line = before[0].rpartition("/")[2], _rest_of_line(word).split()
    if _STARTS_A_COMMAND.fullmatch(program) or before[1:2] == ["run"] or "--" in before or word[0] in "-+\"'${":
        return False
    is_assignment = bool(re.match(r"[A-Z_][A-Z0-9_]*=", word))
    if program in ("export", "declare", "local", "make"):
        return not is_assignment and not word.isupper()
    # These take no further argument.
    if program in ("cd", "set", "source", ".", "sleep") and len(before) > 1:
        return True
    if is_assignment or _ONLY_COMMANDS.fullmatch(word):
        return not (is_assignment and before[-1].startswith("-"))
    is_a_value = before[-1].startswith("--") or before[-1] in ("-m", "-c", "install")
    is_package_list = "install" in before and not any(re.search(r"^-|/|\.py$|^(?:install|serve)$", it) for it in line)
    return bool(_PROGRAMS.fullmatch(word)) and not is_a_value and not is_package_list
