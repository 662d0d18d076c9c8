"""How far one model's next-token probabilities are from another's. `drift` and `compare` both report it."""

from dataclasses import dataclass, field
from typing import Literal

from nelcraft.stats.estimate import Estimate

Size = Literal["noise", "small", "moderate", "large", "broken"]


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """The intervals treat each passage as one observation. A figure that was not measured is null."""

    # In nats, over the scored positions: the mean, the median and the 99th percentile.
    kl: Estimate = field(default_factory=Estimate)
    kl_median: float | None = None
    kl_p99: float | None = None
    # True if they are over the whole vocabulary. From servers, they are lower bounds.
    exact: bool = False
    # The baseline's probability of the tokens that were seen on both sides. The nearer to 1, the tighter the bound.
    mass_covered: float | None = None
    top1_agreement: float | None = None
    top1_ci95: tuple[float, float] | None = None
    perplexity: float | None = None
    # Divided by the baseline's.
    perplexity_ratio: Estimate = field(default_factory=Estimate)
    positions: int = 0


@dataclass(frozen=True, kw_only=True)
class CandidateDrift(Divergence):
    name: str
    size: Size
    alarm: bool
