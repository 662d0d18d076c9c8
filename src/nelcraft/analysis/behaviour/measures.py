"""Behaviour with intervals, of one run and of two. The task is the unit of sampling, as it is for scores."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from operator import attrgetter
from statistics import fmean
from typing import Any

from nelcraft.analysis.behaviour.results import (
    FAULTS,
    MEASURES,
    AnswersChanged,
    Behaviour,
    BehaviourComparison,
    Change,
)
from nelcraft.analysis.behaviour.tasks import Tasks, recorded_by_both, values_by_task
from nelcraft.analysis.behaviour.tokens import lengths, token_growth
from nelcraft.model.sample import Sample
from nelcraft.stats.estimate import Estimate, mean_of
from nelcraft.stats.paired import paired_difference, tango
from nelcraft.stats.rewards import mean_reward, task_means, wilson


def behaviour_of(tasks: Tasks) -> Behaviour | None:
    """None if the samples record none of it."""
    found = {name: _measure(tasks, name) for name in MEASURES}
    return Behaviour(**found) if any(found.values()) else None


def _values(tasks: Tasks, name: str) -> set[object]:
    return set(map(attrgetter(name), chain.from_iterable(tasks)))


def _measure(tasks: Tasks, name: str) -> Estimate | None:
    seen = _values(tasks, name)
    if seen <= {None}:
        return None
    if name in FAULTS and seen == {False} and len(tasks) > 1:
        # The usual case needs no pass over the tasks.
        return Estimate(0.0, wilson(0, len(tasks)))
    values = [task for task in values_by_task(tasks, name) if task]
    if name in FAULTS:
        return mean_reward(values)
    return mean_of(task_means(values)).mapped(lambda tokens: max(tokens, 0))


def compare_behaviour(baseline: Tasks, candidate: Tasks) -> BehaviourComparison:
    """Both sides list the same tasks in the same order."""
    changes: dict[str, Any] = {name: _change(baseline, candidate, name) for name in MEASURES}
    return BehaviourComparison(
        **changes,
        token_growth=token_growth(baseline, candidate) if changes["output_tokens"] else None,
        answers_changed=_answers_changed(baseline, candidate),
        lengths=lengths(baseline, candidate),
    )


def _change(baseline: Tasks, candidate: Tasks, name: str) -> Change | None:
    if name in FAULTS and baseline and _values(baseline, name) == {False} == _values(candidate, name):
        return Change(0.0, 0.0, Estimate(0.0, tango(0, 0, len(baseline))))
    before, after = recorded_by_both(baseline, candidate, name)
    if not before:
        return None
    old, new = task_means(before), task_means(after)
    if name in FAULTS:
        return Change(fmean(old), fmean(new), paired_difference(before, after))
    return Change(fmean(old), fmean(new), mean_of([ours - theirs for theirs, ours in zip(old, new, strict=True)]))


def _answers_changed(baseline: Tasks, candidate: Tasks) -> AnswersChanged | None:
    sides = [list(chain.from_iterable(side)) for side in (baseline, candidate)]
    extracted = all(any(sample.answer_hash is not None for sample in side) for side in sides)
    # Graded scores differ all the time, so only right and wrong can stand in for answers.
    if not baseline or not (extracted or all(sample.score in (0, 1) for side in sides for sample in side)):
        return None
    answer: Callable[[Sample], Hashable] = attrgetter("answer_hash" if extracted else "score")
    between, within = [], []
    for ours, theirs in zip(baseline, candidate, strict=True):
        if len(ours) == len(theirs) == 1:
            between.append([float(answer(ours[0]) != answer(theirs[0]))])
            continue
        given = Counter(map(answer, ours))
        between.append([1 - sum(given[answer(sample)] for sample in theirs) / (len(ours) * len(theirs))])
        if len(ours) > 1:
            within.append([1 - _equal_pairs(list(given.values())) / _equal_pairs([len(ours)])])
    return AnswersChanged(
        basis="answer" if extracted else "score",
        share=mean_reward(between),
        between_baseline_repeats=mean_reward(within) if within else None,
    )


def _equal_pairs(counts: Sequence[int]) -> int:
    return sum(count * (count - 1) // 2 for count in counts)
