"""One benchmark on one model: what every result format is read into, and all that the analysis sees."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from nelcraft.model.columns import Samples, Tasks
from nelcraft.model.manifest import Speed
from nelcraft.model.margin import ELO_PER_POINT
from nelcraft.model.problems import RunProblem
from nelcraft.model.sample import LARGEST_SCORE, Judgement, Sample, SampleText, Task, TaskFacts, matchups
from nelcraft.model.settings import Settings

# How the samples were graded: by a verifier, by a judge with a rubric, or by judges' votes against references.
Mode = Literal["rubric", "comparison", "reward"]
MEAN_REWARD = "mean_reward"
# For tasks without answers: the share of the replies that mean the same as the baseline's reference.
AGREEMENT = "agreement"


@dataclass(frozen=True)
class Metric:
    """The figure that stands for a run."""

    name: str
    # The lowest and the highest value. None where there are no bounds, as for perplexity.
    scale: tuple[int, int] | None = (0, 1)
    lower_is_better: bool = False
    # How samples make the figure: a weighted mean of their scores, or a fit to their votes.
    kind: Literal["mean", "elo", "win_rate"] = "mean"
    # How it is known whether lower is better: the files or the user say so, the name does, or neither.
    direction: Literal["stated", "named", "guessed"] = "stated"
    # Whether a sample's score comes from log-likelihoods, as a loss or a perplexity does.
    is_likelihood: bool = False
    # For perplexity: the figure is e to the power of the samples' mean.
    is_exponential: bool = False
    # False for a figure such as BLEU, which only the harness can compute. Such a run has no samples.
    from_samples: bool = True
    # What guessing would score, in the unit of the scale.
    chance: float | None = None

    @property
    def unit(self) -> int:
        """What a sample's score of 1 is worth in the headline."""
        return self.scale[1] if self.scale else 1

    @property
    def sign(self) -> int:
        """Turns a rise of the figure into a gain."""
        return -1 if self.lower_is_better else 1

    @property
    def shown_as(self) -> tuple[float, str]:
        """The factor and the unit for a message. The table shows a score that has a scale in points."""
        return (100 / self.unit, " points") if self.scale and self.kind == "mean" else (1, "")

    def figure(self, score: float) -> float:
        """A sample's score, or a mean of scores, in the unit of the headline."""
        return math.exp(min(score, math.log(LARGEST_SCORE))) if self.is_exponential else score * self.unit

    def share_per_unit(self, baseline: float | None) -> float:
        """One unit of the metric in points divided by 100. Without a scale, a point is 1% of the baseline's figure."""
        if self.kind != "mean":
            return 1 / (100 * ELO_PER_POINT)
        return 1 / self.unit if self.scale else 1 / abs(baseline or 1)


@dataclass(frozen=True)
class Stated:
    """The headline as the harness wrote it, and its standard error, both in the unit of the metric's scale."""

    value: float
    standard_error: float | None = None
    tasks: int | None = None
    repeats: int | None = None
    # The file that states it.
    path: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Responses:
    """The model's responses as a proxy or the harness counted them, apart from any samples."""

    answered: int = 0
    cut_off: int | None = None
    # By HTTP status.
    refused: Mapping[str, int] = field(default_factory=dict)
    # The share from which the harness could extract no answer.
    no_answer: float | None = None


@dataclass(frozen=True)
class RolloutCounts:
    """The last four add up to the first. Without a plan, `planned` and `missing` are null."""

    planned: int | None
    scored: int
    failed: int
    masked: int
    missing: int | None


@dataclass(frozen=True)
class VoteCounts:
    """Judges' votes in comparison mode. A rollout that was not scored is taken to have lost a full set."""

    planned: int
    wins: int
    losses: int
    ties: int
    lost: int


@dataclass(frozen=True, kw_only=True)
class Advice:
    """The next steps that depend on the harness. Each is a clause that a message can end with."""

    resume: str = "run it again"
    # For a run that has only a summary, such as "run lm-eval with --log_samples".
    get_samples: str | None = None
    # For a run without a plan. None where the format has no plans, as with a table.
    get_plan: str | None = None
    # For a format in which two separate runs can look like copies of one.
    tell_apart: str | None = None


TextReader = Callable[[Sequence[Sample]], Iterable[tuple[Sample, SampleText]]]


def _no_texts(_samples: Sequence[Sample]) -> Iterable[tuple[Sample, SampleText]]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Run:
    """Only the first four fields are needed. Whatever is None is unknown."""

    # The catalog's name, or else the harness's. Runs of the same name are compared or pooled.
    benchmark: str
    harness: str
    # The file of its samples, or else of its summary. Reports are written beside it, unless `folder` is set.
    path: Path
    # None when the run has several figures and nothing says which is the headline.
    metric: Metric | None
    # False when `benchmark` is only a guess, as a table's file name is.
    named: bool = True
    folder: Path | None = None
    # The path by which the user named it.
    given: str = ""
    # The launcher's job folder, for a run whose results.yml holds its headline. Such runs are shown as a table.
    job: Path | None = None
    # The names that --metric may choose. With several, the output says which one was used.
    metrics: tuple[str, ...] = ()
    # For a group: the benchmarks that it is made of. Its samples are theirs, with `task` unique among all of them.
    members: tuple[str, ...] = ()

    # In the order in which the tasks were planned. Planned samples that never arrived have the status "missing".
    samples: Sequence[Sample] = ()
    # What `Sample.task` is made from, for the output.
    key: str = "inputs"
    # The number of samples in the plan. It exceeds len(samples) when the plan gives only a count.
    planned: int | None = None
    # The limit on tasks that the run was started with, as the user wrote it, such as "--limit 10".
    limit: str | None = None
    # The number of tasks in the data set that the plan leaves out.
    tasks_left_out: int | None = None
    # The seed, when the tasks were planned in a shuffled order.
    seed: int | None = None
    # 2 if that order follows from the tasks' content, and each request had a seed that follows from it too.
    request_format: int = 1
    # The optional fields of a request that were not sent.
    left_out: tuple[str, ...] = ()
    # Why the run cannot be used yet, such as "ns_gpqa.0 was interrupted".
    unfinished: str | None = None
    # Whether that is because its files could not be read.
    unreadable: bool = False

    stated: Stated | None = None
    # The same headline in other files. Each is checked against the samples too.
    restated: Sequence[Stated] = ()
    # The harness's other summary figures.
    figures: Mapping[str, float] = field(default_factory=dict)
    responses: Responses | None = None

    # The name that the server gave the model, and where its weights came from.
    model: str | None = None
    checkpoint: str | None = None
    # A hash of those weights, and the name in the server's replies.
    weights: str | None = None
    answered_by: str | None = None
    speed: Speed | None = None
    settings: Settings = field(default_factory=dict)
    temperature: float | None = None
    token_limit: int | None = None
    # Of the harness.
    version: str | None = None
    # Equal in copies of one run: an id, the time of the last response, or a checksum of all its rows.
    fingerprint: str | None = None
    # Names a cache of responses that may also answer for another model.
    cache: str | None = None
    # When it started, as text that sorts, for a harness that leaves reruns side by side.
    started: str | None = None
    # The folder that holds those reruns, where each has a folder of its own.
    reruns_in: Path | None = None
    # Made with a scripted model.
    rehearsal: bool = False

    agent: str | None = None
    mode: Mode = "reward"
    # In a run of several stages, `samples` are those of this final one.
    stage: int | None = None
    earlier_stages: Sequence[Sample] = ()
    # Whether it only judged the output of an earlier run.
    judged_again: bool = False
    # Every attempt that failed, also those that were repeated with success, and the file that lists them.
    failures: Sequence[Sample] = ()
    failures_path: Path | None = None
    # The files that hold its tasks.
    task_files: Sequence[Path] = ()
    # What the reader found wrong. An error makes the run not reportable.
    problems: Sequence[RunProblem] = ()
    advice: Advice = Advice()

    # Reads the text of the given samples, in any order, in one pass over the files.
    read_texts: TextReader = _no_texts
    # False if no text has a verifier's output, an agent's error or deliverables, so it need not be read for them.
    has_evidence: bool = True
    # Reads the files again to see whether the repeats of each task are independent trials. Returns why they are not.
    check_trials: Callable[[], Sequence[str]] = tuple
    # Reads the run again with another of `metrics` as its score. None where the user chose the figure.
    with_figure: "Callable[[str], Run | None] | None" = None
    # For a harness whose tasks have several identities. Without it, `Sample.task` is the only one.
    facts: Mapping[Task, TaskFacts] | None = None

    @property
    def has_samples(self) -> bool:
        """Whether there is more to go by than a summary, if only a plan."""
        return bool(self.samples) or self.planned is not None or self.stage is not None

    @property
    def responses_needed(self) -> int:
        """One for each sample of the plan, or else of the summary. 0 if neither says."""
        return self.planned or ((self.stated.tasks or 0) * (self.stated.repeats or 1) if self.stated else 0)

    @property
    def is_agreement(self) -> bool:
        return self.metric is not None and self.metric.name == AGREEMENT

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @cached_property
    def columns(self) -> Samples:
        return Samples.of(self.samples)

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks.of(self.columns)

    @cached_property
    def scored(self) -> Samples:
        return self.columns.where(self.columns.have("status", "scored"))

    @cached_property
    def scored_tasks(self) -> Tasks:
        return self.tasks.scored().filled()

    @cached_property
    def counts(self) -> RolloutCounts:
        arrived = len(self.scored), *(int(self.columns.have("status", each).sum()) for each in ("failed", "masked"))
        missing = None if self.planned is None else max(self.planned - sum(arrived), 0)
        return RolloutCounts(self.planned, arrived[0], arrived[1], arrived[2], missing)

    @cached_property
    def judgements(self) -> list[Judgement]:
        return [] if self.mode == "reward" else [sample.judgement for sample in self.scored if sample.judgement]

    @cached_property
    def votes(self) -> VoteCounts | None:
        if self.mode != "comparison" or not self.has_samples:
            return None
        each = [judgement.planned_votes for judgement in self.judgements]
        unscored = (self.planned or len(self.samples)) - len(self.scored)
        planned = sum(each) + unscored * max(each, default=0)
        held = matchups(self.scored)
        cast = sum(m.wins for m in held), sum(m.losses for m in held), sum(m.ties for m in held)
        return VoteCounts(planned, *cast, planned - sum(cast))

    @property
    def complete_prefix(self) -> int:
        """How many tasks, from the first on, have a score for every repeat, or were given up by the runner."""
        samples = self.tasks.samples
        gaps = np.flatnonzero(self.tasks.sums(~(samples.have("status", "scored") | samples.recorded("ended"))))
        return int(gaps[0]) if gaps.size else len(self.tasks)

    def first(self, tasks: int) -> Self:
        """The run as if only its first tasks had been planned, and they were the whole data set."""
        samples = self.tasks.samples.where(self.tasks.owner < tasks)
        return replace(
            self,
            samples=samples,
            planned=None if self.planned is None else len(samples),
            limit=None,
            tasks_left_out=0,
            unfinished=None,
            stated=None,
            restated=(),
            figures={},
        )
