"""The parts of a score and of a comparison that describe behaviour."""

from dataclasses import dataclass
from typing import Literal, get_args

from nelcraft.stats.estimate import Estimate
from nelcraft.stats.verdict import Verdict

# A sample's cause is the first of these that applies. All but the first and the last are flags of a Sample.
Cause = Literal["failed", "not_a_number", "loop", "cut_off", "empty", "invalid_tool_call", "not_extracted", "other"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
FAULTS = CAUSES[1:-1]
MEASURES = ("output_tokens", "cut_off", "empty", "loop", "invalid_tool_call", "not_extracted", "not_a_number")


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """One run's mean output tokens, and the share of its samples with each fault. Null means not recorded."""

    output_tokens: Estimate | None = None
    cut_off: Estimate | None = None
    empty: Estimate | None = None
    loop: Estimate | None = None
    invalid_tool_call: Estimate | None = None
    not_extracted: Estimate | None = None
    not_a_number: Estimate | None = None


@dataclass(frozen=True)
class Change:
    """One measure on both sides, over the tasks for which both record it."""

    baseline: float
    candidate: float
    delta: Estimate


@dataclass(frozen=True, kw_only=True)
class AnswersChanged:
    """The chance that two responses to one task give different answers."""

    # "answer" compares the extracted answers. Where there are none, "score" compares right with wrong.
    basis: Literal["answer", "score"]
    # One response from each side.
    share: Estimate
    # Two responses from the baseline, which shows what sampling alone does. Null unless most tasks have them.
    between_baseline_repeats: Estimate | None


@dataclass(frozen=True)
class Lengths:
    """A histogram of output tokens. Bin i counts the samples from edges[i] up to, but not including, edges[i + 1]."""

    edges: tuple[int, ...]
    baseline: tuple[int, ...]
    candidate: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class BehaviourComparison:
    """Mean output tokens and the share of samples with each fault. Null means that a side does not record it."""

    output_tokens: Change | None = None
    cut_off: Change | None = None
    empty: Change | None = None
    loop: Change | None = None
    invalid_tool_call: Change | None = None
    not_extracted: Change | None = None
    not_a_number: Change | None = None
    # The candidate's mean output tokens over the baseline's, minus 1.
    token_growth: Estimate | None = None
    answers_changed: AnswersChanged | None = None
    lengths: Lengths | None = None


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
class Attempt:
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
    baseline: Attempt
    candidate: Attempt
