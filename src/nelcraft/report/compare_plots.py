"""The geometry of the page's plots, in percent, so that they fit any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nelcraft.analysis.compare.results import Comparison

_MOST_BARS = 440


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


def bars(comparison: Comparison) -> list[Bar]:
    """Each paired task's difference, worst first. Of very many, evenly spaced ones with both extremes."""
    flipped = [Bar(flip.delta, flip.task) for flip in comparison.flips]
    every = sorted(flipped + [Bar(0, "")] * comparison.tasks.identical, key=lambda bar: bar.delta)
    if len(every) <= _MOST_BARS:
        return every
    return [every[place * (len(every) - 1) // (_MOST_BARS - 1)] for place in range(_MOST_BARS)]
