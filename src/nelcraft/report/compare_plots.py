"""The geometry of the page's plots, in percent, so that they fit any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from nelcraft.analysis.behaviour.results import FAULTS, Lengths
from nelcraft.analysis.compare.results import Comparison
from nelcraft.model.margin import ELO_PER_POINT
from nelcraft.report.behaviour import is_shown
from nelcraft.report.compare_table import ELO_POINTS, POINTS, Candidate, Overview, Row
from nelcraft.stats.estimate import Estimate

_MOST_BARS = 440
_MOST_LENGTH_LABELS = 7


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Bar:
    delta: float
    task: str


@dataclass(frozen=True)
class Whisker:
    """A row of the table on the plot's common axis."""

    label: str
    row: Row
    delta: Estimate
    limit: float | None


@dataclass(frozen=True)
class Forest:
    """Every difference against its limit. A group is one candidate, and has a title if it has several benchmarks."""

    axis: Axis
    unit: str
    groups: list[tuple[Candidate | None, list[Whisker]]]
    # Where each limit is on the axis, by its name.
    limits: dict[str, float]


@dataclass(frozen=True)
class LengthBin:
    title: str
    label: str
    # In percent of the tallest bar.
    baseline: float
    candidate: float


def axis(values: Iterable[float | None]) -> Axis:
    """An axis that holds zero and the values, with a few round ticks."""
    known = [0, *(value for value in values if value is not None)]
    width = max(known) - min(known)
    if width < 1e-9:
        width = 1
    low, high = min(known) - width * 0.12, max(known) + width * 0.12
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    return Axis(low, high, [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)])


def forest(overview: Overview) -> Forest | None:
    units = {row.unit for row in overview.rows if row.delta.value is not None}
    if not units:
        return None
    # Benchmarks in different units share the axis in points, as the verdict counts them.
    in_points = len(units) > 1 or (len(overview.benchmarks) > 1 and units == {""})

    def whisker(row: Row, name: str = "") -> Whisker:
        factor = _to_points(row) if in_points else 1
        limit = None if row.limit is None else -row.limit * factor
        return Whisker(name or row.benchmark, row, row.gain.mapped(lambda value: value * factor), limit)

    groups: list[tuple[Candidate | None, list[Whisker]]]
    if len(overview.benchmarks) == 1:
        groups = [(None, [whisker(row, each.name) for each in overview.candidates for row in each.rows])]
    else:
        groups = [(each, [whisker(row) for row in each.rows]) for each in overview.candidates]
    every = [one for _, some in groups for one in some]
    limits = {one.row.limit_name: one.limit for one in every if one.limit is not None}
    common_axis = axis([*limits.values(), *reach(one.delta for one in every)])
    return Forest(common_axis, POINTS if in_points else min(units), groups, limits)


def _to_points(row: Row) -> float:
    """Without a scale, a point is one percent of the baseline's figure."""
    return {POINTS: 1, ELO_POINTS: 1 / ELO_PER_POINT}.get(row.unit) or 100 / abs(row.baseline.value or 1)


def reach(estimates: Iterable[Estimate]) -> list[float | None]:
    return [value for estimate in estimates for value in (estimate.value, *(estimate.ci95 or ()))]


def causes(candidate: Candidate) -> dict[str, float]:
    """The points gained or lost to each recorded cause, averaged over the benchmarks. Empty if none is recorded."""
    rows = [row for row in candidate.rows if row.source.loss_by_cause]
    recorded = [cause for cause in FAULTS if any(is_shown(cause, row.source.behaviour) for row in rows)]
    recorded += ["failed"] if any(row.source.loss_by_cause and row.source.loss_by_cause.failed for row in rows) else []
    points: dict[str, float] = {
        cause: fmean(getattr(row.source.loss_by_cause, cause) * row.factor for row in rows)
        for cause in (*recorded, "other")
        if recorded
    }
    return points if any(points.values()) else {}


def length_bins(lengths: Lengths) -> list[LengthBin]:
    shares = [[count / sum(side) for count in side] for side in (lengths.baseline, lengths.candidate)]
    tallest = max(map(max, shares))
    label_every = math.ceil(len(lengths.baseline) / _MOST_LENGTH_LABELS)
    bins = []
    for index, ((low, high), before, after) in enumerate(zip(pairwise(lengths.edges), *shares, strict=True)):
        tokens = f"{low:,}" if high == low + 1 else f"{low:,} to {high - 1:,}"
        title = f"{tokens} tokens: {before:.1%} of the baseline's responses, {after:.1%} of the candidate's"
        label = "" if index % label_every else f"{low / 1000:.3g}k" if low >= 1000 else str(low)
        bins.append(LengthBin(title, label, round(100 * before / tallest, 1), round(100 * after / tallest, 1)))
    return bins


def bars(comparison: Comparison) -> list[Bar]:
    """Each paired task's difference, worst first; of very many, evenly spaced ones with both extremes.

    Empty if all changes have one size, since counts then say it all, or if they may be on different scales.
    """
    are_all_listed = len(comparison.flips) == comparison.tasks.flipped
    if len({abs(flip.delta) for flip in comparison.flips}) <= 1 or len(comparison.benchmarks) > 1 or not are_all_listed:
        return []
    flipped = [Bar(flip.delta, flip.task) for flip in comparison.flips]
    every = sorted(flipped + [Bar(0, "")] * comparison.tasks.identical, key=lambda bar: bar.delta)
    if len(every) <= _MOST_BARS:
        return every
    return [every[place * (len(every) - 1) // (_MOST_BARS - 1)] for place in range(_MOST_BARS)]
