"""What the judges said of one sample."""

from dataclasses import dataclass
from typing import Literal

from nelcraft.stats.elo import Matchup


@dataclass(frozen=True, kw_only=True)
class Judgement:
    mode: Literal["rubric", "comparison"]
    error: str | None
    deliverables: str | None
    # The panel members that voted. In comparison mode, with their votes.
    judges: dict[str, Matchup | None]
    # Rubric mode.
    unclamped_score: float | None = None
    # Comparison mode.
    matchups: dict[str, Matchup]
    panel: dict[str, str | None]
    planned_votes: int = 0
    vote_errors: tuple[str, ...] = ()
    ties_without_verdict: int = 0
    imputed: bool = False

    @property
    def votes(self) -> int:
        return sum(matchup.votes for matchup in self.matchups.values())

    @property
    def lacks_votes(self) -> bool:
        return self.votes < self.planned_votes

    @property
    def was_clamped(self) -> bool:
        return self.unclamped_score is not None and not 0 <= self.unclamped_score <= 1
