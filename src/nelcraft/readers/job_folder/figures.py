"""The figures in a results.yml, and which of them is a benchmark's headline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nelcraft.catalog.benchmarks import BENCHMARKS, Benchmark
from nelcraft.model.fields import field_at, mapping_at
from nelcraft.model.run import Stated
from nelcraft.readers.figures import error_across_runs, stated_count, stated_number

_NOT_A_RESULT = re.compile(r"^num_|_statistics_|stderr|^(avg_tokens|gen_seconds|no_answer)$")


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


def figures_in(results: object) -> list[Figure]:
    """Those of the groups, then those of the tasks. Values that are not numbers are skipped."""
    return [
        Figure(str(group), str(metric), str(score), value, mapping_at(entry, "stats"))
        for section in ("groups", "tasks")
        for group, of_group in mapping_at(results, section).items()
        for metric, of_metric in mapping_at(of_group, "metrics").items()
        for score, entry in mapping_at(of_metric, "scores").items()
        if (value := stated_number(field_at(entry, "value"))) is not None
    ]


def headline_of(benchmark: Benchmark, figures: Sequence[Figure]) -> Stated | None:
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
    return stated_by(figure, figures, repeats or None)


def stated_by(figure: Figure, figures: Sequence[Figure], repeats: int | None = None) -> Stated:
    """A figure with the error and the count that the file gives for it."""
    in_group = {other.score: other.value for other in figures if other.group == figure.group}
    beside = {
        other.score: other.value for other in figures if (other.group, other.metric) == (figure.group, figure.metric)
    }
    entries = in_group.get("num_entries") or in_group.get("num_problems")
    tasks = stated_count(entries) or stated_count(figure.stats.get("count"))
    error = stated_number(figure.stats.get("stderr")) or beside.get(f"{figure.score}_stderr")
    if not error and (share := beside.get(f"{figure.score}_statistics_std_err_across_runs")):
        error = error_across_runs(share, tasks, stated_count(in_group.get("num_subtasks")))
    return Stated(figure.value, error, tasks, repeats)


def choices(task: str | None, figures: Sequence[Figure]) -> dict[str, Figure]:
    """The results of a task that nelcraft does not know, by name: those of its whole data set, or else all."""
    groups = {figure.group for figure in figures}
    whole = {group for group in groups if _flat(group) == _flat((task or "").rpartition(".")[2])}
    whole = whole or {group for group in groups if all(other.startswith(group) for other in groups)}
    return {
        figure.key if whole else f"{figure.group}/{figure.key}": figure
        for figure in figures
        if (figure.group in whole or not whole) and not _NOT_A_RESULT.search(figure.score)
    }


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
