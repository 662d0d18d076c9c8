"""The largest loss that passes, as a size with a unit."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt

# The normalized Elo runs from 0 to 100 over 2,000 Elo points.
ELO_PER_POINT = 20


@dataclass(frozen=True)
class Margin:
    """A point is 1% of the top of a metric's scale or, where it has none, of the baseline's figure."""

    size: float
    unit: Literal["points", "Elo points"] = "points"
    # The number as it was given, if it had no percent sign. On a single Elo rating it counts Elo points.
    bare: float | None = None

    @classmethod
    def parse(cls, given: str | float | Self, name: str = "--margin") -> Self:
        """`2%`, `2` and `0.02` all mean two points."""
        if isinstance(given, cls):
            return given
        text = str(given).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise NelcraftError(
                f"{name} is the largest loss to accept, such as 2% or 0.02; `{excerpt(text, 20)}` is not"
            )
        if text.endswith("%"):
            return cls(number)
        if is_ambiguous(number):
            raise NelcraftError(
                f"{name} {number:g} could mean {number:g} points or {number * 100:g}; "
                f"give {number:g}% for the first, or {number * 100:g}% for the second"
            )
        return cls(round(number * 100, 12) if number < 1 else number, bare=number)

    def in_elo(self) -> Self:
        """As it applies to a single Elo rating."""
        return self if self.bare is None else replace(self, size=self.bare, unit="Elo points")

    def share(self, name: str = "--margin") -> float:
        """In points divided by 100."""
        if self.unit == "Elo points":
            return self.size / ELO_PER_POINT / 100
        if self.size >= 100:
            raise NelcraftError(f"{name} {self} would pass any score; one point is 1% or 0.01")
        return self.size / 100

    @property
    def number(self) -> float:
        """A bare number that means the same."""
        return self.bare if self.bare is not None else self.size if self.size >= 1 else self.size / 100

    def __str__(self) -> str:
        return f"{self.size:.12g}%" if self.bare is None else f"{self.bare:.12g}"


def is_ambiguous(number: float) -> bool:
    """Nobody accepts a loss of 50 points, but half a point is a usual margin."""
    return 0.1 <= number < 1
