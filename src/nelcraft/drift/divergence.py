"""The figures that compare two models' scores of the same passages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from nelcraft.base.errors import NelcraftError
from nelcraft.drift.exact import exact_figures
from nelcraft.drift.scores import Passage, TextScores
from nelcraft.model.drift import Divergence
from nelcraft.runner.routes import LEAST_LOG_PROBABILITY
from nelcraft.stats.estimate import mean_of, root

# For one position: the log-probabilities of the most likely tokens, by token id.
TopTokens = Mapping[int, float]

# Servers round to 32 bits, so the listed probabilities can add up to slightly more than 1.
_LEAST_LEFT_OVER = 1e-9
_WIDEST_LOG_RATIO = 150.0


def require_same_tokens(baseline: TextScores, name: str, tokenizer_digest: str) -> None:
    if tokenizer_digest != baseline.tokenizer_digest:
        raise NelcraftError(
            f"{name} and {baseline.name} split the same text into different tokens, so their probabilities cannot be "
            "compared. If one is a quantization of the other, its export changed the tokenizer: restore the "
            "baseline's tokenizer files. Otherwise, compare the two on a benchmark"
        )


def divergence(baseline: TextScores, candidate: TextScores) -> Divergence:
    require_same_tokens(baseline, candidate.name, candidate.tokenizer_digest)
    files = (Path(baseline.logits), Path(candidate.logits)) if baseline.logits and candidate.logits else None
    return _of_passages(baseline.passages, candidate.passages, files)


def noise_floor(baseline: TextScores) -> Divergence:
    """The baseline against its own second scoring, if it has one."""
    if not baseline.repeated:
        return Divergence()
    # The perplexity of a few passages would look like a difference from that of all.
    return replace(_of_passages(baseline.passages, baseline.repeated, None), perplexity=None)


def perplexity(passages: Sequence[Passage]) -> float | None:
    return _ratio(fmean(losses)) if (losses := _losses(passages)) else None


def _of_passages(
    baseline: Sequence[Passage], candidate: Sequence[Passage], files: tuple[Path, Path] | None
) -> Divergence:
    """Over the passages that both have."""
    passages = [
        list(zip(ours.predictions, theirs.predictions, strict=False))
        for ours, theirs in zip(baseline, candidate, strict=False)
    ]
    if files:
        figures = exact_figures(*files)
    else:
        figures = [[(kl_lower_bound(*pair), shared_mass(*pair)) for pair in pairs] for pairs in passages]
    kl, mass = zip(*(zip(*passage, strict=True) for passage in figures), strict=True)
    median, p99 = np.percentile(np.concatenate(kl), [50, 99]).clip(0).tolist()
    agreement = mean_of([fmean(same_top_token(*pair) for pair in pairs) for pairs in passages])
    growth = [after - before for before, after in zip(_losses(baseline), _losses(candidate), strict=False)]
    return Divergence(
        kl=mean_of(list(map(fmean, kl))).mapped(lambda value: max(value, 0.0)),
        kl_median=median,
        kl_p99=p99,
        exact=files is not None,
        mass_covered=min(fmean(np.concatenate(mass)), 1.0),
        top1_agreement=agreement.value,
        top1_ci95=agreement.mapped(lambda value: min(max(value, 0.0), 1.0)).ci95,
        perplexity=perplexity(candidate),
        perplexity_ratio=mean_of(growth).mapped(_ratio),
        positions=sum(map(len, passages)),
    )


def _losses(passages: Sequence[Passage]) -> list[float]:
    return [passage.loss for passage in passages if passage.loss is not None]


def _ratio(nats: float) -> float:
    return math.exp(min(nats, _WIDEST_LOG_RATIO))


def kl_lower_bound(baseline: TopTokens, candidate: TopTokens) -> float:
    """A lower bound on KL(baseline || candidate), in nats. With the whole vocabulary in both lists it is exact.

    A token that one list lacks is at most as likely there as that list's last token. Without this limit, two models
    with no likely token in common would get a divergence of 0. Within it, the divergence is smallest when the missing
    probabilities all have the same ratio p/q as the rest of the vocabulary.
    """
    p, q = _probabilities(baseline), _probabilities(candidate)
    only_p = [value for token, value in p.items() if token not in q]
    only_q = [value for token, value in q.items() if token not in p]
    last_p, last_q = min(p.values()), min(q.values())
    left_p, left_q = (max(1 - math.fsum(side.values()), _LEAST_LEFT_OVER) for side in (p, q))

    def imbalance(log_ratio: float) -> float:
        ratio = math.exp(log_ratio)
        rest_p = left_p - sum([min(last_p, value * ratio) for value in only_q])
        rest_q = left_q - sum([min(last_q, value / ratio) for value in only_p])
        return rest_p - ratio * rest_q

    ratio = math.exp(root(imbalance, -_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    pairs = [(value, q[token]) for token, value in p.items() if token in q]
    pairs += [(value, min(last_q, value / ratio)) for value in only_p]
    guessed = [(min(last_p, value * ratio), value) for value in only_q]
    rest_p = left_p - sum(value for value, _ in guessed)
    return max(sum(a * math.log(a / b) for a, b in pairs + guessed) + rest_p * math.log(ratio), 0.0)


def shared_mass(baseline: TopTokens, candidate: TopTokens) -> float:
    """The baseline's probability of the tokens that are in both lists."""
    return min(sum(math.exp(value) for token, value in baseline.items() if token in candidate), 1.0)


def same_top_token(baseline: TopTokens, candidate: TopTokens) -> bool:
    return _top(baseline) == _top(candidate)


def _top(tokens: TopTokens) -> int:
    return max(tokens, key=lambda token: (tokens[token], -token))


def _probabilities(tokens: TopTokens) -> dict[int, float]:
    return {token: math.exp(max(value, LEAST_LOG_PROBABILITY)) for token, value in tokens.items()}
