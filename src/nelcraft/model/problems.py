"""Problems that either stop a number from being used, or only qualify it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from nelcraft.base.documents import Problem
from nelcraft.base.wording import some_of


@dataclass(frozen=True)
class RunProblem(Problem):
    """An error stands in the way of the result. A warning qualifies it."""

    severity: Literal["error", "warning"] = "error"


UNKNOWN = math.inf


@dataclass(frozen=True, kw_only=True)
class Doubt(RunProblem):
    """A warning of something that may have moved a score. A PASS must hold even if it favoured the candidate.

    The sizes say how much better or worse the score may look than it is, in points divided by 100.
    """

    severity: Literal["error", "warning"] = field(default="warning", kw_only=False)
    may_raise: float = 0
    may_lower: float = 0
    # Whether it does no harm to a comparison when both sides have as much of it.
    cancels: bool = True


def plain(problems: Iterable[RunProblem]) -> list[RunProblem]:
    """As a result shows them, each once."""
    shown = (RunProblem(each.code, each.message, each.file, each.line, each.severity) for each in problems)
    return list(dict.fromkeys(shown))


def warning(code: str, message: str, file: str | None = None, line: int | None = None) -> RunProblem:
    return RunProblem(code, message, file, line, "warning")


def has_error(problems: Iterable[RunProblem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def labelled(problems: Mapping[str, Iterable[RunProblem]]) -> tuple[RunProblem, ...]:
    """Each message starts with what it is about. A problem that several have is given once, with their names."""
    having: dict[tuple[str, str, str], tuple[RunProblem, list[str]]] = {}
    for label, some in problems.items():
        for problem in some:
            having.setdefault((problem.code, problem.severity, problem.message), (problem, []))[1].append(label)
    return tuple(
        replace(problem, message=f"{some_of(labels)}: {problem.message}") for problem, labels in having.values()
    )
