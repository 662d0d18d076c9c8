"""Problems that either stop a number from being used, or only qualify it."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from nelcraft.documents import Problem
from nelcraft.redaction import redact, secret_values


@dataclass(frozen=True)
class RunProblem(Problem):
    """An error stands in the way of the result. A warning qualifies it."""

    severity: Literal["error", "warning"] = "error"


def warning(code: str, message: str, file: str | None = None, line: int | None = None) -> RunProblem:
    return RunProblem(code, message, file, line, "warning")


def has_error(problems: Iterable[RunProblem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def without_keys(text: str) -> str:
    """A server's error may quote its key, which need not look like one. The user's variables know it."""
    return redact(text, _keys_in_environment())


@functools.cache
def _keys_in_environment() -> list[str]:
    return secret_values(os.environ)


def one_line(text: str, length: int = 60) -> str:
    """A name from a run cannot start a line of its own."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def excerpt(text: object, length: int = 160) -> str:
    """Text from a run as part of a message: one short line with no key in it."""
    return one_line(without_keys(str(text)[: length + 1000]), length)


def some_of(names: Iterable[object], shown: int = 3, length: int = 80) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - shown:,} more" if len(distinct) > shown else ""
    return ", ".join(excerpt(name, length) for name in distinct[:shown]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
