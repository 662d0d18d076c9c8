"""Sorting runs into benchmarks. Runs of one benchmark are compared or pooled, and two benchmarks are never merged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.identity import INPUTS, PLANNED_INPUTS
from nelcraft.model.run import Run
from nelcraft.readers.figures import chosen_figure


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
