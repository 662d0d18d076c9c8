"""What a log line can mean."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

# Who wrote a line. "gym" is any other server of Gym's, and "worker" a Ray worker, which also prints transcripts.
LogSource = Literal["client", "gym", "judge", "policy", "worker", "slurm", "model", "export"]


class Weight(Enum):
    LASTING = auto()  # an error even when every row is scored
    FATAL = auto()  # an error at once, unless the run ends whole
    CAUSE = auto()  # an error once rows are lost or the job fails; until then, Gym may recover
    CRASH = auto()  # explains a failed job
    SYMPTOM = auto()  # explains lost rows or a failed job when nothing above does
    NOTICE = auto()  # a warning


class Mark(Enum):
    """A line that is no fault: it says how far the job has come."""

    COLLECTING = auto()
    SERVER_START = auto()
    ENDPOINT_AWAITED = auto()
    STILL_WAITING = auto()
    SANDBOX = auto()
    REASONED = auto()
    TOOL_CALLED = auto()
    JUDGE_ONLY = auto()
    JUDGE_RETRY = auto()
    RAY_TRACEBACK = auto()
    RESUMED = auto()
    NOTHING_TO_RUN = auto()
    GYM_FINISHED = auto()
    EVALUATOR_FAILED = auto()
    CUT_OFF = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()
    STEP_STOPPED = auto()
    STEP_FAILED = auto()
    NOT_AN_ATTEMPT = auto()
    EXPORTED = auto()


@dataclass(frozen=True)
class LoggedFault:
    code: str
    weight: Weight
    # May name {server}, {quote} (the line), {following} (the next), {context} (both and one more) and
    # the pattern's groups.
    message: str


@dataclass(frozen=True, eq=False)
class Signature:
    sources: tuple[LogSource, ...]
    pattern: re.Pattern[str]
    meaning: Mark | LoggedFault


def mark(sources: tuple[LogSource, ...], pattern: str, meaning: Mark) -> Signature:
    return Signature(sources, re.compile(pattern), meaning)


def fault(sources: tuple[LogSource, ...], pattern: str, code: str, weight: Weight, message: str) -> Signature:
    return Signature(sources, re.compile(pattern), LoggedFault(code, weight, message))


EXCEPTION = r"[\w.]*(?:Error|Exception)(?:: |$)"
