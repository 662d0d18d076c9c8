"""Output tokens: how much they grew, and how they are distributed."""

import numpy as np

from nelcraft.analysis.behaviour.results import Lengths
from nelcraft.analysis.join import Pairs
from nelcraft.errors import NelcraftError
from nelcraft.model.columns import Samples
from nelcraft.stats.arrays import sums_by
from nelcraft.stats.estimate import Estimate, from_influences

_MOST_BINS = 24


def check_growth_limit(limit: float | None) -> None:
    if limit is not None and not 0 < limit < 1:
        raise NelcraftError("the limit on token growth must be between 0 and 1; for 5%, give 0.05")


def token_growth(pairs: Pairs) -> Estimate:
    """The ratio of the sides' mean output tokens, minus 1. The interval is from the delta method."""
    known = pairs.recording("output_tokens")
    before, after = (side.rewards("output_tokens").means for side in known.sides)
    if not before.any():
        return Estimate()
    ratio, clusters = float(after.sum() / before.sum()), known.weighting.clusters
    influences = (after - ratio * before) / before.sum()
    found = from_influences(ratio - 1, influences if clusters is None else sums_by(clusters, influences))
    return found.mapped(lambda growth: max(growth, -1))


def apparent_limit(samples: Samples) -> int | None:
    """For a run that does not record its token limit: the length of its cut-off responses, if they all have one."""
    found = np.unique(samples.column("output_tokens")[samples.have("cut_off")])
    return int(found[0]) if len(found) == 1 and found[0] >= 0 else None


def lengths(pairs: Pairs) -> Lengths | None:
    before, after = (
        side.samples.column("output_tokens")[side.samples.recorded("output_tokens")] for side in pairs.sides
    )
    if not before.size or not after.size:
        return None
    edges = _edges(int(min(before.min(), after.min())), int(max(before.max(), after.max())) + 1)
    return Lengths(edges, tuple(np.histogram(before, edges)[0].tolist()), tuple(np.histogram(after, edges)[0].tolist()))


def _edges(low: int, high: int) -> tuple[int, ...]:
    """One bin for each length if there are few. Otherwise bins that grow by a factor, as lengths have a long tail."""
    if high - low <= _MOST_BINS:
        return tuple(range(low, high + 1))
    start = max(low, 1)
    inner = (round(start * (high / start) ** (step / _MOST_BINS)) for step in range(1, _MOST_BINS))
    return tuple(sorted({low, *inner, high}))
