"""One simple command: its assignments, its trace, and what the builtins do to the shell."""

import re
from collections.abc import Callable

from nelcraft.base.redaction import is_secret_name
from nelcraft.config.text import UNKNOWN, Text, is_known
from nelcraft.launcher.lint.shell import programs
from nelcraft.launcher.lint.shell.base import Shell, Status
from nelcraft.launcher.lint.shell.state import (
    SECRET_MARK,
    Failure,
    ShellCall,
    StrayArguments,
    check_size,
    derived_from,
    joined,
    secret_mark,
)
from nelcraft.launcher.lint.shell.syntax import Syntax

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(\+?)=")
_ARGUMENT = re.compile(r"--?[A-Za-z]|\+\+?\w|~\w+\.\w|\w+\.[\w.]+=|\d+(?:\.\d+)?$|/checkpoint$|\{\s*[\"']")
# A variable of such a name holds a secret even when the script itself fetches the value.
_CREDENTIAL = re.compile(r"(?i)(?:api_?key|token|secret|password)$")
_OTHER_BUILTINS = (":", "[", "[[", "test", "echo", "printf", "true", "false", "cd", "wait", "kill")


def words_of(nodes: list[Syntax]) -> list[Text]:
    """The parser sometimes splits what bash takes as one word."""
    spans: list[list[int]] = []
    for node in nodes:
        if spans and node.script[spans[-1][1] : node.start] in ("", "\\\n"):
            spans[-1][1] = node.end
        else:
            spans.append([node.start, node.end])
    return [nodes[0].script.cut(start, end) for start, end in spans]


def run_simple(shell: Shell, node: Syntax, redirects: tuple[Syntax, ...]) -> Status:
    if node.kind == "test_command":
        words = [shell.expander.whole(word) for word in words_of(_leaves(node))]
        shell.trace(words)
        return _test(shell, words[1:-1], node.text)
    children = [node] if node.kind == "variable_assignment" else node.children
    redirects = (*(child for child in children if child.kind.endswith("_redirect")), *redirects)
    parts = [child for child in children if not child.kind.endswith("_redirect")]
    # In `cmd >file arg`, the parser files `arg` under the redirection.
    parts += [word for each in redirects for word in (*each.field("destination")[1:], *each.field("argument"))]
    if node.kind == "declaration_command":
        with shell.using(shell.redirected(redirects)):
            _declare(shell, parts)
        return True
    assignments = [part for part in parts if part.kind == "variable_assignment"]
    written = words_of([part for part in parts if part not in assignments])
    words = [field for word in written for field in shell.expander.fields(word)]
    outer = shell.state.copy() if assignments else shell.state
    names = [_assign(shell, assignment) for assignment in assignments]
    shell.trace(words)
    if not words:
        return None
    if _ARGUMENT.match(words[0]) and shell.previous and shell.effects.calls:
        _rejoin(shell, words, node, shell.previous)
        return None
    shell.state.exported.update(names)
    shell.previous = node
    with shell.using(shell.redirected(redirects)):
        status = _dispatch(shell, words, node.text)
    for name in names:
        _restore(shell, name, outer.variables.get(name))
        shell.state.exported -= {name} - outer.exported
    return status


def _leaves(node: Syntax) -> list[Syntax]:
    if node.kind == "test_command" or (node.kind.endswith("_expression") and node.parts):
        return [leaf for child in node.children for leaf in _leaves(child)]
    return [node]


def _rejoin(shell: Shell, words: list[Text], node: Syntax, previous: Syntax) -> None:
    """Note a command that is really arguments, and give them back to the command that lost them."""
    start = previous.end if previous.script is node.script and previous.end <= node.start else node.start
    strays = shell.effects.stray_arguments
    if not (strays and _ARGUMENT.match(previous.text.lstrip("\"'"))):
        strays.append(StrayArguments(words[0], []))
    strays[-1].gaps.append(node.script.cut(start, node.start))
    shell.effects.charge(words)
    shell.effects.calls[-1].words += words
    shell.previous = node


def _dispatch(shell: Shell, words: list[Text], written: Text) -> Status:
    name = str(words[0])
    if name in shell.state.functions:
        _call_function(shell, words)
    elif name in _BUILTINS:
        _BUILTINS[name](shell, words)
    elif name in ("[", "test"):
        return _test(shell, words[1:-1] if name == "[" else words[1:], written)
    else:
        words, environment = programs.unwrapped(words, shell.state.environment)
        shell.effects.add_call(ShellCall(words, environment, words[0] in _OTHER_BUILTINS, shell.is_conditional))
        programs.run(shell, shell.effects.calls[-1])
    return {"true": True, ":": True, "false": False}.get(name)


def _assign(shell: Shell, node: Syntax, *, traces_arrays: bool = False) -> str:
    written = node.text
    match = _ASSIGNMENT.match(written)
    if not match:
        return ""
    name, subscript, appends = match.groups()
    old = shell.state.variables.get(name, [])
    array = next((part for part in node.parts if part.kind == "array"), None)
    if array:
        values = [field for word in words_of(array.parts) for field in shell.expander.fields(word)]
        shell.trace(values if traces_arrays else [])
        values = [*old, *values] if appends else values
    else:
        value = shell.expander.whole(written.cut(match.end()))
        is_fetched = re.search(r"\$\(|`", written) and not is_known(value) and not SECRET_MARK.search(value)
        if is_fetched and _CREDENTIAL.search(name) and is_secret_name(name):
            value = written.stand_in(secret_mark(name))
        shell.trace([value])
        values = [*old, value] if subscript else [Text.glue([*old[:1], value]) if appends else value]
    _set(shell, name, values)
    return name


def _set(shell: Shell, name: str, values: list[Text]) -> None:
    check_size(values)
    shell.effects.charge(values)
    shell.state.variables[name] = values
    if shell.state.export_all:
        shell.state.exported.add(name)


def _restore(shell: Shell, name: str, values: list[Text] | None) -> None:
    if values is None:
        shell.state.variables.pop(name, None)
    else:
        shell.state.variables[name] = values


def _declare(shell: Shell, parts: list[Syntax]) -> None:
    keyword, *operands = parts
    options = "".join(part.text for part in operands if part.text.startswith("-"))
    operands = [part for part in operands if not part.text.startswith("-")]
    if "p" in options or not (operands or options or keyword.kind == "local"):
        programs.print_variables(shell, keyword.text, [str(part.text) for part in operands])
        return
    if options == "-" and shell.locals:
        shell.locals[-1]["-"] = None
    for operand in operands:
        name = re.split(r"\W", operand.text)[0]
        if keyword.kind in ("local", "declare", "typeset") and shell.locals and "g" not in options:
            shell.locals[-1].setdefault(name, shell.state.variables.get(name))
        if operand.kind == "variable_assignment":
            _assign(shell, operand, traces_arrays=True)
        elif operand.kind != "variable_name":
            name = _declare_expanded(shell, operand.text)
        elif keyword.kind != "export":
            shell.effects.handled.add(name)
        if keyword.kind == "export" or "x" in options:
            shell.state.exported.add(name)
            shell.effects.exports[name] = operand.text


def _declare_expanded(shell: Shell, written: Text) -> str:
    """As in `export "A=$B"` and `export $(cat file)`."""
    word = shell.expander.whole(written)
    shell.trace([word])
    if match := _ASSIGNMENT.match(word):
        _set(shell, match[1], [word.cut(match.end())])
    shell.effects.sources_unknown_file |= not match and not is_known(word)
    return match[1] if match else str(word)


def _call_function(shell: Shell, words: list[Text]) -> None:
    tracing = shell.state.tracing
    shell.locals.append({"@": shell.state.variables.get("@")})
    shell.state.variables["@"] = words[1:]
    with shell.using(shell.streams._replace(trace=shell.streams.stderr)):
        shell.callers.append(words[0])
        shell.run_nested(shell.state.functions[words[0]])
        shell.callers.pop()
    saved = shell.locals.pop()
    for name, values in saved.items():
        _restore(shell, name, values)
    if "-" in saved:
        shell.state.tracing = tracing


def _test(shell: Shell, words: list[Text], written: Text) -> Status:
    shell.effects.handled.update(re.findall(r"""-[nzv]\s+"?\$?\{?(\w+)""", written))
    if not all(map(is_known, words)):
        return None
    match words:
        case ["-n" | "-z" as operator, value]:
            return bool(value) == (operator == "-n")
        case [left, "=" | "==" | "!=" as operator, right] if not re.search(r"[*?[]", right):
            return (left == right) == (operator != "!=")
    return None


def _set_options(shell: Shell, words: list[Text]) -> None:
    if len(words) == 1:
        programs.print_variables(shell, words[0], [])
    pending = words[1:]
    while pending and re.fullmatch(r"[-+][a-zA-Z]+", pending[0]):
        option = pending.pop(0)
        named = pending.pop(0) if "o" in option and pending else ""
        if "x" in option or named == "xtrace":
            shell.state.tracing = (shell.state.tracing or words[0].at()) if option[0] == "-" else None
        if "u" in option or named == "nounset":
            shell.state.refuses_unset = option[0] == "-"
        if "a" in option or named == "allexport":
            shell.state.export_all = option[0] == "-"
    if pending and not is_known(pending[0]):
        shell.effects.unchecked.append((words[0].at(), "lint cannot tell whether this turns tracing on"))
    elif pending == ["-"]:
        shell.state.tracing = None
    elif pending:
        _set(shell, "@", pending[1:] if pending[0] in ("--", "-") else pending)


def _shopt(shell: Shell, words: list[Text]) -> None:
    if "xtrace" in words:
        options = "".join(word for word in words if word.startswith("-"))
        if "s" in options or "u" in options:
            shell.state.tracing = words[0].at() if "s" in options else None


def _read(shell: Shell, words: list[Text]) -> None:
    for name in (word for word in words[1:] if word.isidentifier()):
        _set(shell, str(name), [derived_from(name, shell.streams.stdin or "")])


def _unset(shell: Shell, words: list[Text]) -> None:
    shell.state.variables.update({str(name): [] for name in words[1:]})


def _shift(shell: Shell, words: list[Text]) -> None:
    count = int(words[1]) if len(words) > 1 and words[1].isdecimal() else 1
    shell.state.variables["@"] = shell.state.variables.get("@", [])[count:]


def _eval(shell: Shell, words: list[Text]) -> None:
    script = joined(words[1:], words[0])
    if script.startswith(UNKNOWN[:-2]):
        shell.effects.sources_unknown_file = True
        shell.effects.unchecked.append((words[0].at(), "lint cannot tell what this `eval` runs"))
    shell.run_text(script)


def _source(shell: Shell, words: list[Text]) -> None:
    if len(words) > 1 and (script := shell.effects.file(words[1])):
        shell.run_script(script)
    elif not words[-1].endswith("/activate"):
        shell.effects.sources_unknown_file = True


def _trap(shell: Shell, words: list[Text]) -> None:
    if len(words) > 2 and not words[1].startswith("-"):
        shell.traps.append(words[1])


def _exit(shell: Shell, words: list[Text]) -> None:
    if not (len(words) > 1 and words[1].isdecimal() and int(words[1])):
        shell.may_have_finished |= not shell.subshells
    elif not (shell.is_conditional or shell.state.exited or shell.subshells):
        last = shell.effects.calls[-1:]
        said = " ".join(last[0].words[1:]) if last and last[0].program in ("echo", "printf") else ""
        shell.effects.failures.append(Failure([*shell.callers, words[0]][0], said))
    # Exit traps run with the tracing of this moment.
    traps, shell.traps = shell.traps, []
    for trap in traps if shell.state.tracing else ():
        with shell.subshell():
            shell.run_text(trap)
    shell.traps = traps
    shell.state.exited = True


def _leave_early(shell: Shell, _words: list[Text]) -> None:
    shell.escaped.append(shell.state.copy())


_BUILTINS: dict[str, Callable[[Shell, list[Text]], None]] = {
    "set": _set_options,
    "shopt": _shopt,
    "unset": _unset,
    "shift": _shift,
    "eval": _eval,
    "trap": _trap,
    "exit": _exit,
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("read", "mapfile", "readarray", "getopts"), _read),
    **dict.fromkeys(("return", "break", "continue"), _leave_early),
}
