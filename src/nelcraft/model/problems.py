"""Problems that either stop a number from being used, or only qualify it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from nelcraft.documents import Problem


@dataclass(frozen=True)
class RunProblem(Problem):
    """An error stands in the way of the result. A warning qualifies it."""

    severity: Literal["error", "warning"] = "error"


def warning(code: str, message: str, file: str | None = None, line: int | None = None) -> RunProblem:
    return RunProblem(code, message, file, line, "warning")


def has_error(problems: Iterable[RunProblem]) -> bool:
    return any(problem.severity == "error" for problem in problems)
