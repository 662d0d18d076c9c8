"""Running shellcheck on a script, which it gets on standard input."""

import json
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import NamedTuple

TIMEOUT_SECONDS = 20
# A config with a longer script does not fit into the job's command line anyway.
MAX_SCRIPT_LENGTH = 100_000
# shellcheck's data-flow analysis needs gigabytes for a thousand commands and assignments.
_MOST_STEPS_FOR_DATA_FLOW = 300


class ShellcheckComment(NamedTuple):
    code: int
    level: str
    offset: int
    message: str


@cache
def _program() -> str | None:
    return shutil.which("shellcheck", path=sysconfig.get_path("scripts")) or shutil.which("shellcheck")


def shellcheck(scripts: Sequence[str]) -> list[list[ShellcheckComment] | None]:
    """The errors and warnings of each script; None where shellcheck is missing, or fails."""
    distinct = list(dict.fromkeys(map(str, scripts)))
    with ThreadPoolExecutor(4) as pool:
        complaints = dict(zip(distinct, pool.map(_complaints, distinct), strict=True))
    return [complaints[script] for script in scripts]


@lru_cache(maxsize=256)
def _complaints(script: str) -> list[ShellcheckComment] | None:
    if (program := _program()) is None:
        return None
    command = [program, "--norc", "--shell=bash", "--severity=warning", "--format=json1", "-"]
    if len(script) > MAX_SCRIPT_LENGTH:
        return None
    if sum(map(script.count, "\n;&|=")) > _MOST_STEPS_FOR_DATA_FLOW:
        command.insert(1, "--extended-analysis=false")
    try:
        data = script.encode(errors="replace")
        done = subprocess.run(
            command, input=data, capture_output=True, env={"LC_ALL": "C.UTF-8"}, timeout=TIMEOUT_SECONDS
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
