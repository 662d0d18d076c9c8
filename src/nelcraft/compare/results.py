"""The result of a comparison."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from nelcraft.documents import Document
from nelcraft.model.problems import RunProblem
from nelcraft.runs.estimates import Group
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Verdict

# Why two runs cannot be compared. Each is a problem's code, and a value of --allow.
Reason = Literal[
    "unequal-coverage",
    "incomplete-run",
    "other-tasks",
    "other-mode",
    "other-anchors",
    "other-judge",
    "other-gym",
    "other-sampling",
    "rehearsal-against-real",
]
REASONS: tuple[Reason, ...] = get_args(Reason)

_NONE = Estimate()


@dataclass(frozen=True, kw_only=True)
class SideSummary:
    """One run, or several pooled."""

    runs: tuple[str, ...]
    # Of the first run's rollouts or summary.
    folder: str
    mode: str
    model: str | None
    agent: str | None
    gym: str | None


@dataclass(frozen=True, kw_only=True)
class TaskCounts:
    """Paired tasks were scored on both sides, and are identical or flipped. The others are masked or missing."""

    paired: int
    identical: int
    flipped: int
    masked: int
    missing: int
    # The flipped ones: down, up, and either way where the losing side's agent had an error.
    regressed: int
    improved: int
    agent_errors: int


@dataclass(frozen=True, kw_only=True)
class Flip:
    """A task whose mean reward differs. The evidence is from the losing side's worst repeat."""

    task: str
    sector: str | None
    occupation: str | None
    baseline: float
    candidate: float
    delta: float
    direction: Literal["regressed", "improved"]
    repeat: int
    agent_error: str | None
    evidence_source: str | None
    evidence: str | None
    baseline_deliverables: str | None
    candidate_deliverables: str | None


@dataclass(frozen=True)
class SharedMetric:
    """Another figure that both sides have. One that is only in their summaries has no interval."""

    name: str
    baseline: float
    candidate: float
    delta: Estimate


@dataclass(frozen=True)
class RepeatsNeeded:
    """Repeats of each task, on each side, that would decide if the difference stayed as it is."""

    # Null when no number would.
    repeats: int | None
    # Without repeats to learn from, all the spread is taken for noise, which is the best case.
    best_case: bool


@dataclass(frozen=True, kw_only=True)
class BenchmarkComparison:
    """One benchmark of a suite, in its own unit. A pair is the baseline's figure, then the candidate's."""

    name: str
    verdict: Verdict | None
    metric: str | None = None
    scale: tuple[int, int] | None = None
    margin: float | None = None
    baseline: Estimate = _NONE
    candidate: Estimate = _NONE
    delta: Estimate = _NONE
    # False where there were only summaries.
    paired: bool = False
    runs: tuple[int, int] = (0, 0)
    cut_off: tuple[float | None, float | None] = (None, None)
    # Of a task whose headline is not known.
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One candidate against the baseline. Scores are over the paired tasks, on the scale that `metric` names."""

    candidate: SideSummary
    verdict: Verdict | None = None
    rehearsal: bool = False
    metric: str
    baseline_score: Estimate = _NONE
    candidate_score: Estimate = _NONE
    delta: Estimate = _NONE
    method: Literal["paired t", "Tango", "Elo sandwich"] | None = None
    relative_change: float | None = None
    repeats_needed: RepeatsNeeded | None = None
    key: str | None = None
    tasks: TaskCounts
    # The reasons for INVALID that applied and were overridden.
    allowed: tuple[str, ...] = ()
    # The reasons that could not be ruled out, as the runs' files do not tell.
    unchecked: tuple[str, ...] = ()
    problems: tuple[RunProblem, ...] = ()
    metrics: tuple[SharedMetric, ...] = ()
    sectors: tuple[Group, ...] = ()
    # The worst regression comes first.
    flips: tuple[Flip, ...] = ()
    masked_tasks: tuple[str, ...] = ()
    missing_tasks: tuple[str, ...] = ()
    # For the metric `suite`. The verdict above is then on the whole, and the tasks are GDPVal's.
    benchmarks: tuple[BenchmarkComparison, ...] = ()
    margin_points: float | None = None


@dataclass(frozen=True, kw_only=True)
class CompareResult(Document):
    """Each candidate against the baseline. A difference is the candidate's figure minus the baseline's."""

    command: str
    versions: dict[str, str]
    rehearsal: bool
    margin: float | None
    baseline: SideSummary
    candidates: tuple[Comparison, ...]
    reports: tuple[str, ...] = ()
