"""One attempt at one task, its text, and the ways to tell which task it belongs to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from nelcraft.stats.elo import Matchup

# "failed": an error of the judge, the network or the sandbox. "masked": the harness left it out of the score.
Status = Literal["scored", "failed", "masked", "missing"]
Task = int | str
Categories = tuple[tuple[str, str], ...]
# Two of the ways in which nelcraft's runner says that a sample ended.
TOO_LONG, UNPARSABLE = "too_long", "unparsable"

# Sums and squares of larger scores would overflow.
LARGEST_SCORE = 1e100

# For a harness whose rows have no single id, the fields that may hold one. They are in the order of trust:
# a name is often that of a whole family of tasks.
ID_FIELDS = (
    "_ng_task_id",
    "task_id",
    "instance_id",
    "problem_id",
    "verifier_metadata.task_id",
    "verifier_metadata.instance_id",
    "id",
    "uuid",
    "verifier_metadata.id",
    "task_name",
    "verifier_metadata.task_name",
)
# Identities that are no field of a row.
INPUTS = "inputs"
PLANNED_INPUTS = "planned inputs"
WHOLE_PLAN_ROW = "whole plan row"
POSITION = "position"
BY_CONTENT = (PLANNED_INPUTS, INPUTS, WHOLE_PLAN_ROW)


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What the judges said of one sample."""

    mode: Literal["rubric", "comparison"]
    error: str | None
    deliverables: str | None
    # The panel members that voted. In comparison mode, with their votes.
    judges: dict[str, Matchup | None]
    # Rubric mode.
    unclamped_score: float | None = None
    # Comparison mode.
    matchups: dict[str, Matchup]
    panel: dict[str, str | None]
    planned_votes: int = 0
    vote_errors: tuple[str, ...] = ()
    ties_without_verdict: int = 0
    imputed: bool = False

    @property
    def votes(self) -> int:
        return sum(matchup.votes for matchup in self.matchups.values())

    @property
    def lacks_votes(self) -> bool:
        return self.votes < self.planned_votes

    @property
    def was_clamped(self) -> bool:
        return self.unclamped_score is not None and not 0 <= self.unclamped_score <= 1


class Sample(msgspec.Struct, gc=False):
    """A run may have a million of these, so a sample holds no text. Whatever is None was not recorded."""

    # Tells the tasks of a run apart. Unless the run has `facts`, it also pairs them with those of another run,
    # so it must come from the task's content or id, never from its position.
    task: Task
    repeat: int = 0
    # As a share of the top of the metric's scale: 1 for a right answer, also where the headline counts to 100.
    score: float = 0.0
    status: Status = "scored"
    # Why there is no score. A scored sample has one when the harness counted an error as a score of 0.
    cause: str | None = None
    # What people call the task.
    label: Any = None
    # An error of the judge, the network or the sandbox that the harness noted, yet took the sample as valid.
    noted_error: str | None = None
    # How nelcraft's runner saw it end, unless with a reply. A failed sample that has this was tried and given up.
    ended: str | None = None
    # The headline is the mean over strata of each stratum's weighted mean over tasks.
    weight: float = 1.0
    stratum: str | None = None
    output_tokens: int | None = None
    cut_off: bool | None = None
    empty: bool | None = None
    loop: bool | None = None
    invalid_tool_call: bool | None = None
    # The model replied, but the harness found no answer in the reply.
    not_extracted: bool | None = None
    # The log-likelihoods that the model gave are NaN.
    not_a_number: bool | None = None
    # In characters.
    prompt_length: int | None = None
    response_length: int | None = None
    # Hashes of the prompt, of the whole response, and of the answer that was extracted from it.
    prompt_hash: int | str | None = None
    response_hash: int | str | None = None
    answer_hash: int | str | None = None
    # Of the log-likelihoods, where the model scored given texts.
    likelihood_hash: int | None = None
    # Equal in copies of one question, whatever their ids, and in questions about one passage.
    question_hash: int | None = None
    passage_hash: int | None = None
    # Whether its transcript shows reasoning, and the last tool that it called. `reasons` is None without a transcript.
    reasons: bool | None = None
    last_tool: str | None = None
    judgement: Judgement | None = None
    # The few fields of the task by which results are usually grouped. `Run.read_texts` gives all the others.
    fields: Mapping[str, str] | None = None
    # The kinds of task that it belongs to, such as ("subject", "law").
    categories: Categories | None = None
    # Where the reader finds the text again: a line number, an offset, or anything else that is small.
    at: Any = None

    @property
    def name(self) -> str:
        return f"#{self.task}" if self.label is None else str(self.label)


@dataclass(frozen=True, kw_only=True)
class SampleText:
    """What stays on disk until somebody asks for it. It is neither redacted nor shortened."""

    question: str | None = None
    expected: str | None = None
    response: str | None = None
    # What the harness extracted from the response.
    answer: str | None = None
    # The task's own fields, such as its subject. They may be nested.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # What the judge or the verifier said, and where that comes from.
    evidence: str | None = None
    evidence_source: str | None = None
    agent_error: str | None = None
    # The folder of the files that the model made.
    deliverables: str | None = None


def by_task(samples: Iterable[Sample]) -> dict[Task, list[Sample]]:
    tasks: dict[Task, list[Sample]] = {}
    for sample in samples:
        tasks.setdefault(sample.task, []).append(sample)
    return tasks


def matchups(samples: Iterable[Sample]) -> list[Matchup]:
    return [matchup for sample in samples if sample.judgement for matchup in sample.judgement.matchups.values()]


def anchors_of(samples: Iterable[Sample]) -> dict[str, float]:
    """The rating of each reference that these samples were judged against."""
    judgements = filter(None, (sample.judgement for sample in samples))
    return {name: matchup.anchor for judgement in judgements for name, matchup in judgement.matchups.items()}


class TaskFacts(msgspec.Struct, gc=False):
    # By the name of a key. A value that differs among the task's repeats is None.
    identities: dict[str, str | None] = {}
    # The other numbers in its rows, with one value for each scored repeat.
    figures: dict[str, list[float]] = {}
