"""Signs that the candidate never ran: a cache, one endpoint or a copied folder answered for both sides."""

from collections.abc import Iterator, Sequence

import numpy as np

from nelcraft.analysis.join import Pairs, are_among
from nelcraft.analysis.sameness import have_one_summary
from nelcraft.base.wording import excerpt
from nelcraft.model.columns import RUN
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem
from nelcraft.model.run import Run
from nelcraft.readers.figures import metric_named
from nelcraft.stats.arrays import Array, numbered, sums_by

NOT_EXERCISED = "not-exercised"
REPLAYED = "replayed-responses"
# Rounding makes some log-likelihoods of two models equal. Where a cache could explain them, fewer are too many.
_TOO_MANY_EQUAL, _TOO_MANY_WITH_A_CACHE = 1 / 3, 0.02
# In characters. Two models often give the same short answer, and at temperature 0 the same sentence.
_LONG_WHEN_SAMPLED, _LONG_WHEN_GREEDY = 40, 200
_ENOUGH_LONG_REPLIES = 20


def signs_of_replay(
    paired: Pairs, baseline: Sequence[Run], candidate: Sequence[Run], has_two_servers: bool
) -> Iterator[RunProblem]:
    cache = next((run.cache for run in candidate if run.cache and run.cache in {each.cache for each in baseline}), None)
    equal, known = _equal(paired, "likelihood_hash")
    if equal > known * (_TOO_MANY_WITH_A_CACHE if cache else _TOO_MANY_EQUAL):
        cause = (
            f"Both runs used the cache {excerpt(cache)}, which answered for the candidate; give each model its own"
            if cache
            else "Either one model answered both, or this benchmark does not use what was changed, as with a "
            "quantized KV cache; use a benchmark in which the model writes text"
        )
        message = f"the log-likelihoods of {equal:,} of {known:,} tasks are equal to the last digit. {cause}"
        yield RunProblem(NOT_EXERCISED, message)
        return
    equal, known = _equal(paired, "response_hash")
    if cache and equal >= known * _TOO_MANY_EQUAL:
        message = (
            f"both runs used the cache {excerpt(cache)}, which does not tell these models apart, so the candidate may "
            "never have run; run it again without a cache, or with one of its own"
        )
        yield RunProblem(NOT_EXERCISED, message)
    elif not paired and (figure := _equal_likelihood_figure(baseline, candidate)):
        message = (
            f"both runs state the same {figure} to the last digit. Either one model answered both, or this benchmark "
            "does not use what was changed; use a benchmark in which the model writes text"
        )
        yield RunProblem(NOT_EXERCISED, message)
    elif any(have_one_summary(ours, theirs) for ours in baseline for theirs in candidate):
        message = "both summaries state the same model and the same score; check that one is not a copy of the other"
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN)
    # A rehearsal's model is scripted, and says the same every time.
    elif equal and not baseline[0].rehearsal and not has_two_servers:
        yield from _same_words(paired, [*baseline, *candidate])


def _equal_likelihood_figure(baseline: Sequence[Run], candidate: Sequence[Run]) -> str | None:
    """A perplexity or a loss in both sides' summaries. One that was rounded may be equal by chance."""

    def stated(runs: Sequence[Run]) -> set[tuple[str, float]]:
        headlines = [(run.metric.name, run.stated.value) for run in runs if run.metric and run.stated]
        return {*headlines, *(figure for run in runs for figure in run.figures.items())}

    shared = (name for name, value in stated(baseline) & stated(candidate) if round(value, 5) != value)
    return min((name for name in shared if metric_named(name, None).is_likelihood), default=None)


def _equal(paired: Pairs, name: str, wanted: Array | None = None) -> tuple[int, int]:
    """How many of the candidate's samples have a value that the baseline has for their task, and out of how many.

    Of pooled runs, this is for the one with the largest share, since the others would dilute it.
    """
    samples = paired.candidate.samples
    known = samples.recorded(name) if wanted is None else wanted
    if not (known.any() and paired.baseline.samples.recorded(name).any()):
        return 0, 0
    equal, total = (
        sums_by(samples.column(RUN), each)
        for each in (known & are_among(paired.candidate, paired.baseline, name), known)
    )
    worst = np.argmax(equal / np.maximum(total, 1))
    return int(equal[worst]), int(total[worst])


def _same_words(paired: Pairs, runs: Sequence[Run]) -> Iterator[Doubt]:
    """Sampled replies hardly ever agree. Others may, but not every one of many."""
    # With the same seeds, two models agree as often as they do at temperature 0.
    has_seeds = all(run.request_format > 1 for run in runs)
    is_greedy = has_seeds or any(run.greedy for run in runs)
    is_sampled = not has_seeds and all(run.temperature for run in runs)
    tasks = paired.candidate
    long = tasks.samples.column("response_length") >= (_LONG_WHEN_GREEDY if is_greedy else _LONG_WHEN_SAMPLED)
    if not long.any():
        return
    # A stock sentence, which the model gives to several tasks, proves nothing.
    reply = numbered(tasks.samples.column("response_hash"))[0]
    tasks_with_reply = np.bincount(reply[numbered(reply, tasks.owner)[1]])
    replayed, total = _equal(paired, "response_hash", long & (tasks_with_reply[reply] == 1))
    before, after = (side.rewards().means for side in paired.sides)
    # Where a verifier scores the same words differently, they are not all that the model did.
    is_all_equal = replayed == total and (runs[0].mode != "reward" or len(runs) > 2 or (before == after).mean() > 0.9)
    is_certain = total >= _ENOUGH_LONG_REPLIES and (replayed >= total / 2 if is_sampled else is_all_equal)
    if is_certain or (replayed > total / 2 and not is_greedy):
        message = (
            f"{replayed:,} of the candidate's {total:,} long replies repeat the baseline's word for word. "
            "Check that no cache, resumed folder or single endpoint served both runs"
        )
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN if is_certain else 0)
