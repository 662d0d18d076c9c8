"""The geometry of the page's plots, in percent, so that they fit any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from nelcraft.analysis.behaviour import Lengths
from nelcraft.analysis.compare.results import Comparison
from nelcraft.report.comparison.table import POINTS, Candidate, Overview, Row
from nelcraft.stats.estimate import Estimate

_MOST_BARS = 440
_MOST_LENGTH_LABELS = 7
_FEWEST_ROWS = 8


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
class Dot:
    name: str
    verdict: str | None
    size: int
    gain: Estimate
    # In lines of text from the top.
    depth: float
    depth_of_label: float


@dataclass(frozen=True)
class TradeOff:
    """Size against the gain in points, with the largest model first."""

    axis: Axis
    limit: float | None
    dots: list[Dot]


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
        factor = row.points_per_unit if in_points else 1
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


def trade_off(overview: Overview) -> TradeOff | None:
    """Each candidate is shown by what the margin applies to: the mean, or else its worst benchmark."""
    found = []
    for each in overview.candidates:
        rows = [row for row in each.rows if row.delta.value is not None and row.source.counted]
        if rows and each.comparison.size_bytes:
            row = min(rows, key=lambda row: (not row.is_mean, row.gain_in_points.value))
            found.append((each.comparison.size_bytes, each.name, each.comparison.verdict, row))
    sizes = [size for size, *_ in found] + list(filter(None, [overview.result.baseline_footprint.size_bytes]))
    if len(found) < 2 or min(sizes) == max(sizes):
        return None
    limit = next((-row.limit * row.points_per_unit for *_, row in found if row.limit is not None), None)
    models = [(size, name, verdict, row.gain_in_points) for size, name, verdict, row in found]
    models += [(size, overview.names[0], None, Estimate(0)) for size in sizes[len(found) :]]
    rows_high, lowest = max(2 * len(models), _FEWEST_ROWS), -1.0
    dots = []
    for size, name, verdict, gain in sorted(models, key=lambda model: -model[0]):
        depth = (rows_high - 1) * math.log(max(sizes) / size) / math.log(max(sizes) / min(sizes))
        # A label moves down if another is in its place.
        lowest = max(depth, lowest + 1)
        dots.append(Dot(name, verdict, size, gain, round(depth, 2), round(lowest, 2)))
    return TradeOff(axis([limit, *reach(dot.gain for dot in dots)]), limit, dots)


def reach(estimates: Iterable[Estimate]) -> list[float | None]:
    return [value for estimate in estimates for value in (estimate.value, *(estimate.ci95 or ()))]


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
