"""How a model responds, apart from its score: length, cut-offs, empty answers, loops and tool calls.

Each measure has an interval, for one run or for two. The task is the unit of sampling, as it is for scores.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from nelcraft.analysis.matching import Pairs
from nelcraft.model.columns import Samples, Tasks
from nelcraft.stats.arrays import Array, numbered, sums_by
from nelcraft.stats.difference import paired_difference, tango
from nelcraft.stats.estimate import Estimate, from_influences, mean_of
from nelcraft.stats.rewards import Rewards, is_binary, mean_reward, wilson

# A sample's cause is the first of these that applies. All but the first and the last are flags of a Sample.
Cause = Literal["failed", "not_a_number", "loop", "cut_off", "empty", "invalid_tool_call", "not_extracted", "other"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
FAULTS = CAUSES[1:-1]
MEASURES = ("output_tokens", "cut_off", "empty", "loop", "invalid_tool_call", "not_extracted", "not_a_number")
# Below this many repeated tasks, their agreement says little about the noise.
_FEWEST_FOR_NOISE = 20
_MOST_BINS = 24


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


def behaviour_of(tasks: Tasks) -> Behaviour | None:
    """None if the samples record none of it."""
    found = {name: _measure(tasks, name) for name in MEASURES}
    return Behaviour(**found) if any(found.values()) else None


def _never_occurs(tasks: Tasks, name: str) -> bool:
    """The usual case, which needs no grouping by task."""
    return name in FAULTS and len(tasks) > 1 and bool(tasks.samples.have(name, False).all())


def _measure(tasks: Tasks, name: str) -> Estimate | None:
    if not (known := tasks.samples.recorded(name)).any():
        return None
    if _never_occurs(tasks, name):
        return Estimate(0.0, wilson(0, len(tasks)))
    values = tasks.where(known).filled().rewards(name)
    return mean_reward(values) if name in FAULTS else mean_of(values.means).mapped(lambda tokens: max(tokens, 0))


def compare_behaviour(pairs: Pairs) -> BehaviourComparison:
    changes: dict[str, Any] = {name: _change(pairs, name) for name in MEASURES}
    return BehaviourComparison(
        **changes,
        token_growth=token_growth(pairs) if changes["output_tokens"] else None,
        answers_changed=_answers_changed(pairs),
        lengths=lengths(pairs),
    )


def _change(pairs: Pairs, name: str) -> Change | None:
    if all(_never_occurs(side, name) for side in pairs.sides):
        return Change(0.0, 0.0, Estimate(0.0, tango(0, 0, len(pairs))))
    if not (known := pairs.recording(name)):
        return None
    before, after = (side.rewards(name) for side in known.sides)
    delta = paired_difference(before, after) if name in FAULTS else mean_of(after.means - before.means)
    return Change(float(before.means.mean()), float(after.means.mean()), delta)


def _answers_changed(pairs: Pairs) -> AnswersChanged | None:
    extracted = all(side.samples.recorded("answer_hash").any() for side in pairs.sides)
    # Graded scores differ all the time, so only right and wrong can stand in for answers.
    if not pairs or not (extracted or all(is_binary(side.samples.column("score")) for side in pairs.sides)):
        return None
    before, after = pairs.sides
    ours, theirs = (side.samples.column("answer_hash" if extracted else "score").astype(int) for side in pairs.sides)
    within = None
    if before.is_single and after.is_single:
        between = (ours != theirs) * 1.0
    else:
        answer, first = numbered(np.concatenate([ours, theirs]), np.concatenate([before.owner, after.owner]))
        ours, theirs = np.split(answer, [len(ours)])
        times_given = np.bincount(ours, minlength=len(first))
        between = 1 - after.sums(times_given[theirs]) / (before.sizes * after.sizes)
        repeated = before.sizes > 1
        if repeated.sum() >= max(_FEWEST_FOR_NOISE, len(pairs) / 2):
            sizes = before.sizes[repeated]
            within = _share(1 - before.sums(times_given[ours] - 1)[repeated] / (sizes * (sizes - 1)))
    return AnswersChanged(
        basis="answer" if extracted else "score", share=_share(between), between_baseline_repeats=within
    )


def _share(of_each_task: Array) -> Estimate:
    return mean_reward(Rewards(of_each_task, np.arange(len(of_each_task))))


def token_growth(pairs: Pairs) -> Estimate:
    """The ratio of the sides' mean output tokens, minus 1. The interval is from the delta method."""
    known = pairs.recording("output_tokens")
    before, after = (side.rewards("output_tokens").means for side in known.sides)
    if not before.any():
        return Estimate()
    ratio, clusters = float(after.sum() / before.sum()), known.weighting.clusters
    influences = (after - ratio * before) / before.sum()
    found = from_influences(ratio - 1, influences if clusters is None else sums_by(clusters, influences))
    return found.mapped(lambda growth: max(growth, -1))


def apparent_limit(samples: Samples) -> int | None:
    """For a run that does not record its token limit: the length of its cut-off responses, if they all have one."""
    found = np.unique(samples.column("output_tokens")[samples.have("cut_off")])
    return int(found[0]) if len(found) == 1 and found[0] >= 0 else None


def lengths(pairs: Pairs) -> Lengths | None:
    before, after = (
        side.samples.column("output_tokens")[side.samples.recorded("output_tokens")] for side in pairs.sides
    )
    if not before.size or not after.size:
        return None
    edges = _edges(int(min(before.min(), after.min())), int(max(before.max(), after.max())) + 1)
    return Lengths(edges, tuple(np.histogram(before, edges)[0].tolist()), tuple(np.histogram(after, edges)[0].tolist()))


def _edges(low: int, high: int) -> tuple[int, ...]:
    """One bin for each length if there are few. Otherwise bins that grow by a factor, as lengths have a long tail."""
    if high - low <= _MOST_BINS:
        return tuple(range(low, high + 1))
    start = max(low, 1)
    inner = (round(start * (high / start) ** (step / _MOST_BINS)) for step in range(1, _MOST_BINS))
    return tuple(sorted({low, *inner, high}))
