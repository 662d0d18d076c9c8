"""Mistakes in the scripts themselves, as shellcheck and the simulated shell find them."""

import json
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import NamedTuple

from nelcraft.base.wording import excerpt
from nelcraft.config.text import Text, is_known
from nelcraft.launcher.lint.findings import Severity
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, rule
from nelcraft.launcher.lint.shell.state import MAYBE, Effects, ShellCall, without_marks
from nelcraft.launcher.lint.shell.syntax import parse

# The checks of shellcheck 0.11 for bash, of syntax and of meaning. It gives each new check the next free number.
_CLASSIFIED = {*range(1000, 1146), *range(2000, 2336)}
_LEFT_OUT = {
    *(2050, 2078, 2157, 2194, 2043, 2041, 2193, 2170),  # constants, which is what rendered parameters look like
    *(1090, 1091, 2034, 2154, 2153, 2120),  # the scripts of a job share variables and files
    *(1083, 2102, 2140, 2054, 2191, 2027, 2125, 2089, 2090, 2215, 2276),  # overrides, which Hydra's parser checks
    *(2046, 2048, 2068, 2145, 2206, 2207, 2155, 2164, 2064, 2010, 2011, 2044, 2166, 2124),  # style, in a job script
}
_OWN_PROCESSES = re.compile(r"-\w*[PsgF]\d*|--(?:parent|session|pgroup|pidfile)\b.*")
_ARCHITECTURE = re.compile(r"(?<![a-z])(?:x86[_-]64|amd64|aarch64|arm64|linux[_-]x?64)(?![a-z0-9])", re.IGNORECASE)
_ASKS_ARCHITECTURE = re.compile(r"uname -[mpi]|--print-architecture|\$\(arch\)|\$\{?(?:HOSTTYPE|MACHTYPE)")
_TESTS_ARCHITECTURE = re.compile(
    rf"""(?im)^.*(?:\s(?:=[=~]?|!=|grep -\w+)\s+["'*]*{_ARCHITECTURE.pattern}|{_ARCHITECTURE.pattern}["'*]*[|)]).*$"""
)
_INSTALLERS = re.compile(r"wget|curl|apt(?:-get)?|dpkg|rpm|yum|dnf|pip3?|uv|python[\d.]*|conda|(?:micro)?mamba")
_SHELLCHECK_SECONDS = 20
# A config with a longer script does not fit into the job's command line anyway.
_LONGEST_SCRIPT = 100_000
# shellcheck's data-flow analysis needs gigabytes for a thousand commands and assignments.
_MOST_STEPS_FOR_DATA_FLOW = 300


class ShellcheckComment(NamedTuple):
    code: int
    level: str
    offset: int
    message: str


@rule("shellcheck", "error", "evaluation")
def shellcheck_complaint(linted: LintedConfig) -> Iterator[Hit]:
    """Lint runs shellcheck on every script as the job will see it, including the scripts that a job writes and then
    starts. shellcheck's warnings stay warnings, and its style advice is left out. A check that is newer than
    shellcheck 0.11 gives only a note, so that an upgrade does not fail a config. `# shellcheck disable=` comments work.

    Before:
        pre_cmd: if [ -d /cache ]; then echo warm
    After:
        pre_cmd: if [ -d /cache ]; then echo warm; fi
    """
    scripts = [script for script in linted.scripts if script.origin().verbatim or "\n" in script]
    for script, complaints in zip(scripts, _shellcheck(scripts), strict=True):
        if complaints is None:
            message = "shellcheck did not run on this script"
            fix = "put shellcheck on PATH, and keep a script under 100,000 characters"
            yield Hit(script.at(), message, fix, severity="note")
        for complaint in _worth_reporting(complaints or []):
            message = f"{complaint.message} (SC{complaint.code})"
            yield Hit(script.at(complaint.offset), message, severity=_severity(complaint))


def _shellcheck(scripts: Sequence[str]) -> list[list[ShellcheckComment] | None]:
    """The errors and warnings of each script; None where shellcheck is missing, or fails."""
    distinct = list(dict.fromkeys(map(str, scripts)))
    with ThreadPoolExecutor(4) as pool:
        complaints = dict(zip(distinct, pool.map(_complaints, distinct), strict=True))
    return [complaints[script] for script in scripts]


@cache
def _shellcheck_program() -> str | None:
    return shutil.which("shellcheck", path=sysconfig.get_path("scripts")) or shutil.which("shellcheck")


@lru_cache(maxsize=256)
def _complaints(script: str) -> list[ShellcheckComment] | None:
    if (program := _shellcheck_program()) is None:
        return None
    command = [program, "--norc", "--shell=bash", "--severity=warning", "--format=json1", "-"]
    if len(script) > _LONGEST_SCRIPT:
        return None
    if sum(map(script.count, "\n;&|=")) > _MOST_STEPS_FOR_DATA_FLOW:
        command.insert(1, "--extended-analysis=false")
    try:
        data = script.encode(errors="replace")
        done = subprocess.run(
            command, input=data, capture_output=True, env={"LC_ALL": "C.UTF-8"}, timeout=_SHELLCHECK_SECONDS
        )
        comments = json.loads(done.stdout)["comments"]
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    lines = script.split("\n")
    return [
        ShellcheckComment(
            comment["code"],
            comment["level"],
            sum(len(line) + 1 for line in lines[: comment["line"] - 1]) + comment["column"] - 1,
            comment["message"],
        )
        for comment in comments
    ]


def _severity(complaint: ShellcheckComment) -> Severity:
    if complaint.code not in _CLASSIFIED:
        return "note"
    return "error" if complaint.level == "error" else "warning"


def _worth_reporting(complaints: list[ShellcheckComment]) -> list[ShellcheckComment]:
    kept = [complaint for complaint in complaints if complaint.code not in _LEFT_OUT]
    # When it cannot parse a script, shellcheck describes the one fault several times.
    if any(complaint.code in (1072, 1073) for complaint in kept):
        errors = [complaint for complaint in kept if _severity(complaint) == "error"]
        return [min(errors, key=lambda complaint: (complaint.code in (1072, 1073), complaint.code == 1072))]
    return kept


@rule("unquoted-data", "error", GYM_BLOCK)
def unquoted_data(linted: LintedConfig) -> Iterator[Hit]:
    """Unless the whole value is quoted, bash expands `{a,b}` into two words, removes the quotes inside JSON, and
    ends the command at the `&` of a URL.

    Before:
        overrides: ++labels={team:evals,tier:1}
    After:
        overrides: ++labels='{team:evals,tier:1}'
    """
    fix = "put the value in single quotes"
    expanded = [word for effects in linted.effects for word in effects.expanded_braces]
    for word in expanded:
        yield Hit(word.at(), "the shell expands these braces into several arguments", fix)
    for script in linted.scripts:
        for operator in parse(script).find(";", "&", "|", ">", "<"):
            around = script[max(operator.start - 300, 0) : operator.end + 1]
            if re.search(r"\s\+\+?[\w.]+=\S*\w$", around):
                yield Hit(operator.text.at(), f"the shell ends the argument at this `{operator.kind}`", fix)
    lines = {word.at()[:2] for word in expanded}
    for command in linted.server_commands:
        for flag, values in command.flags.items():
            if values and _is_broken_json(values[0]) and values[0].at()[:2] not in lines:
                message = f"the value of `--{flag}` is not JSON after the shell has removed its quotes"
                yield Hit(values[0].at(), message, fix)


def _is_broken_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return is_known(text) and bool(re.match(r"""\{\s*["']?\w+["']?:""", text))
    return False


@rule("job-exits", "error", "evaluation")
def job_exits(linted: LintedConfig) -> Iterator[Hit]:
    """With these settings, every path through a script reaches an `exit` with an error status. Usually one of the job's
    own checks rejects a value, which you would otherwise learn after the server has started.

    Before:
        pre_cmd: |
          [ "$HF_HOME" = /cache/huggingface ] || { echo "HF_HOME is wrong"; exit 1; }
    After:
        pre_cmd: |
          [ "$HF_HOME" = /cache/hf ] || { echo "HF_HOME is wrong"; exit 1; }
    """
    for command, said in (failure for effects in linted.effects for failure in effects.failures):
        if linted.is_complete and not linted.template:
            reason = f": {excerpt(without_marks(said))}" if said else ""
            yield Hit(command.at(), f"with these settings the job always stops here{reason}", "change the setting")


@rule("kill-by-name", "warning", "evaluation")
def kill_by_name(linted: LintedConfig) -> Iterator[Hit]:
    """A container on Slurm sees all of your processes on the node. Killing by name, or by a process id that is stored
    under a fixed name in /tmp, also kills your other jobs there.

    Before:
        post_cmd: pkill -f raylet
    After:
        post_cmd: pkill -P $$
    """
    fix = "start the program with `setsid`, keep `$!` in a variable, and end that session"
    for container in linted.containers:
        for call in container.effects.calls:
            if _kills_by_name(call, container.effects):
                yield Hit(call.words[0].at(), "killing by name also kills your other jobs on this node", fix)
        for path, sink in container.effects.files.items():
            if (
                sink.parts
                and is_known(path)
                and re.fullmatch(r"/(?:tmp|var/tmp|dev/shm)/.*(?<![a-z])(?:pid|pgid).*", path)
            ):
                yield Hit(sink.parts[0].at(), f"your other jobs on this node also keep their process id in {path}", fix)


def _kills_by_name(call: ShellCall, effects: Effects) -> bool:
    if any(map(_OWN_PROCESSES.fullmatch, call.words[1:])) and call.program != "killall":
        return False
    if call.program in ("pgrep", "pidof") or (
        call.program == "ps" and re.search(r"\baux|-e|-A|-C|-u", " ".join(call.words))
    ):
        line = call.words[0].at().line
        later = effects.calls[effects.calls.index(call) :]
        killers = (other for other in later if "kill" in other.words[:4] and "-0" not in other.words)
        return any(abs(killer.words[0].at().line - line) <= 2 for killer in killers)
    is_subcommand = (call.program, *call.words[1:2]) in (("ray", "stop"), ("fuser", "-k"))
    return is_subcommand or (call.program in ("pkill", "killall") and "-0" not in call.words)


@rule("one-architecture", "warning", "evaluation")
def one_architecture(linted: LintedConfig) -> Iterator[Hit]:
    """GPU nodes can be x86_64 or aarch64, and a package that is built for one of them fails on the other. A package
    that the script chooses by `uname -m` is fine.

    Before:
        pre_cmd: curl -fsSLO https://files.example.com/tool_amd64.deb
    After:
        pre_cmd: curl -fsSLO "https://files.example.com/tool_$(dpkg --print-architecture).deb"
    """
    for effects in linted.effects:
        scripts = "\n".join(effects.scripts)
        tests = _TESTS_ARCHITECTURE.findall(scripts) if _ASKS_ARCHITECTURE.search(scripts) else []
        is_guarded = any(re.search(r"\b(?:exit|fail|die)\b", test) for test in tests)
        named: dict[str, Text] = {}
        for call in effects.calls:
            for word in call.words if _INSTALLERS.fullmatch(call.program) else ():
                is_chosen = tests and (is_guarded or call.is_conditional or MAYBE in word)
                if (found := _ARCHITECTURE.search(word)) and not is_chosen:
                    named.setdefault(word.rpartition("/")[2], word.cut(*found.span()))
        for name in named.values():
            yield Hit(name.at(), f"this package is for {name} only", "choose the package by `uname -m`")
