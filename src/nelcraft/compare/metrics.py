"""The figures, other than the score, that both sides have."""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from nelcraft.compare.join import Half, Pair
from nelcraft.compare.reading import Reading, is_metric
from nelcraft.compare.results import SharedMetric
from nelcraft.runs.summaries import read_summaries
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.paired import paired_difference

# Gym's descriptive statistics and bookkeeping, and the scores, which have their own line.
_NOT_A_RESULT = re.compile(
    r"^(max|min|median|std|sem?|p\d+|ci_\w+|histogram|\w+_across_repeats|rubric|coverage|comparison)/"
    r"|/(max|min|median|p\d+|ci_\w+|\w*std_(dev|err)\w*|_ng_\w+)$|_ci(95)?_(lower|upper)$"
    r"|^(num_repeats|sample_count|missing_count|token_usage_version)$"
)
_K = re.compile(r"(?<=@)\d+|(?<=-of-)\d+")


def shared_metrics(
    pairs: Sequence[Pair], baseline: Sequence[Reading], candidate: Sequence[Reading]
) -> tuple[SharedMetric, ...]:
    """From the paired tasks' rows where they have the figure, otherwise from the summaries. Changed ones first."""
    ours, theirs = _summarised(baseline), _summarised(candidate)
    from_rows = list(_from_rows(pairs))
    # Gym's means are of the rows' fields, and the rows give them with an interval.
    repeated = {f"mean/{metric.name}" for metric in from_rows}
    means = (name for name in ours if not name.startswith("mean/") or is_metric(name.removeprefix("mean/")))
    names = [name for name in means if name in theirs and name not in repeated and (ours[name] or theirs[name])]
    summarised = [
        SharedMetric(name, ours[name], theirs[name], Estimate(theirs[name] - ours[name])) for name in _ends_of_k(names)
    ]
    return tuple(sorted([*summarised, *from_rows], key=lambda metric: not metric.delta.value))


def _from_rows(pairs: Sequence[Pair]) -> Iterator[SharedMetric]:
    tasks: dict[str, list[tuple[list[float], list[float]]]] = {}
    for pair in pairs:
        ours, theirs = _values(pair.baseline), _values(pair.candidate)
        for name in ours.keys() & theirs.keys():
            tasks.setdefault(name, []).append((ours[name], theirs[name]))
    for name in _ends_of_k(sorted(tasks)):
        before, after = zip(*tasks[name], strict=True)
        if any(map(any, before + after)):
            yield SharedMetric(
                name, fmean(map(fmean, before)), fmean(map(fmean, after)), paired_difference(before, after)
            )


def _values(half: Half) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for _, record in half.records:
        for name, some in record.metrics.items():
            values.setdefault(name, []).extend(some)
    return values


def _summarised(readings: Sequence[Reading]) -> dict[str, float]:
    """The mean, over pooled runs, of what all their summaries have."""
    found = [read_summaries(reading.files, reading.score.agent)[0] for reading in readings]
    first, *others = each = [summaries[0].metrics if summaries else {} for summaries in found]
    names = [name for name in first if not _NOT_A_RESULT.search(name) and all(name in other for other in others)]
    return {name: fmean(metrics[name] for metrics in each) for name in names}


def _ends_of_k(names: Iterable[str]) -> list[str]:
    """Of pass@1, pass@2 and so on, and of each such family, only the smallest and the largest k."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(_K.sub("k", name), []).append(name)
    by_k = (sorted(family, key=lambda name: [int(k) for k in _K.findall(name)]) for family in families.values())
    return [name for family in by_k for name in dict.fromkeys((family[0], family[-1]))]
