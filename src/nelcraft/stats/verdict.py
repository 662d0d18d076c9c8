"""The one rule for a verdict. Every size here is in points divided by 100."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from nelcraft.stats.difference import Difference, mean_difference
from nelcraft.stats.estimate import TAIL, Estimate

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE", "INVALID"]

MOST_REPEATS = 100
# A loss that is shown stands, whatever became of the other benchmarks. None is a condition that nobody judged.
_WORST_FIRST: tuple[Verdict | None, ...] = ("FAIL", "INVALID", None, "INCONCLUSIVE", "PASS")


@dataclass(frozen=True)
class Rule:
    """The largest loss that passes. With a cap, the margin applies to the mean and the cap to each benchmark."""

    margin: float | None
    cap: float | None = None
    token_growth: float | None = None

    @property
    def limit(self) -> float | None:
        """For one benchmark."""
        return self.margin if self.cap is None else self.cap


@dataclass(frozen=True)
class Rates:
    """The error rates of a study's look, besides those that its benchmarks bring."""

    # The mean's tail probabilities for PASS and FAIL.
    of_mean: tuple[float, float] | None = None
    # How many benchmarks the look lacks. They rule out a PASS, and for a FAIL they count as having lost nothing.
    absent: int = 0


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What one benchmark shows."""

    # Negative for a loss.
    gain: Difference
    # The gain without all that may have flattered the candidate, if anything did. A PASS must hold for both.
    cautious_gain: Difference | None = None
    # The gain if every unanswered task went the candidate's way. A FAIL must hold for it.
    hopeful_gain: Difference | None = None
    # The largest loss that could have shown: how far the baseline is surely above guessing.
    headroom: float = math.inf
    token_growth: Estimate | None = None
    is_invalid: bool = False
    # The candidate's responses are broken and the baseline's are not, which is a loss whatever the scores say.
    is_broken: bool = False
    # False for a part of a group. It gets a verdict, but only the group's counts.
    counts: bool = True
    # At a look, the tail probabilities for PASS and FAIL. A tail of 0 forbids that verdict.
    tails: tuple[float, float] | None = None
    # It was within its limit at an earlier look.
    has_passed: bool = False
    stopped_early: bool = False


@dataclass(frozen=True)
class Ruling:
    """A verdict, and the two that it is made of."""

    verdict: Verdict | None
    on_score: Verdict | None
    on_tokens: Verdict | None = None
    # No loss beyond the margin could have shown, so this benchmark can only FAIL.
    is_blind: bool = False


@dataclass(frozen=True)
class Decision:
    overall: Ruling
    each: tuple[Ruling, ...]
    # Over the benchmarks that count and are not blind. It gets a verdict only with a cap.
    mean: Difference
    of_mean: Verdict | None


def decide(
    evidence: Sequence[Evidence], rule: Rule, *, unfinished: Verdict | None = None, rates: Rates | None = None
) -> Decision:
    """The verdict on each benchmark, and on all together.

    PASS needs every condition to hold, so it needs no correction. With a cap, the conditions share the error rate
    of FAIL. While samples are still to come, the overall verdict can only be the one in `unfinished`.
    """
    rates = rates or Rates()
    usual_tails = TAIL, usual_fail_tail(sum(each.counts for each in evidence), capped=rule.cap is not None)
    rulings = tuple(_of_benchmark(each, rule, usual_tails) for each in evidence)
    judged = [(each, ruling) for each, ruling in zip(evidence, rulings, strict=True) if each.counts]
    sighted = [each for each, ruling in judged if not ruling.is_blind]
    averaged = sighted or [each for each, _ in judged]
    is_invalid = any(each.is_invalid for each, _ in judged)
    means = [Difference() if is_invalid else mean_difference(gains) for gains in _gains(averaged)]
    of_mean: Verdict | None = None
    if rule.cap is not None and rule.margin is not None:
        tails = rates.of_mean or usual_tails
        limit = rule.margin * (1 + rates.absent / max(len(averaged), 1))
        of_mean = _judge(means, limit, tails[0] if sighted and not rates.absent else 0, tails[1])
    found = [ruling.on_score for _, ruling in judged if not (ruling.is_blind and ruling.on_score == "INCONCLUSIVE")]
    nothing_shown: Verdict | None = None if rule.margin is None else "INCONCLUSIVE"
    on_score = unfinished or _worst([*(found or [nothing_shown]), *filter(None, [of_mean])])
    # With all its tasks, a benchmark that is low so far may count or be left out. An early PASS must hold either way.
    sure = [each for each in sighted if each.headroom > (rule.margin or 0)]
    if on_score == "PASS" and (
        rates.absent or (len(sure) < len(sighted) and decide(sure, rule, rates=rates).overall.on_score != "PASS")
    ):
        on_score = "INCONCLUSIVE"
    on_tokens = _worst(ruling.on_tokens for _, ruling in judged if ruling.on_tokens)
    return Decision(
        Ruling(unfinished or _with_tokens(on_score, on_tokens), on_score, on_tokens), rulings, means[0], of_mean
    )


def usual_fail_tail(benchmarks: int, *, capped: bool) -> float:
    return TAIL / (benchmarks + 1) if capped else TAIL


def _gains(evidence: Sequence[Evidence]) -> list[list[Difference]]:
    """The benchmarks' measured gains, their cautious ones, and their hopeful ones."""
    return [
        [each.gain for each in evidence],
        [each.cautious_gain or each.gain for each in evidence],
        [each.hopeful_gain or each.gain for each in evidence],
    ]


def _of_benchmark(evidence: Evidence, rule: Rule, usual_tails: tuple[float, float]) -> Ruling:
    if evidence.is_invalid:
        return Ruling("INVALID", "INVALID")
    on_tokens = None if rule.token_growth is None else _judge_growth(evidence.token_growth, rule.token_growth)
    if rule.margin is None or rule.limit is None:
        return Ruling(_with_tokens(None, on_tokens), None, on_tokens)
    is_blind = evidence.headroom <= rule.margin and not evidence.stopped_early
    gains = [gain for (gain,) in _gains([evidence])]
    if rule.cap is not None:
        # The mean's condition rules out rare failures, with all the benchmarks' tasks together.
        gains = [Difference(gain.value, gain.interval) for gain in gains]
    pass_tail, fail_tail = evidence.tails or usual_tails
    judged = _judge(gains, rule.limit, 0 if is_blind else pass_tail, fail_tail)
    # An earlier PASS stands unless a doubt has come up since that could hide the whole loss.
    is_doubtful = is_blind or gains[1].value is None or gains[1].value <= -rule.limit
    if judged == "INCONCLUSIVE" and evidence.has_passed and not is_doubtful:
        judged = "PASS"
    on_score: Verdict = "FAIL" if evidence.is_broken else judged
    return Ruling(_with_tokens(on_score, on_tokens), on_score, on_tokens, is_blind)


def _judge(gains: Sequence[Difference], limit: float, pass_tail: float, fail_tail: float) -> Verdict:
    gain, cautious, hopeful = gains
    if gain.interval is None or hopeful.interval is None:
        return "INCONCLUSIVE"
    if pass_tail and min(gain.worst_case(pass_tail), cautious.worst_case(pass_tail)) > -limit:
        return "PASS"
    return "FAIL" if fail_tail and hopeful.interval(fail_tail)[1] < -limit else "INCONCLUSIVE"


def _judge_growth(growth: Estimate | None, limit: float) -> Verdict:
    """As with the margin, only an interval that lies on one side of the limit decides."""
    if growth is None or growth.ci95 is None:
        return "INCONCLUSIVE"
    low, high = growth.ci95
    return "FAIL" if low > limit else "PASS" if high <= limit else "INCONCLUSIVE"


def _with_tokens(on_score: Verdict | None, on_tokens: Verdict | None) -> Verdict | None:
    """Without a verdict on the score, the tokens can only fail a candidate."""
    return on_score if on_tokens is None or on_score == "INVALID" else _worst([on_score, on_tokens])


def _worst(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    return min(verdicts, key=_WORST_FIRST.index, default=None)


def last_to_pass(verdicts: Sequence[Verdict | None]) -> int | None:
    """The place of the candidate to choose, in an order that does not depend on the scores.

    The first that is undecided ends the search, so only one candidate at the margin ever gets its chance of a false
    PASS. Going on past a FAIL adds next to nothing: at the margin, a FAIL is as rare as a PASS.
    """
    chosen = None
    for place, verdict in enumerate(verdicts):
        if verdict == "PASS":
            chosen = place
        elif verdict not in ("FAIL", "INVALID"):
            break
    return chosen


def too_few_tasks(gain: Difference, limit: float) -> bool:
    """Whether the interval is within the limit, but rare failures that these tasks could miss are not."""
    return gain.interval is not None and gain.worst_case() <= -limit < gain.interval(TAIL)[0]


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
