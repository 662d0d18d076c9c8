"""Picking one measure out of tasks' samples."""

from collections.abc import Sequence
from operator import attrgetter

from nelcraft.model.sample import Sample

# For each task, its scored samples.
Tasks = Sequence[Sequence[Sample]]
Values = list[list[float]]


def values_by_task(tasks: Tasks, name: str) -> Values:
    """For each task, the values of the samples that record this field."""
    value_of = attrgetter(name)
    return [[value for value in map(value_of, task) if value is not None] for task in tasks]


def recorded_by_both(baseline: Tasks, candidate: Tasks, name: str) -> tuple[Values, Values]:
    """The same for two sides, without the tasks for which either side has no value."""
    if not (is_recorded(baseline, name) and is_recorded(candidate, name)):
        return [], []
    sides = values_by_task(baseline, name), values_by_task(candidate, name)
    both = [pair for pair in zip(*sides, strict=True) if all(pair)]
    return [before for before, _ in both], [after for _, after in both]


def is_recorded(tasks: Tasks, name: str) -> bool:
    value_of = attrgetter(name)
    return any(value_of(sample) is not None for task in tasks for sample in task)
