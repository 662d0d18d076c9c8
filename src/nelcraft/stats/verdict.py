"""What an interval says about a margin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nelcraft.stats.difference import Difference, mean_difference
from nelcraft.stats.estimate import TAIL, Estimate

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


def judge(difference: Difference, margin: float, pass_tail: float = TAIL, fail_tail: float = TAIL) -> Verdict:
    """Like `decide`, but a PASS must also rule out rare failures. A tail of 0 forbids that verdict."""
    if difference.interval is None:
        return "INCONCLUSIVE"
    if pass_tail and difference.worst_case(pass_tail) > -margin:
        return "PASS"
    return "FAIL" if fail_tail and difference.interval(fail_tail)[1] < -margin else "INCONCLUSIVE"


def too_few_tasks(difference: Difference, margin: float) -> bool:
    """Whether the interval is within the margin, but rare failures that these tasks could miss are not."""
    return decide(difference.estimate(), margin) == "PASS" and judge(difference, margin) != "PASS"


@dataclass(frozen=True)
class CappedVerdict:
    """The verdict on several benchmarks, and those on its conditions: the mean's margin and each benchmark's cap."""

    verdict: Verdict
    mean: Difference
    of_mean: Verdict
    of_each: tuple[Verdict, ...]


def judge_with_cap(
    differences: Sequence[Difference], margin: float, cap: float, fail_tails: Sequence[float] | None = None
) -> CappedVerdict:
    """The margin applies to the mean and the cap to each benchmark. All are in points divided by 100.

    PASS needs every condition to hold, so it needs no correction. Any one condition gives FAIL, so they share its
    error rate. `fail_tails` replaces the benchmarks' shares, when part of them was spent on earlier looks.
    A benchmark with too few tasks for the cap still passes; `too_few_tasks` says when to warn of that.
    """
    share = TAIL / (len(differences) + 1)
    mean = mean_difference(differences)
    of_mean = judge(mean, margin, fail_tail=share)
    of_each = tuple(
        judge(Difference(difference.value, difference.interval), cap, fail_tail=tail)
        for difference, tail in zip(differences, fail_tails or [share] * len(differences), strict=True)
    )
    found = {of_mean, *of_each}
    return CappedVerdict(
        "FAIL" if "FAIL" in found else "PASS" if found == {"PASS"} else "INCONCLUSIVE", mean, of_mean, of_each
    )


def repeats_to_decide(difference: Estimate, margin: float, repeats: float, noise_share: float) -> int | None:
    """The repeats of each task at which the interval would clear the margin, if the difference stayed as it is.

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
