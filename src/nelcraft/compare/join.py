"""Matching the tasks of several runs by what they are, not by where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from nelcraft.compare.reading import INPUTS, PLANNED_INPUTS, POSITION, WHOLE_PLAN_ROW, Reading, TaskRecord
from nelcraft.errors import NelcraftError
from nelcraft.runs.identity import ID_FIELDS
from nelcraft.runs.rollouts import Rollout

_BY_CONTENT = (PLANNED_INPUTS, INPUTS, WHOLE_PLAN_ROW)


@dataclass
class Half:
    """A task on one side: its record in each pooled run that has it."""

    records: list[tuple[Reading, TaskRecord]] = field(default_factory=list)

    @cached_property
    def rollouts(self) -> list[Rollout]:
        return [rollout for _, record in self.records for rollout in record.rollouts]

    @cached_property
    def scored(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.status == "scored"]

    @cached_property
    def rewards(self) -> list[float]:
        return [rollout.reward for rollout in self.scored]

    @property
    def mean(self) -> float:
        return fmean(self.rewards)

    @property
    def responses(self) -> set[str]:
        return {response for _, record in self.records for response in record.responses}

    @property
    def share_scored(self) -> float:
        return len(self.scored) / len(self.rollouts) if self.rollouts else 0


@dataclass
class Pair:
    name: str
    baseline: Half = field(default_factory=Half)
    candidate: Half = field(default_factory=Half)

    @property
    def is_scored(self) -> bool:
        return bool(self.baseline.scored and self.candidate.scored)

    @property
    def is_masked(self) -> bool:
        return any(rollout.status == "masked" for rollout in self.baseline.rollouts + self.candidate.rollouts)

    @property
    def inputs_differ(self) -> bool:
        """By the plans where every run has one, since an agent may rewrite the prompt in its rows."""
        records = [record for _, record in self.baseline.records + self.candidate.records]
        for key in (PLANNED_INPUTS, INPUTS):
            if all(digests := {record.identities.get(key) for record in records}):
                return len(digests) > 1
        return False


def choose_key(readings: Sequence[Reading], wanted: str | None) -> str | None:
    """The identity that tells every run's tasks apart, or None when there is no safe one."""
    candidates = {None: (*ID_FIELDS, *_BY_CONTENT), INPUTS: _BY_CONTENT}.get(wanted) or (str(wanted),)
    for key in candidates:
        if all(_tells_apart(reading, key) for reading in readings):
            return key
    if wanted:
        lacking = next(reading for reading in readings if not _tells_apart(reading, candidates[0]))
        raise NelcraftError(
            f"--key {wanted} does not tell the tasks of {lacking.given} apart: it is absent from some, or the same for "
            "several. Name a field of the rows (a dotted path will do), `inputs` or `position`"
        )
    return POSITION if _same_order(readings) else None


def _tells_apart(reading: Reading, key: str) -> bool:
    # A task that has no row and no plan has nothing to be known by, and needs nothing: it is missing either way.
    known = [task for task in reading.tasks if key in task.identities or _has_row(task)]
    values = {task.identities.get(key) for task in known}
    return None not in values and len(values) == len(known) and bool(known or not reading.tasks)


def _has_row(task: TaskRecord) -> bool:
    return any(rollout.status in ("scored", "masked") for rollout in task.rollouts)


def _same_order(readings: Sequence[Reading]) -> bool:
    """Whether the inputs agree at every position, and vary enough for that to prove the order."""
    for key in (WHOLE_PLAN_ROW, INPUTS):
        first, *others = (
            {task.identities[POSITION]: task.identities.get(key) for task in reading.tasks} for reading in readings
        )
        distinct = set(first.values())
        if all(distinct) and len(distinct) > len(first) / 2 and all(other == first for other in others):
            return True
    return False


def join(baseline: Sequence[Reading], candidate: Sequence[Reading], key: str) -> list[Pair]:
    """Every task of either side."""
    pairs: dict[str, Pair] = {}
    for side, readings in (("baseline", baseline), ("candidate", candidate)):
        for reading in readings:
            for record in reading.tasks:
                identity = record.identities.get(key)
                name = identity if identity and key not in (*_BY_CONTENT, POSITION) else record.rollouts[0].name
                pair = pairs.setdefault(identity or f"unknown at {record.identities[POSITION]}", Pair(name))
                (pair.baseline if side == "baseline" else pair.candidate).records.append((reading, record))
    return list(pairs.values())
