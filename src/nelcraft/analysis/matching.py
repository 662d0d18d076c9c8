"""Matching runs by their benchmark, and their tasks by what they are, not by where they stand.

Runs of one benchmark are compared or pooled, and two benchmarks are never merged.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.columns import NO_TASKS, RUN, Samples, Tasks, hashed, some_of_many
from nelcraft.model.run import Run
from nelcraft.model.sample import (
    BY_CONTENT,
    ID_FIELDS,
    INPUTS,
    PLANNED_INPUTS,
    POSITION,
    WHOLE_PLAN_ROW,
    SampleText,
    TaskFacts,
)
from nelcraft.readers.figures import chosen_figure
from nelcraft.stats.arrays import Array, combined, numbered
from nelcraft.stats.rewards import Weighting

# For one task: what each run of the baseline knows of it, and each run of the candidate.
FactsOfPair = tuple[list[TaskFacts], list[TaskFacts]]


@dataclass
class _Benchmark:
    name: str
    named: bool
    # The runs of each side.
    sides: list[list[Run]]
    contents: set[object] = field(default_factory=set)


def by_benchmark(*sides: Sequence[Run]) -> dict[str, list[list[Run]]]:
    """For each benchmark, its runs on each side. Those whose name is only a guess are matched by their tasks."""
    runs = [run for side in sides for run in side]
    names = {run.benchmark for run in runs if run.named}
    if len(runs) == len(sides) and all(sides) and len(names) <= 1:
        return {next(iter(names), runs[0].benchmark): [list(side) for side in sides]}
    if all(run.named for run in runs) and all(len({run.benchmark for run in side}) == len(side) for side in sides):
        by_name = [{run.benchmark: [run] for run in side} for side in sides]
        return {run.benchmark: [side.get(run.benchmark, []) for side in by_name] for run in runs}
    found: list[_Benchmark] = []
    for index, side in enumerate(sides):
        for run in side:
            contents = _contents(run)
            benchmark = _match(run, contents, index, found)
            if benchmark is None:
                found.append(benchmark := _Benchmark(run.benchmark, run.named, [[] for _ in sides]))
            benchmark.sides[index].append(run)
            benchmark.contents |= contents
    return {_unique_name(benchmark, found): benchmark.sides for benchmark in found}


def _contents(run: Run) -> set[object]:
    if run.facts is None:
        return set(run.columns.column("task").tolist())
    known = (facts.identities for facts in run.facts.values())
    return set(filter(None, (identities.get(PLANNED_INPUTS) or identities.get(INPUTS) for identities in known)))


def _match(run: Run, contents: set[object], side: int, found: Sequence[_Benchmark]) -> _Benchmark | None:
    def fits(benchmark: _Benchmark) -> bool:
        if benchmark.name == run.benchmark:
            return True
        # Within one invocation, different names are different benchmarks.
        is_beside = any(other.given == run.given for other in benchmark.sides[side])
        return not (benchmark.named and run.named) and not is_beside

    possible = sorted(filter(fits, found), key=lambda benchmark: benchmark.name != run.benchmark)
    for benchmark in possible:
        if len(contents & benchmark.contents) > min(len(contents), len(benchmark.contents)) / 2:
            return benchmark
    # With other tasks, it may still be the other side's counterpart, which the comparison then refuses.
    vacant = [each for each in possible if not each.sides[side] or not (contents and each.contents)]
    same_name = [each for each in vacant if each.name == run.benchmark]
    return same_name[0] if len(same_name) == 1 else vacant[0] if len(found) == 1 and vacant and not contents else None


def _unique_name(benchmark: _Benchmark, found: Sequence[_Benchmark]) -> str:
    twins = [other for other in found if other.name == benchmark.name]
    if len(twins) == 1:
        return benchmark.name
    labels = [_first_task(other) for other in twins]
    place = next(index for index, other in enumerate(twins) if other is benchmark)
    return f"{benchmark.name} ({labels[place] if len(set(labels)) == len(labels) else place + 1})"


def _first_task(benchmark: _Benchmark) -> str:
    names = (sample.name for side in benchmark.sides for run in side for sample in run.tasks.first)
    return excerpt(min(names, default=""), 30)


def counted_in(members: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
    """For each benchmark, the row that counts its tasks in an overall verdict: itself, or a group that holds it.

    A group that shares tasks with another group is counted through its members, and gets None.
    """

    def below(name: str, seen: frozenset[str] = frozenset()) -> set[str]:
        inner = [member for member in members.get(name, ()) if member not in seen]
        return {name}.union(*(below(member, seen | {name}) for member in inner))

    held = {name: below(name) for name in members}
    tops = {name for name in members if not any(name in held[other] for other in members if other != name)}
    while clashing := {name for name in tops for other in tops if other != name and held[name] & held[other]}:
        groups = {name for name in clashing if members.get(name)}
        if not groups:
            break
        tops = (tops - groups) | {member for name in groups for member in members[name] if member in members}
    return {name: next((top for top in sorted(tops) if name in held[top]), None) for name in members}


def require_metric(runs: Sequence[Run], wanted: str | None) -> None:
    """A benchmark that lacks the figure keeps its own, but some benchmark must have it."""
    if wanted is None or all(run.unfinished for run in runs):
        return
    used = [run.metric.name for run in runs if run.metric]
    if not chosen_figure([*used, *(name.removeprefix("mean_") for name in used)], wanted):
        offered = some_of([*used, *(name for run in runs for name in run.metrics)], 12)
        raise NelcraftError(f"no run has the figure {excerpt(wanted)}; give --metric one of: {offered}")


@dataclass(frozen=True, eq=False)
class Pairs:
    """The same tasks on two sides, each with its samples in all pooled runs."""

    baseline: Tasks
    candidate: Tasks
    # Empty unless the runs have `facts`.
    facts: Sequence[FactsOfPair] = ()
    # The identity among the facts that also names a task.
    named_by: str | None = None

    def __len__(self) -> int:
        return len(self.baseline)

    @property
    def sides(self) -> tuple[Tasks, Tasks]:
        return self.baseline, self.candidate

    def take(self, tasks: Array) -> "Pairs":
        facts = [self.facts[task] for task in tasks.tolist()] if self.facts else ()
        return Pairs(self.baseline.take(tasks), self.candidate.take(tasks), facts, self.named_by)

    def only(self, wanted: Array) -> "Pairs":
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def scored(self) -> "Pairs":
        return replace(self, baseline=self.baseline.scored(), candidate=self.candidate.scored())

    def recording(self, name: str) -> "Pairs":
        """Only the samples that record this field, of the tasks for which both sides do."""
        if not all(side.samples.recorded(name).any() for side in self.sides):
            return NO_PAIRS
        ours, theirs = (side.where(side.samples.recorded(name)) for side in self.sides)
        known = Pairs(ours, theirs)
        return self if known.sides == self.sides else known.only(known.on_both_sides)

    @property
    def on_both_sides(self) -> Array:
        return (self.baseline.sizes > 0) & (self.candidate.sizes > 0)

    @cached_property
    def weighting(self) -> Weighting:
        """One side may know more: lm-eval shows that a group is a macro average only if its tasks do not tie."""
        ours, theirs = self.baseline.weighting, self.candidate.weighting
        groups = theirs.groups if ours.groups is None else ours.groups
        known = [side.clusters for side in (ours, theirs) if side.clusters is not None]
        return Weighting(ours.weights, groups, min(known, key=np.max, default=None))

    def names(self) -> list[str]:
        ours, theirs = (iter(side.filled().first) for side in self.sides)
        names = []
        for task, sizes in enumerate(zip(self.baseline.sizes.tolist(), self.candidate.sizes.tolist(), strict=True)):
            samples = [next(side) for side, size in zip((ours, theirs), sizes, strict=True) if size]
            known = [each for side in self.facts[task] for each in side] if self.named_by else []
            names.append((known and known[0].identities.get(self.named_by or "")) or samples[0].name)
        return names

    def listed(self, wanted: Array) -> str:
        """The names of the first few of these tasks, for a message."""
        tasks = np.flatnonzero(wanted)
        return some_of_many(self.take(tasks[:3]).names(), len(tasks))

    def counted(self, wanted: Array, noun: str = "task") -> str:
        """The number of these tasks and the first few names, for a message."""
        return f"{counted(int(wanted.sum()), noun)} ({self.listed(wanted)})"


NO_PAIRS = Pairs(NO_TASKS, NO_TASKS)


def covers(ours: Tasks, theirs: Tasks, name: str) -> Array:
    """For each task, whether our samples have every value of this field that theirs have."""
    covered: Array = theirs.sums(~are_among(theirs, ours, name)) == 0
    return covered


def are_among(theirs: Tasks, ours: Tasks, name: str) -> Array:
    """For each of their samples, whether one of ours for the same task has its value of this field."""
    if ours.is_single and theirs.is_single:
        found: Array = ours.samples.column(name) == theirs.samples.column(name)
    else:
        keys = [combined(side.samples.column(name), side.owner) for side in (theirs, ours)]
        found = np.isin(keys[0], keys[1])
    return found


def choose_key(runs: Sequence[Run], wanted: str | None) -> str | None:
    """The identity that tells every run's tasks apart, or None when there is no safe one."""
    if any(run.facts is None for run in runs):
        keys = {run.key if run.facts is None else None for run in runs if run.samples}
        return keys.pop() if len(keys) == 1 else None if keys else runs[0].key
    candidates = {None: (*ID_FIELDS, *BY_CONTENT), INPUTS: BY_CONTENT}.get(wanted) or (str(wanted),)
    for key in candidates:
        if all(_tells_apart(run, key) for run in runs):
            return key
    if wanted:
        lacking = next(run for run in runs if not _tells_apart(run, candidates[0]))
        raise NelcraftError(
            f"--key {wanted} does not identify the tasks of {lacking.given}: some lack it, or several share a value. "
            "Name another field of the rows (such as metadata.id), `inputs` or `position`"
        )
    return POSITION if _same_order(runs) else None


def _facts_of(run: Run) -> list[TaskFacts]:
    return [run.facts[sample.task] for sample in run.tasks.first] if run.facts else []


def _tells_apart(run: Run, key: str) -> bool:
    values = set()
    samples = run.tasks.samples
    has_rows = run.tasks.sums(samples.have("status", "scored") | samples.have("status", "masked"))
    for facts, has_row in zip(_facts_of(run), has_rows.tolist(), strict=True):
        # A task that has no row and no plan needs no identity: it is missing either way.
        if key in facts.identities or has_row:
            if facts.identities.get(key) is None or facts.identities[key] in values:
                return False
            values.add(facts.identities[key])
    return bool(values or not run.tasks)


def _same_order(runs: Sequence[Run]) -> bool:
    """Whether the inputs agree at every position, and vary enough for that to prove the order."""
    known = [[facts.identities for facts in _facts_of(run)] for run in runs]
    for key in (WHOLE_PLAN_ROW, INPUTS):
        first, *others = ({each[POSITION]: each.get(key) for each in tasks} for tasks in known)
        distinct = set(first.values())
        if all(distinct) and len(distinct) > len(first) / 2 and all(other == first for other in others):
            return True
    return False


def join(baseline: Sequence[Run], candidate: Sequence[Run], key: str) -> Pairs:
    """Every task of either side, in the baseline's order."""
    numbers, count = _numbers([*baseline, *candidate], key)
    sides = (baseline, numbers[: len(baseline)]), (candidate, numbers[len(baseline) :])
    pairs = Pairs(_pooled(*sides[0], count), _pooled(*sides[1], count))
    if baseline[0].facts is None:
        return pairs
    facts: list[FactsOfPair] = [([], []) for _ in range(count)]
    for side, (runs, own) in enumerate(sides):
        for run, tasks in zip(runs, own, strict=True):
            for task, known in zip(tasks.tolist(), _facts_of(run), strict=True):
                facts[task][side].append(known)
    return replace(pairs, facts=facts, named_by=None if key in (*BY_CONTENT, POSITION) else key)


def pool(runs: Sequence[Run], key: str) -> Tasks:
    """Several runs count as more repeats."""
    return _pooled(runs, *_numbers(runs, key))


def _numbers(runs: Sequence[Run], key: str) -> tuple[list[Array], int]:
    """The tasks of each run, numbered so that equal ones share a number; and how many numbers there are."""
    identities = [
        hashed(each.identities.get(key) or ("unknown", each.identities[POSITION]) for each in _facts_of(run))
        if run.facts
        else run.tasks.first.column("task")
        for run in runs
    ]
    number, first = numbered(np.concatenate(identities))
    return np.split(number, np.cumsum([len(each) for each in identities])[:-1]), len(first)


def _pooled(runs: Sequence[Run], numbers: Sequence[Array], count: int) -> Tasks:
    owner = np.concatenate([number[run.tasks.owner] for run, number in zip(runs, numbers, strict=True)])
    return Tasks.in_order(Samples.joined([run.tasks.samples for run in runs]), owner, count)


def texts_of(runs: Sequence[Run], samples: Samples) -> Iterator[tuple[int, SampleText]]:
    """The text of samples that come from these pooled runs, by their place in `samples`. A harness may have none."""
    for number, run in enumerate(runs):
        places = np.arange(len(samples)) if len(runs) == 1 else np.flatnonzero(samples.column(RUN) == number)
        own = list(samples.take(places))
        place_of = dict(zip(map(id, own), places.tolist(), strict=True))
        yield from ((place_of[id(sample)], text) for sample, text in (run.read_texts(own) if own else ()))
