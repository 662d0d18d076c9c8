"""The result of a comparison."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from nelcraft.analysis.behaviour import BehaviourComparison, Cause
from nelcraft.analysis.provenance import SettingDifference
from nelcraft.analysis.score.estimates import Breakdown, Group
from nelcraft.base.documents import Document
from nelcraft.model.drift import CandidateDrift
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import AGREEMENT
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Verdict

# What stands in the way of a PASS. Each is a problem's code, and a value of --allow.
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
    "other-setup",
    "other-scale",
    "broken-run",
    "same-run",
    "same-checkpoint",
    "mixed-runs",
    "not-exercised",
    # These leave the runs comparable, but may hide a loss.
    "baseline-damaged",
    "baseline-not-extracted",
    "mostly-damaged",
    "prompt-too-long",
    "baseline-too-low",
    "replayed-responses",
    "no-reasoning",
    "summary-disagrees",
    "tests-timed-out",
    "reference-failed",
    "duplicate-rows",
    "unreadable-config",
    "out-of-turns",
    "judge-score-out-of-range",
    "imputed-losses",
    "ties-without-verdict",
    "elo-is-a-bound",
    "other-final-references",
]
REASONS: tuple[Reason, ...] = get_args(Reason)
# Of one benchmark's changed, masked or missing tasks. The counts are always complete.
MOST_LISTED = 10_000
Preference = Literal["size", "speed"]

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
    # What the tables and `recommended` call the model.
    name: str | None = None
    in_study: bool = False


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What it takes to serve a model. Whatever is null was not measured, or not fairly."""

    # Of the files of its weights.
    size_bytes: int | None = None
    # Output tokens of one request at a time, under a load that is the same for all models.
    tokens_per_second: float | None = None
    seconds_to_first_token: float | None = None
    timed_on: str | None = None
    no_speed_because: Literal["shared", "busy", "failed", "other-hardware"] | None = None


@dataclass(frozen=True)
class Choice:
    """How the candidates were ranked, and why the search for a better one ended."""

    preferred: Preference
    # Null for the user's order.
    by: Preference | None
    # The candidate without a verdict that ended the search, and the better ones behind it that have a PASS.
    undecided: str | None
    passed_over: tuple[str, ...]


@dataclass(frozen=True)
class WeakSpot:
    """A slice of the tasks that lost more than the others, after a correction for the number of slices."""

    # "benchmark", "prompt length", or a field of the tasks.
    by: str
    name: str
    # Only where several benchmarks are compared.
    benchmark: str | None
    tasks: int
    # In points divided by 100.
    gain: Estimate = _NONE
    gain_elsewhere: Estimate = _NONE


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


@dataclass(frozen=True)
class LossByCause:
    """The difference in score, split by how the responses went. The parts add up to it, so a loss is negative."""

    loop: float
    cut_off: float
    empty: float
    invalid_tool_call: float
    other: float
    not_extracted: float = 0
    not_a_number: float = 0
    # Errors of the server, the judge, the network or the sandbox that the harness scored.
    failed: float = 0


@dataclass(frozen=True)
class GrowthCheck:
    """The limit on the growth of output tokens, and the two verdicts that the final one is made of."""

    limit: float
    verdict: Verdict
    verdict_on_score: Verdict | None


@dataclass(frozen=True, kw_only=True)
class ShownReply:
    """One side's response to a task. Long text is shortened in the middle."""

    score: float
    response: str | None
    # What the harness extracted from the response.
    answer: str | None
    faults: tuple[Cause, ...]
    output_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class Example:
    """A task as a reader needs it: the losing side's worst response beside the other side's best."""

    question: str | None
    expected: str | None
    baseline: ShownReply
    candidate: ShownReply


@dataclass(frozen=True, kw_only=True)
class Flip:
    """A task whose mean reward differs. The faults and the evidence are from the losing side's worst repeat."""

    task: str
    # Only where several benchmarks are compared.
    benchmark: str | None = None
    sector: str | None
    occupation: str | None
    baseline: float
    candidate: float
    delta: float
    direction: Literal["regressed", "improved"]
    repeat: int
    faults: tuple[Cause, ...] = ()
    agent_error: str | None
    evidence_source: str | None
    evidence: str | None
    baseline_deliverables: str | None
    candidate_deliverables: str | None
    # The question and both responses, only for the few tasks that the reports show.
    example: Example | None = None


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
    # The rollouts that this adds to the baseline, and to the candidate. In a study, `extension` gives the cost.
    more_rollouts: tuple[int, int] | None = None


@dataclass(frozen=True, kw_only=True)
class Extension:
    """The cheapest way to go on with a study that is likely to end in PASS or FAIL."""

    # The new totals, by benchmark. It takes more tasks only where repeats would not do.
    repeats: dict[str, int] = field(default_factory=dict)
    tasks: dict[str, int] = field(default_factory=dict)
    # The most that it adds for each model.
    rollouts: int
    chance: float
    # With few or no repeats to learn from, as much of the spread as may be is taken for noise.
    best_case: bool = False
    # With `tasks`, to be run once they are in their files.
    command: str = ""


@dataclass(frozen=True, kw_only=True)
class BenchmarkComparison:
    """One benchmark, in its own unit. A pair is the baseline's figure, then the candidate's."""

    name: str
    verdict: Verdict | None
    metric: str | None = None
    scale: tuple[int, int] | None = None
    lower_is_better: bool = False
    # The largest loss that passes for this benchmark: the cap if there is one, or else the margin.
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
    # The other figures that --metric can choose.
    other_metrics: tuple[str, ...] = ()
    tasks: int = 0
    # False where another row holds the same tasks, so that this one is left out of the overall verdict.
    counted: bool = True
    # That other row, if it is a group that this one belongs to.
    part_of: str | None = None
    # The baseline scores too low for a loss to show. The benchmark can FAIL, but is not part of the mean or a PASS.
    left_out: bool = False
    stopped_early: bool = False
    behaviour: BehaviourComparison | None = None
    loss_by_cause: LossByCause | None = None
    # The main cause of a loss and the next step, in a sentence or two.
    explanation: str | None = None
    # Only with a limit on the growth of output tokens.
    growth_check: GrowthCheck | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison(Footprint):
    """One candidate against the baseline. Scores are over the paired tasks.

    With one benchmark, the figures repeat its row, in its own unit. With several, `metric` is `suite`, `delta` is
    their mean gain in points divided by 100, and the others are totals or null.
    """

    candidate: SideSummary
    verdict: Verdict | None = None
    # For INCONCLUSIVE: the codes of the problems that keep it from being a PASS.
    no_pass_because: tuple[str, ...] = ()
    rehearsal: bool = False
    metric: str
    scale: tuple[int, int] | None = None
    lower_is_better: bool = False
    other_metrics: tuple[str, ...] = ()
    # For one benchmark: the margin in the unit of `metric`.
    margin: float | None = None
    stopped_early: bool = False
    baseline_score: Estimate = _NONE
    candidate_score: Estimate = _NONE
    delta: Estimate = _NONE
    method: Literal["paired t", "Tango", "Elo sandwich"] | None = None
    relative_change: float | None = None
    repeats_needed: RepeatsNeeded | None = None
    # Only in a study.
    extension: Extension | None = None
    key: str | None = None
    tasks: TaskCounts
    # The values of --allow that applied.
    allowed: tuple[str, ...] = ()
    # All that a run does not record, in words.
    not_checked: tuple[str, ...] = ()
    # Differences of the server's image, engine and flags. They do not change the verdict.
    server_differences: tuple[SettingDifference, ...] = ()
    problems: tuple[RunProblem, ...] = ()
    metrics: tuple[SharedMetric, ...] = ()
    sectors: tuple[Group, ...] = ()
    # The difference for each value of the fields that --by names, with the worst first.
    breakdowns: tuple[Breakdown, ...] = ()
    # The same by prompt length and by the tasks' own categories, and the slices that stand out.
    slices: tuple[Breakdown, ...] = ()
    weak_spots: tuple[WeakSpot, ...] = ()
    # With several benchmarks, the behaviour is over all their tasks, and the causes split their mean.
    behaviour: BehaviourComparison | None = None
    loss_by_cause: LossByCause | None = None
    # The main cause of a loss and the next step, in a sentence or two.
    explanation: str | None = None
    # Only with a limit on the growth of output tokens.
    growth_check: GrowthCheck | None = None
    # The worst regression comes first.
    flips: tuple[Flip, ...] = ()
    masked_tasks: tuple[str, ...] = ()
    missing_tasks: tuple[str, ...] = ()
    benchmarks: tuple[BenchmarkComparison, ...] = ()
    margin_points: float | None = None
    # With a cap and several benchmarks: the cap, and the verdict on their mean.
    cap_points: float | None = None
    mean_verdict: Verdict | None = None
    # Null unless it was measured.
    drift: CandidateDrift | None = None

    @property
    def is_agreement(self) -> bool:
        """Whether none of its tasks has an answer, so that it shows changes and no losses."""
        return bool(self.benchmarks) and all(each.metric == AGREEMENT for each in self.benchmarks)


@dataclass(frozen=True, kw_only=True)
class CompareResult(Document):
    """Each candidate against the baseline. A difference is the candidate's figure minus the baseline's."""

    command: str
    versions: dict[str, str]
    rehearsal: bool
    margin: float | None
    cap: float | None = None
    baseline: SideSummary
    candidates: tuple[Comparison, ...]
    baseline_footprint: Footprint = Footprint()
    # The name of the candidate to ship, if one qualifies. `choice` is null without a margin.
    recommended: str | None = None
    choice: Choice | None = None
    # By benchmark: the baseline's settings that a published score must name.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    # Of a study: its path, and its file without the site and without the folders of its models and tasks.
    study: str | None = None
    study_file: str | None = None
    reports: tuple[str, ...] = ()
