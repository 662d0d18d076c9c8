"""Choosing among a run's figures, and what a figure's name and values say about it."""

import math
import re
from collections.abc import Iterable, Sequence

from nelcraft.model.sample import LARGEST_SCORE, Sample

_PARTS = re.compile(r"[,/]")
_LOWER_IS_BETTER = re.compile(
    r"(?:^|[_. /])(?:perplexity|ppl|bits_per_byte|bpb|loss|nll|[wct]er|errors?(?:_rate)?|r?mse|mae|brier(?:_score)?"
    r"|distance|kld?|latency)(?:$|[_,/ ])",
    re.IGNORECASE,
)


def chosen_figure(names: Sequence[str], wanted: str | None) -> str | None:
    """The first name that has every part of the wanted one: `acc` finds `acc,none`, but not `acc_norm,none`."""
    if not wanted:
        return None
    if wanted in names:
        return wanted
    parts = {part.strip() for part in _PARTS.split(wanted)}
    return next((name for name in names if parts <= set(_PARTS.split(name))), None)


def sounds_lower_is_better(name: str) -> bool:
    """For files that do not record a metric's direction."""
    return bool(_LOWER_IS_BETTER.search(name))


def as_number(value: object) -> float | None:
    """None for text, NaN and whatever is too large to calculate with."""
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST_SCORE else None


def scale_of(values: Iterable[float]) -> tuple[int, int] | None:
    """Scores are shares if they all lie between 0 and 1. Otherwise their bounds are unknown."""
    return (0, 1) if all(0 <= value <= 1 for value in values) else None


def weighted_score(samples: Iterable[Sample]) -> float | None:
    scored = [sample for sample in samples if sample.status == "scored"]
    total = sum(sample.weight for sample in scored)
    return sum(sample.score * sample.weight for sample in scored) / total if total else None


def agree(rebuilt: float | None, stated: float | None) -> bool:
    return rebuilt is not None and stated is not None and math.isclose(rebuilt, stated, rel_tol=1e-6, abs_tol=1e-9)


def error_across_runs(share: float, tasks: int | None, steps: float | None) -> float:
    """nemo-skills states it as a share beside a score out of 100. SciCode's is for each problem, not each step."""
    return 100 * share * (tasks / steps if tasks and steps else 1)
