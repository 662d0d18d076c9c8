"""The difference between two sides, on the scale of their score."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, harmonic_mean

from nelcraft.compare.join import Pair
from nelcraft.compare.reading import Reading
from nelcraft.compare.results import Comparison, RepeatsNeeded
from nelcraft.runs.estimates import Group, estimate, group, matchups
from nelcraft.stats.elo import elo_difference, lead_at
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.paired import Repeats, needs_tango, noise_share, paired_difference
from nelcraft.stats.verdict import repeats_to_decide


def common_metric(readings: Sequence[Reading]) -> str:
    """Elo when every run has one. Otherwise the rows' rewards, which every mode has, or what the summaries give."""
    if all(reading.score.elo or reading.score.elo_difference for reading in readings):
        return "elo"
    return "mean_reward" if any(reading.run for reading in readings) else readings[0].score.score.name


def measure(result: Comparison, paired: Sequence[Pair], *, head_to_head: bool) -> Comparison:
    """Fill in both sides' scores and their difference, from the paired tasks."""
    sides = [pair.baseline.scored for pair in paired], [pair.candidate.scored for pair in paired]
    if head_to_head:
        # The anchor of a head-to-head run is arbitrary, so each side is shown as its lead over that anchor.
        before, after = (estimate("win_rate", side).mapped(lead_at) for side in sides)
    else:
        before, after = (estimate(result.metric, side) for side in sides)
    return replace(
        result,
        baseline_score=before,
        candidate_score=after,
        delta=_difference(result.metric, paired),
        method="Elo sandwich" if result.metric == "elo" else "Tango" if needs_tango(*_rewards(paired)) else "paired t",
        sectors=_by_sector(result.metric, paired),
    )


def subtract_summaries(result: Comparison, *sides: Sequence[Reading]) -> Comparison:
    """Without rows to pair there is a difference, but no interval."""

    def figure(reading: Reading) -> float | None:
        rating = reading.score.elo or reading.score.elo_difference
        return rating.value if rating and result.metric == "elo" else reading.score.score.value

    figures = [[value for value in map(figure, side) if value is not None] for side in sides]
    if not all(figures):
        return result
    before, after = map(fmean, figures)
    return replace(
        result, baseline_score=Estimate(before), candidate_score=Estimate(after), delta=Estimate(after - before)
    )


def repeats_needed(result: Comparison, paired: Sequence[Pair], margin: float) -> RepeatsNeeded:
    sides = _rewards(paired)
    share = noise_share(*sides) if result.metric != "elo" else None
    repeats = harmonic_mean([fmean(map(len, side)) for side in sides])
    return RepeatsNeeded(repeats_to_decide(result.delta, margin, repeats, 1 if share is None else share), share is None)


def _rewards(paired: Sequence[Pair]) -> tuple[Repeats, Repeats]:
    return [pair.baseline.rewards for pair in paired], [pair.candidate.rewards for pair in paired]


def _difference(metric: str, paired: Sequence[Pair]) -> Estimate:
    if metric != "elo":
        return paired_difference(*_rewards(paired))
    return elo_difference(
        [matchups(pair.baseline.scored) for pair in paired], [matchups(pair.candidate.scored) for pair in paired]
    )


def _by_sector(metric: str, paired: Sequence[Pair]) -> tuple[Group, ...]:
    sectors: dict[str, list[Pair]] = {}
    for pair in paired:
        if sector := pair.baseline.scored[0].sector:
            sectors.setdefault(sector, []).append(pair)
    groups = (group(name, len(some), _difference(metric, some)) for name, some in sectors.items())
    return tuple(sorted(groups, key=lambda sector: (sector.value or 0, sector.name)))
