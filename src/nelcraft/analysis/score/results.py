"""The result of scoring."""

from dataclasses import dataclass, field
from typing import Literal

from nelcraft.analysis.behaviour.results import Behaviour
from nelcraft.base.documents import Document
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Mode, RolloutCounts, VoteCounts
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.rewards import Posterior
from nelcraft.stats.verdict import Verdict

# The spread between runs, the harness's own error, the largest that so many questions allow, or the samples.
ErrorSource = Literal["runs", "harness", "bound", "rollouts"]


@dataclass(frozen=True)
class Score:
    """The headline: mean_reward, normalized_elo, win_rate for a head-to-head run, or the benchmark's own figure."""

    name: str
    value: float | None
    ci95: tuple[float, float] | None = None
    # Where the score would end if every missing sample got the lowest, or the highest, score.
    open_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Group:
    name: str
    tasks: int
    value: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class Breakdown:
    """One metric for each value of one field. It has no groups when the tasks lack that field."""

    by: str
    metric: str
    groups: tuple[Group, ...]
    # Only where there are several.
    benchmark: str | None = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkScore:
    """Without a known headline, `metric` and `value` are null and `metrics` has all that the job wrote."""

    name: str
    jobs: tuple[str, ...]
    reportable: bool = False
    metric: str | None = None
    scale: tuple[int, int] | None = None
    lower_is_better: bool = False
    value: float | None = None
    ci95: tuple[float, float] | None = None
    standard_error: float | None = None
    error_from: ErrorSource | None = None
    questions: int | None = None
    repeats: int | None = None
    runs: int = 0
    responses: int | None = None
    # The share of the responses that ended at the token limit.
    cut_off: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    # The other figures that --metric can choose.
    other_metrics: tuple[str, ...] = ()
    # The group whose row includes this one's tasks.
    part_of: str | None = None
    behaviour: Behaviour | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Document):
    """A score that is not `reportable` is provisional, and the errors among `problems` say why."""

    run: str
    mode: Mode | Literal["summary"]
    reportable: bool
    rehearsal: bool
    head_to_head: bool = False
    score: Score
    # The other figures that --metric can choose.
    other_metrics: tuple[str, ...] = ()
    elo: Estimate | None = None
    elo_difference: Estimate | None = None
    margin: float | None = None
    verdict: Verdict | None = None
    bayes: Posterior | None = None
    agent: str | None = None
    final_stage: int | None = None
    tasks: int | None = None
    coverage: float | None = None
    rollouts: RolloutCounts | None = None
    votes: VoteCounts | None = None
    behaviour: Behaviour | None = None
    breakdowns: tuple[Breakdown, ...] = ()
    # For several benchmarks, or a job of the suite. With several, `score` has no value, as their scales differ.
    benchmarks: tuple[BenchmarkScore, ...] = ()
    problems: tuple[RunProblem, ...] = ()
