"""Signs that the candidate never ran: a cache, one endpoint or a copied folder answered for both sides."""

from collections.abc import Iterator, Sequence

import numpy as np

from nelcraft.analysis.join import Pairs
from nelcraft.analysis.sameness import have_one_summary
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem
from nelcraft.model.run import Run
from nelcraft.stats.arrays import Array
from nelcraft.wording import counted, excerpt

NOT_EXERCISED = "not-exercised"
REPLAYED = "replayed-responses"
# Rounding makes a few log-likelihoods of two models equal, but never this share of them.
_TOO_MANY_EQUAL = 1 / 3
# In characters. Two models often give the same short answer, and at temperature 0 the same sentence.
_LONG_WHEN_SAMPLED, _LONG_WHEN_GREEDY = 40, 200
_ENOUGH_LONG_REPLIES = 20


def signs_of_replay(paired: Pairs, baseline: Sequence[Run], candidate: Sequence[Run]) -> Iterator[RunProblem]:
    cache = next((run.cache for run in candidate if run.cache in {other.cache for other in baseline}), None)
    known, equal = paired.agree("likelihood_hash")
    if equal.sum() > _TOO_MANY_EQUAL * known.sum():
        cause = (
            f"Both runs used the cache {excerpt(cache)}, which answered for the candidate; give each model its own"
            if cache
            else "Either one model answered both, or this benchmark does not use what was changed, as with a "
            "quantized KV cache; use a benchmark in which the model writes text"
        )
        tasks = f"{equal.sum():,} of {counted(int(known.sum()), 'task')}"
        yield RunProblem(NOT_EXERCISED, f"the log-likelihoods of {tasks} are equal to the last digit. {cause}")
        return
    known, equal = paired.agree("response_hash")
    if cache and (equal.sum() > _TOO_MANY_EQUAL * known.sum() or not known.any()):
        message = (
            f"both runs used the cache {excerpt(cache)}, which does not tell these models apart, so the candidate may "
            "never have run; run it again without a cache, or with one of its own"
        )
        yield RunProblem(NOT_EXERCISED, message)
    elif any(have_one_summary(ours, theirs) for ours in baseline for theirs in candidate):
        message = "both summaries state the same model and the same score; check that one is not a copy of the other"
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN)
    # A rehearsal's model is scripted, and says the same every time.
    elif equal.any() and not baseline[0].rehearsal:
        yield from _same_words(paired, known, equal, [*baseline, *candidate])


def _same_words(paired: Pairs, known: Array, equal: Array, runs: Sequence[Run]) -> Iterator[Doubt]:
    """Sampled replies hardly ever agree. Others may, but not every one of many."""
    is_greedy, is_sampled = any(run.greedy for run in runs), all(run.temperature for run in runs)
    lengths = paired.baseline.means(np.nan_to_num(paired.baseline.samples.column("response_length")))
    long = known & (lengths >= (_LONG_WHEN_GREEDY if is_greedy else _LONG_WHEN_SAMPLED))
    replayed, total = int((equal & long).sum()), int(long.sum())
    before, after = (side.rewards().means[long] for side in paired.sides)
    # Where a verifier scores the same words differently, they are not all that the model did.
    is_all_equal = replayed == total and (runs[0].mode != "reward" or (before == after).sum() > 0.9 * total)
    is_certain = total >= _ENOUGH_LONG_REPLIES and (replayed >= total / 2 if is_sampled else is_all_equal)
    if is_certain or (replayed > total / 2 and not is_greedy):
        message = (
            f"in {replayed:,} of the {counted(total, 'task')} with a long reply, both sides agree word for word. "
            "Check that no cache, resumed folder or single endpoint served both runs"
        )
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN if is_certain else 0)
