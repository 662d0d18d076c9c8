"""What well-known programs print, and which of them start another program or another shell."""

import re

from nelcraft.config.text import Text, is_known
from nelcraft.launcher.lint.shell.base import Shell
from nelcraft.launcher.lint.shell.state import SECRET_MARK, ShellCall, ShellState, derived_from, joined

# Each wrapper, with its options that take a value.
_WRAPPERS = {
    "builtin": (),
    "command": (),
    "env": ("-u", "-C"),
    "exec": ("-a",),
    "flock": ("-w",),
    "mpirun": ("-n", "-np"),
    "nice": ("-n",),
    "nohup": (),
    "setsid": (),
    "stdbuf": ("-i", "-o", "-e"),
    "sudo": ("-u",),
    "time": (),
    "timeout": ("-k", "-s", "--signal", "--kill-after"),
    "uv run": ("--with", "--python", "-p", "--project", "--directory", "--extra"),
    "uvx": ("--from", "--with", "--python", "-p"),
    "conda run": ("-n", "-p"),
}
_SHELLS = ("bash", "sh", "dash")
_COPYING = ("cat", "tee", "sort", "uniq", "head", "tail", "less", "more")
_TRANSFORMING = ("sed", "awk", "tr", "cut", "rev", "base64", "xargs", "jq", "fold", "xxd", "od", "paste", "tac", "nl")
_PYTHON_PRINT = re.compile(
    r"""print\((?:"[^"\n]*", |'[^'\n]*', |dict\()?"""
    r"""os\.(?:(?:environ\[|environ\.get\(|getenv\()["'](\w+)["'][\])]|environ)\)"""
)
_VARIABLE_LINE = re.compile(r"^\w+=", re.MULTILINE)


def unwrapped(words: list[Text], environment: dict[str, Text]) -> tuple[list[Text], dict[str, Text]]:
    """The command that wrappers such as `setsid`, `timeout 5` and `env A=1` start, and its environment."""
    wrapper = next((name for name in (words[0].rpartition("/")[2], " ".join(words[:2])) if name in _WRAPPERS), None)
    if wrapper is None or (wrapper == "command" and {"-v", "-V"} & set(words[1:2])):
        return words, environment
    rest = words[len(wrapper.split()) :]
    while rest and (rest[0].startswith("-") or _VARIABLE_LINE.match(rest[0])):
        name, is_assignment, _ = rest[0].partition("=")
        if is_assignment and name.isidentifier():
            environment = environment | {name: rest[0].cut(len(name) + 1)}
        rest = rest[2 if rest[0] in _WRAPPERS[wrapper] else 1 :]
    rest = rest[1:] if wrapper in ("timeout", "flock") else rest
    return unwrapped(rest, environment) if rest else (words, environment)


def run(shell: Shell, call: ShellCall) -> None:
    program, place, arguments = call.program, call.words[0], call.words[1:]
    operands = [word for word in arguments if not word.startswith("-")]
    if program in _SHELLS:
        _start_shell(shell, call, arguments)
    elif "/" in place and (script := shell.effects.file(place)):
        _start_file(shell, call, script)
    elif program in ("echo", "printf"):
        _echo(shell, call)
    elif program == "printenv" and operands:
        values = [call.environment.get(name, "") for name in operands]
        shell.effects.write(shell.streams.stdout, derived_from(place, *values))
    elif program.startswith("python"):
        _python(shell, call)
    elif program in ("env", "printenv"):
        print_variables(shell, place, list(call.environment))
    elif program in (*_COPYING, *_TRANSFORMING, "grep", "egrep", "envsubst"):
        _filter(shell, call, operands)


def print_variables(shell: Shell, place: Text, names: list[str]) -> None:
    variables = shell.state.variables
    lines = [f"{name}={''.join(variables.get(name, ()))}\n" for name in names or variables]
    shell.effects.write(shell.streams.stdout, place.stand_in("".join(lines)))


def _echo(shell: Shell, call: ShellCall) -> None:
    place, arguments = call.words[0], call.words[1:]
    if call.program == "echo":
        arguments = [word for word in arguments if not re.fullmatch("-[neE]+", word)]
        output = Text.glue([joined(arguments, place), place.stand_in("\n")])
    elif arguments[:1] == ["-v"] and len(arguments) > 1:
        shell.state.variables[str(arguments[1])] = [derived_from(place, *arguments[2:])]
        return
    elif arguments[:1] in (["%s"], ["%s\\n"]):
        output = Text.glue([joined(arguments[1:], place, "\n"), place.stand_in("\n")])
    else:
        holding = next((word for word in arguments if SECRET_MARK.search(word)), place)
        output = derived_from(holding, *arguments)
    shell.effects.write(shell.streams.stdout, output)


def _python(shell: Shell, call: ShellCall) -> None:
    """Only the plainest way in which inline Python prints a variable."""
    for code in filter(None, [*call.words[1:], shell.streams.stdin]):
        for printed in _PYTHON_PRINT.finditer(code):
            values = [call.environment.get(printed[1], "")] if printed[1] else call.environment.values()
            shell.effects.write(shell.streams.stdout, derived_from(code.cut(printed.start()), *values))


def _filter(shell: Shell, call: ShellCall, operands: list[Text]) -> None:
    place = call.words[0]
    read = [] if call.program == "tee" else [shell.effects.file(operand) for operand in operands]
    inputs = [place.stand_in(text) if SECRET_MARK.search(text) else text for text in read if text]
    text = Text.glue(inputs) if inputs else shell.streams.stdin
    if text is None:
        return
    if call.program.endswith("grep"):
        text = _grep(text, call.words, operands)
    elif call.program == "envsubst":
        text = shell.expander.whole(text, "heredoc")
    elif call.program in _TRANSFORMING:
        # Whoever edits a listing of variables is masking or dropping its values.
        is_masking = call.program in ("sed", "awk", "cut") and _VARIABLE_LINE.match(text)
        text = derived_from(place, "" if is_masking else text)
    for path in operands if call.program == "tee" else ():
        shell.effects.write(shell.open(path, append="-a" in call.words), text)
    shell.effects.write(shell.streams.stdout, text)


def _grep(text: Text, words: list[Text], operands: list[Text]) -> Text:
    options = "".join(word for word in words if re.fullmatch("-[a-zA-Z]+", word))
    if set(options) & set("qclL") or ("o" in options and _VARIABLE_LINE.match(text)):
        return derived_from(text)
    lines = text.splitlines()
    if operands and _VARIABLE_LINE.match(text) and is_known(operands[0]):
        # Only the literal parts of the pattern are matched, so that no pattern of the user's is run.
        literals = re.findall(r"\w{2,}", operands[0].upper()) or [""]
        lines = [line for line in lines if any(part in line.split("=")[0] for part in literals) != ("v" in options)]
    return derived_from(text, *lines)


def _start_file(shell: Shell, call: ShellCall, script: Text) -> None:
    shebang = script.partition("\n")[0].split() if script.startswith("#!") else ["sh"]
    if any(word.rpartition("/")[2] in _SHELLS for word in shebang):
        options = [script.stand_in(word) for word in shebang if word.startswith("-")]
        _start_shell(shell, call, [*options, *call.words])


def _start_shell(shell: Shell, call: ShellCall, arguments: list[Text]) -> None:
    state = ShellState.of(call.environment)
    state.tracing = shell.state.child().tracing
    options = ""
    while arguments and arguments[0][:1] in ("-", "+"):
        option, *arguments = arguments
        letters = "" if option.startswith("--") else option
        named = arguments.pop(0) if "o" in letters and arguments else ""
        if option[0] == "-" and ("x" in letters or named == "xtrace"):
            state.tracing = option.at()
        options += letters
    if "c" in options and arguments:
        script, state.variables["@"] = arguments[0], arguments[2:]
    elif "s" in options or not arguments:
        script, state.variables["@"] = shell.streams.stdin or call.words[0].cut(0, 0), arguments
    else:
        script, state.variables["@"] = shell.effects.file(arguments[0]) or call.words[0].cut(0, 0), arguments[1:]
    if script and "n" not in options:
        with shell.subshell(state), shell.using(shell.streams._replace(stdin=None, trace=shell.streams.stderr)):
            shell.run_to_exit(script)
    elif state.tracing:
        shell.effects.unchecked.append((call.words[0].at(), "this traces a script that is not in the config"))
