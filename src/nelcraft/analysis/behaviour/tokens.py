"""Output tokens: how much they grew, the limit on that, and how they are distributed."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean

from nelcraft.analysis.behaviour.results import Lengths
from nelcraft.analysis.behaviour.tasks import Tasks, recorded_by_both
from nelcraft.errors import NelcraftError
from nelcraft.stats.estimate import Estimate, from_influences
from nelcraft.stats.rewards import task_means
from nelcraft.stats.verdict import Verdict

_MOST_BINS = 24
_WORST_FIRST: tuple[Verdict, ...] = ("INVALID", "FAIL", "INCONCLUSIVE")


def check_growth_limit(limit: float | None) -> None:
    if limit is not None and not 0 < limit < 1:
        raise NelcraftError("the limit on token growth must be between 0 and 1; for 5%, give 0.05")


def token_growth(baseline: Tasks, candidate: Tasks) -> Estimate:
    """The ratio of the sides' mean output tokens, minus 1. The interval is from the delta method."""
    before, after = map(task_means, recorded_by_both(baseline, candidate, "output_tokens"))
    if not any(before):
        return Estimate()
    ratio, total = fmean(after) / fmean(before), sum(before)
    influences = [(new - ratio * old) / total for old, new in zip(before, after, strict=True)]
    return from_influences(ratio - 1, influences).mapped(lambda growth: max(growth, -1))


def judge_growth(growth: Estimate | None, limit: float) -> Verdict:
    """As with the margin, only an interval that lies on one side of the limit decides."""
    if growth is None or growth.ci95 is None:
        return "INCONCLUSIVE"
    low, high = growth.ci95
    return "FAIL" if low > limit else "PASS" if high <= limit else "INCONCLUSIVE"


def combined_verdict(on_score: Verdict | None, on_tokens: Iterable[Verdict]) -> Verdict | None:
    """A PASS needs all of them. Without a verdict on the score, the tokens can only fail a candidate."""
    found = {on_score, *on_tokens}
    if on_score is None:
        return "FAIL" if "FAIL" in found else None
    return next((verdict for verdict in _WORST_FIRST if verdict in found), "PASS")


def apparent_limit(tasks: Tasks) -> int | None:
    """For a run that does not record its token limit: the length of its cut-off responses, if they all have one."""
    found = {sample.output_tokens for task in tasks for sample in task if sample.cut_off}
    return found.pop() if len(found) == 1 else None


def lengths(baseline: Tasks, candidate: Tasks) -> Lengths | None:
    before, after = (
        sorted(sample.output_tokens for task in side for sample in task if sample.output_tokens is not None)
        for side in (baseline, candidate)
    )
    if not before or not after:
        return None
    edges = _edges(min(before[0], after[0]), max(before[-1], after[-1]) + 1)
    return Lengths(edges, _counts(before, edges), _counts(after, edges))


def _edges(low: int, high: int) -> tuple[int, ...]:
    """One bin for each length if there are few. Otherwise bins that grow by a factor, as lengths have a long tail."""
    if high - low <= _MOST_BINS:
        return tuple(range(low, high + 1))
    start = max(low, 1)
    inner = (round(start * (high / start) ** (step / _MOST_BINS)) for step in range(1, _MOST_BINS))
    return tuple(sorted({low, *inner, high}))


def _counts(ordered: list[int], edges: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(bisect_left(ordered, high) - bisect_left(ordered, low) for low, high in pairwise(edges))
