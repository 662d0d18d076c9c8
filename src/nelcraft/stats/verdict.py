"""What an interval says about a margin."""

import math
from typing import Literal

from nelcraft.stats.estimate import Estimate

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE", "INVALID"]

MOST_REPEATS = 100


def decide(difference: Estimate, margin: float) -> Verdict:
    """Whether the candidate is shown to be within `margin` of the baseline, or shown not to be."""
    if difference.ci95 is None:
        return "INCONCLUSIVE"
    low, high = difference.ci95
    if low > -margin:
        return "PASS"
    return "FAIL" if high < -margin else "INCONCLUSIVE"


def repeats_to_decide(difference: Estimate, margin: float, repeats: float, noise_share: float) -> int | None:
    """The repeats a task at which the interval would clear the margin, if the difference stayed as it is.

    Only `noise_share` of the variance shrinks with repeats. None when no number up to MOST_REPEATS would do.
    """
    if difference.value is None or difference.ci95 is None:
        return None
    low, high = difference.ci95
    reach = difference.value - low if difference.value > -margin else high - difference.value
    if not reach:
        return None
    room_for_noise = ((difference.value + margin) / reach) ** 2 - (1 - noise_share)
    if room_for_noise <= 0 or repeats * noise_share / room_for_noise >= MOST_REPEATS:
        return None
    return math.floor(max(repeats * noise_share / room_for_noise, repeats)) + 1
