"""A measured benchmark as evidence for the verdict, and what must be said about that verdict."""

import math
from collections.abc import Iterator

from nelcraft.analysis.behaviour.measures import token_growth
from nelcraft.analysis.compare.benchmark import Measurement, Options
from nelcraft.analysis.compare.damage import DAMAGED, damage_in_words
from nelcraft.analysis.compare.flips import score_changes
from nelcraft.analysis.compare.floor import TOO_LOW, headroom, too_low_in_words
from nelcraft.base.wording import counted
from nelcraft.model.problems import UNKNOWN, RunProblem, has_error, warning
from nelcraft.stats.difference import Difference
from nelcraft.stats.rewards import few_differ
from nelcraft.stats.verdict import Evidence, Rule, Ruling, too_few_tasks

# Damage that moves the baseline by less than this, and less than half the margin, is not worth a warning.
_NOTABLE_DAMAGE = 0.01


def evidence_of(measured: Measurement, options: Options, *, counts: bool = True) -> Evidence:
    factor, look = measured.share_per_unit, options.look.each.get(measured.name)
    flattery = flattery_of(measured, options)
    cautious = measured.gain if measured.repaired is None or DAMAGED in options.allow else measured.repaired
    cautious, hopeful = measured.extremes or (cautious, None)
    # That gain already allows for the damage and the gaps that the samples show.
    rest = sum(flattery.values()) - (measured.gain.value or 0) * factor + (cautious.value or 0) * factor
    evidence = Evidence(
        gain=measured.gain.scaled(factor),
        cautious_gain=cautious.scaled(factor).lowered(max(rest, 0)) if flattery or hopeful else None,
        hopeful_gain=hopeful and hopeful.scaled(factor),
        headroom=math.inf if TOO_LOW in options.allow else _headroom(measured, options),
        token_growth=None if options.max_token_growth is None else token_growth(measured.paired),
        is_invalid=has_error(measured.problems),
        is_broken=measured.only_candidate_broken,
        counts=counts and (measured.has_both_sides or has_error(measured.problems)),
        stopped_early=measured.stopped_early,
    )
    return look.applied_to(evidence) if look else evidence


def flattery_of(measured: Measurement, options: Options) -> dict[str, float]:
    """Without the doubts that the user allows."""
    return {code: size for code, size in measured.flattery.items() if code not in options.allow}


def _headroom(measured: Measurement, options: Options) -> float:
    # A baseline that only damage brought so low must not be left out, since that would hide the damage.
    if (flattered := sum(flattery_of(measured, options).values())) == UNKNOWN:
        return math.inf
    return headroom(measured.metric, measured.baseline, measured.baseline_score) + flattered


def limit_in_unit(measured: Measurement, rule: Rule) -> float | None:
    """The largest loss that passes, in the unit of the metric."""
    if rule.limit is None or measured.metric is None:
        return None
    return float(f"{rule.limit / measured.share_per_unit:.12g}")


def remarks(
    measured: Measurement, ruling: Ruling, rule: Rule, options: Options, *, held_back: bool
) -> Iterator[RunProblem]:
    """What makes a verdict worth less than it looks. `held_back` says that only doubts stand in the way of a PASS."""
    gain, metric = measured.gain, measured.metric
    if not metric or gain.value is None or has_error(measured.problems):
        return
    factor, unit = metric.shown_as
    damage = measured.flattery.get(DAMAGED, 0)
    # A PASS has allowed for it, unless it holds back the mean.
    matters = ruling.on_score != "PASS" or (held_back and rule.cap is not None)
    if damage and matters and (held_back or damage >= max(_NOTABLE_DAMAGE, (rule.margin or 0) / 2)):
        points = f"{damage / measured.share_per_unit * factor:.3g}{unit}"
        yield warning(DAMAGED, damage_in_words(measured.baseline, measured.candidate, points))
    if metric.direction == "guessed":
        ours, other = ("lower", "higher") if metric.lower_is_better else ("higher", "lower")
        message = f"{ours} is taken to be better for {metric.name}; if it is not, add --{other}-is-better"
        yield warning("direction-guessed", message)
    is_allowed = TOO_LOW in options.allow and rule.margin is not None and _headroom(measured, options) <= rule.margin
    if ruling.is_blind or is_allowed:
        yield warning(TOO_LOW, too_low_in_words(metric, measured.baseline, measured.baseline_score))
    if not (limit := limit_in_unit(measured, rule)) or gain.interval is None or ruling.is_blind:
        return
    yield from rare_failures(gain.scaled(factor), limit * factor, unit)
    paired = measured.paired
    if gain.method == "paired t" and few_differ(flipped := int((score_changes(paired) != 0).sum()), len(paired)):
        yield warning(
            "few-differences",
            f"the score differs in {flipped} of {counted(len(paired), 'task')}, which is too few to show how "
            "far it can differ, so the interval may be too narrow",
        )
    if metric.kind != "mean" and limit < 1:
        yield warning("odd-margin", f"the margin is in Elo points here, so {limit:g} allows almost no loss")


def rare_failures(gain: Difference, limit: float, unit: str) -> Iterator[RunProblem]:
    if too_few_tasks(gain, limit):
        yield warning(
            "too-few-tasks",
            f"{gain.tasks:,.0f} tasks cannot rule out rare, complete failures: the loss could be up to "
            f"{-gain.worst_case():.3g}{unit}, against a limit of {limit:.3g}. Use more tasks",
        )
