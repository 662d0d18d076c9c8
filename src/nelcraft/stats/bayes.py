"""Bayes@N for a verifier that answers 0 or 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Posterior:
    """The posterior of the mean success rate, after `n` trials of each question."""

    n: int
    mean: float
    std: float


def bayes_at_n(successes: Sequence[float], trials: int) -> Posterior:
    """Each question's rate has a uniform prior, and so a beta posterior."""
    means = [(count + 1) / (trials + 2) for count in successes]
    variance = math.fsum(mean * (1 - mean) / (trials + 3) for mean in means)
    return Posterior(trials, fmean(means), math.sqrt(variance) / len(means))
