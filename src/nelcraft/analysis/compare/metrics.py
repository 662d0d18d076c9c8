"""The figures, other than the score, that both sides have."""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from nelcraft.analysis.compare.results import SharedMetric
from nelcraft.analysis.join import Pairs
from nelcraft.model.identity import TaskFacts
from nelcraft.model.run import Run
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.paired import paired_difference
from nelcraft.stats.rewards import Rewards

_K = re.compile(r"(?<=@)\d+|(?<=-of-)\d+")


def shared_metrics(pairs: Pairs, baseline: Sequence[Run], candidate: Sequence[Run]) -> tuple[SharedMetric, ...]:
    """From the paired tasks' rows where they have the figure, otherwise from the summaries. Changed ones first."""
    ours, theirs = _summarised(baseline), _summarised(candidate)
    from_rows = list(_from_rows(pairs))
    # A summary's means are of the rows' fields, and the rows give them with an interval.
    repeated = {f"mean/{metric.name}" for metric in from_rows}
    names = [name for name in ours if name in theirs and name not in repeated and (ours[name] or theirs[name])]
    summarised = [
        SharedMetric(name, ours[name], theirs[name], Estimate(theirs[name] - ours[name])) for name in _ends_of_k(names)
    ]
    return tuple(sorted([*summarised, *from_rows], key=lambda metric: not metric.delta.value))


def _from_rows(pairs: Pairs) -> Iterator[SharedMetric]:
    tasks: dict[str, list[tuple[list[float], list[float]]]] = {}
    for facts in pairs.facts:
        ours, theirs = map(_values, facts)
        for name in ours.keys() & theirs.keys():
            tasks.setdefault(name, []).append((ours[name], theirs[name]))
    for name in _ends_of_k(sorted(tasks)):
        before, after = map(Rewards.of, zip(*tasks[name], strict=True))
        if before.values.any() or after.values.any():
            means = float(before.means.mean()), float(after.means.mean())
            yield SharedMetric(name, *means, paired_difference(before, after))


def _values(known: Sequence[TaskFacts]) -> dict[str, list[float]]:
    if len(known) == 1:
        return known[0].figures
    values: dict[str, list[float]] = {}
    for facts in known:
        for name, some in facts.figures.items():
            values.setdefault(name, []).extend(some)
    return values


def _summarised(runs: Sequence[Run]) -> dict[str, float]:
    """The mean, over pooled runs, of what all their summaries have."""
    names = [name for name in runs[0].figures if all(name in run.figures for run in runs)]
    return {name: fmean(run.figures[name] for run in runs) for name in names}


def _ends_of_k(names: Iterable[str]) -> list[str]:
    """Of pass@1, pass@2 and so on, and of each such family, only the smallest and the largest k."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(_K.sub("k", name), []).append(name)
    by_k = (sorted(family, key=lambda name: [int(k) for k in _K.findall(name)]) for family in families.values())
    return [name for family in by_k for name in dict.fromkeys((family[0], family[-1]))]
