"""The figures in a results.yml, and which of them is a benchmark's headline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nelcraft.catalog.benchmarks import BENCHMARKS, Benchmark
from nelcraft.model.fields import field_at, mapping_at

# No score or count is larger, and the statistics would overflow.
_LARGEST = 1e15


@dataclass(frozen=True)
class Figure:
    group: str
    metric: str
    score: str
    value: float
    stats: dict[str, Any]

    @property
    def key(self) -> str:
        return self.metric if self.metric == self.score else f"{self.metric}/{self.score}"


@dataclass(frozen=True)
class Headline:
    value: float
    standard_error: float | None
    questions: int | None
    repeats: int | None


def figures_in(results: object) -> list[Figure]:
    """Those of the groups, then those of the tasks. One that is no number is passed over."""
    return [
        Figure(group, metric, score, value, mapping_at(entry, "stats"))
        for section in ("groups", "tasks")
        for group, of_group in mapping_at(results, section).items()
        for metric, of_metric in mapping_at(of_group, "metrics").items()
        for score, entry in mapping_at(of_metric, "scores").items()
        if (value := number(field_at(entry, "value"))) is not None
    ]


def number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < _LARGEST else None


def count(value: Any) -> int | None:
    found = number(value)
    return int(found) if found and found >= 1 else None


def headline_of(benchmark: Benchmark, figures: Sequence[Figure]) -> Headline | None:
    """The mean over all repeats on the whole data set: never pass@k, a majority vote or a subset."""
    pattern = re.compile(
        rf"(?:(?:.*_)?(?:pass_at_1|score)(?:_avg_of_(\d{{1,6}}))?_)?{_flat(benchmark.metric)}(?:_avg_of_(\d{{1,6}}))?"
    )
    found = [
        (figure, int(match[1] or match[2] or 0))
        for figure in figures
        if (match := pattern.fullmatch(_flat(figure.key)))
    ]
    found = [(figure, repeats) for figure, repeats in found if _is_whole(benchmark, figure.group)] or found
    if len({figure.group for figure, _ in found}) != 1:
        return None
    figure, repeats = max(found, key=lambda each: each[1])
    entries = (other.value for other in figures if other.group == figure.group and other.score == "num_entries")
    questions = count(next(entries, None)) or count(figure.stats.get("count"))
    return Headline(figure.value, number(figure.stats.get("stderr")), questions, repeats or None)


def benchmark_among(figures: Sequence[Figure]) -> Benchmark | None:
    """For a results.yml that does not name its task: the benchmark whose data set and headline it has."""
    for benchmark in BENCHMARKS.values():
        if headline_of(benchmark, [figure for figure in figures if _is_whole(benchmark, figure.group)]):
            return benchmark
    return None


def _is_whole(benchmark: Benchmark, group: str) -> bool:
    return _flat(group) in (_flat(benchmark.data_set), _flat(benchmark.task))


def _flat(name: str) -> str:
    """One spelling for `pass@1[avg-of-8]` and for what MLflow makes of it."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower().replace("@", "_at_")).strip("_")
