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


class Complaint(NamedTuple):
    code: int
    level: str
    offset: int
    message: str


@cache
def _program() -> str | None:
    return shutil.which("shellcheck", path=sysconfig.get_path("scripts")) or shutil.which("shellcheck")


def shellcheck(scripts: Sequence[str]) -> list[list[Complaint] | None]:
    """The errors and warnings of each script; None where shellcheck is missing, or fails."""
    distinct = list(dict.fromkeys(map(str, scripts)))
    with ThreadPoolExecutor(4) as pool:
        complaints = dict(zip(distinct, pool.map(_complaints, distinct), strict=True))
    return [complaints[script] for script in scripts]


@lru_cache(maxsize=256)
def _complaints(script: str) -> list[Complaint] | None:
    if (program := _program()) is None:
        return None
    command = [program, "--norc", "--shell=bash", "--severity=warning", "--format=json1", "-"]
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
        Complaint(
            comment["code"],
            comment["level"],
            sum(len(line) + 1 for line in lines[: comment["line"] - 1]) + comment["column"] - 1,
            comment["message"],
        )
        for comment in comments
    ]
