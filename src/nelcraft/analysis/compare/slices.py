"""Where a loss is: the difference by benchmark, by prompt length and by the categories that the tasks carry."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nelcraft.analysis.compare.difference import as_delta, paired_gain
from nelcraft.analysis.compare.measurement import Measurement
from nelcraft.analysis.compare.results import WeakSpot
from nelcraft.analysis.matching import Pairs
from nelcraft.analysis.score.estimates import (
    Breakdown,
    Group,
    group,
    group_names,
    places_by_name,
    require_fields,
    usual_field,
)
from nelcraft.model.columns import Samples
from nelcraft.model.run import Metric
from nelcraft.stats.arrays import Array, numbered
from nelcraft.stats.difference import Difference, mean_difference
from nelcraft.stats.estimate import TAIL

BY_BENCHMARK, BY_LENGTH = "benchmark", "prompt length"
# A smaller slice is not tested, so that it does not weaken the test of the others.
_FEWEST_TASKS = 10
# A field with more values is an id or a title.
_MOST_VALUES = 100
_MOST_LENGTHS = 4


def slices_of(measured: Sequence[Measurement]) -> tuple[tuple[Breakdown, ...], tuple[WeakSpot, ...]]:
    """Every slice, and those that lose clearly more than the other tasks, with the worst first.

    All slices of all benchmarks share one error rate, so a loss that is the same everywhere seldom names any.
    """
    compared = [each for each in measured if each.paired and each.gain.method]
    named = len(measured) > 1
    divisions = [(each, by, parts) for each in compared for by, parts in _divisions(each.paired.baseline.first)]
    among = compared if len(compared) > 1 else []
    tail = TAIL / max(len(among) + sum(_is_tested(part) for *_, parts in divisions for part in parts.values()), 1)
    breakdowns, spots = [], list(_weak_benchmarks(among, tail))
    for each, by, parts in divisions:
        assert each.metric
        pairs, groups, benchmark = Pairs(*each.paired.sides), [], each.name if named else None
        for name, part in parts.items():
            gain, tasks = paired_gain(each.metric, pairs.only(part)), int(part.sum())
            delta = as_delta(each.metric, gain)
            groups.append(Group(name, tasks, delta.value, delta.ci95))
            if _is_tested(part) and _is_a_loss(gain, tail):
                own, rest = (
                    one.scaled(each.share_per_unit) for one in (gain, paired_gain(each.metric, pairs.only(~part)))
                )
                spots += _if_worse(WeakSpot(by, name, benchmark, tasks), own, rest, tail)
        if by != BY_LENGTH:
            groups.sort(key=lambda group: group.value or 0, reverse=each.metric.lower_is_better)
        breakdowns.append(Breakdown(by, each.metric.name, tuple(groups), benchmark))
    return tuple(breakdowns), tuple(sorted(spots, key=lambda spot: spot.gain.value or 0))


def _weak_benchmarks(measured: Sequence[Measurement], tail: float) -> Iterator[WeakSpot]:
    gains = [each.gain.scaled(each.share_per_unit) for each in measured]
    for each, gain in zip(measured, gains, strict=True):
        if _is_a_loss(gain, tail):
            rest = mean_difference([other for other in gains if other is not gain])
            yield from _if_worse(WeakSpot(BY_BENCHMARK, each.name, None, len(each.paired)), gain, rest, tail)


def _if_worse(spot: WeakSpot, gain: Difference, rest: Difference, tail: float) -> Iterator[WeakSpot]:
    if _is_a_loss(mean_difference([gain, rest.scaled(-1)]), tail):
        yield replace(spot, gain=gain.estimate(), gain_elsewhere=rest.estimate())


def _is_a_loss(gain: Difference, tail: float) -> bool:
    return gain.interval is not None and gain.interval(tail)[1] < 0


def _is_tested(part: Array) -> bool:
    return bool(_FEWEST_TASKS <= part.sum() <= len(part) - _FEWEST_TASKS)


def _divisions(tasks: Samples) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each way to divide the tasks, and which tasks each part has. None depends on a score."""
    if len(by_length := _by_length(tasks.column("prompt_length"))) > 1:
        yield BY_LENGTH, by_length
    if not tasks.recorded("categories").any():
        return
    kind, first = numbered(tasks.column("categories"))
    kinds = [dict(sample.categories or ()) for sample in tasks.take(first)]
    for field in dict.fromkeys(field for each in kinds for field in each):
        names, places = np.unique([each.get(field, "") for each in kinds], return_inverse=True)
        if 1 < len(names) <= min(_MOST_VALUES, len(tasks) / 2):
            of_task = places[kind]
            yield field, {str(name): of_task == place for place, name in enumerate(names) if name}


def _by_length(lengths: Array) -> dict[str, Array]:
    """Lengths are grouped by their powers of two, so that a few very long prompts are not lost among the others."""
    if not (lengths > 0).all() or lengths.max() < 2 * lengths.min():
        return {}
    ordered = np.sort(lengths)
    # Where each group starts among the ordered lengths, and where the last one ends.
    starts = [0, *(np.flatnonzero(np.diff(np.floor(np.log2(ordered)))) + 1).tolist(), len(ordered)]
    while len(sizes := np.diff(starts)) > 1 and (sizes.min() < _FEWEST_TASKS or len(sizes) > _MOST_LENGTHS):
        smallest = int(sizes.argmin()) if sizes.min() < _FEWEST_TASKS else 0
        # It joins its shorter neighbour, unless it has none.
        del starts[max(smallest, 1)]
    ranges = ((ordered[start], ordered[end - 1]) for start, end in pairwise(starts))
    return {
        f"{low:,.0f}{f' to {high:,.0f}' * bool(high > low)} characters": (lengths >= low) & (lengths <= high)
        for low, high in ranges
    }


def sectors(counted: Sequence[Measurement]) -> Iterator[Group]:
    for each in counted:
        if each.metric and each.gain.method:
            yield from _by_group(each.metric, each.paired, usual_field(each.paired.baseline.first, "sector"))


def breakdowns(counted: Sequence[Measurement], fields: Sequence[str]) -> tuple[Breakdown, ...]:
    measured = [each for each in counted if each.paired and each.gain.method]
    found = tuple(one for each in measured for one in _breakdowns_of(each, fields, named=len(counted) > 1))
    # The errors of runs that cannot be compared matter more.
    if any(each.gain.value is not None for each in counted):
        require_fields(fields, {one.by for one in found}, [run for each in measured for run in each.baseline.runs])
    return found


def _breakdowns_of(measured: Measurement, fields: Sequence[str], *, named: bool) -> Iterator[Breakdown]:
    assert measured.metric
    for by in dict.fromkeys(fields):
        names = group_names(measured.baseline.runs, measured.paired.baseline.first, by)
        if groups := _by_group(measured.metric, measured.paired, names):
            yield Breakdown(by, measured.metric.name, groups, measured.name if named else None)


def _by_group(metric: Metric, paired: Pairs, names: Sequence[str | None]) -> tuple[Group, ...]:
    """The difference among the tasks of each name, with the worst first."""
    groups = (
        group(name, len(places), as_delta(metric, paired_gain(metric, paired.take(places))))
        for name, places in places_by_name(names).items()
    )
    return tuple(sorted(groups, key=lambda found: (metric.sign * (found.value or 0), found.name)))
