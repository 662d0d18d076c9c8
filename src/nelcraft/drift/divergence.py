"""The KL divergence of two next-token distributions, of which only the most likely tokens are known."""

import math
from collections.abc import Mapping

from nelcraft.stats.estimate import root

# For one position: the log-probabilities of the most likely tokens, by token id.
TopTokens = Mapping[int, float]

# Servers round to 32 bits, so the listed probabilities can add up to slightly more than 1.
_LEAST_LEFT_OVER = 1e-9
_LEAST_LOG_PROBABILITY = -100.0
_WIDEST_LOG_RATIO = 150.0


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
    return {token: math.exp(max(value, _LEAST_LOG_PROBABILITY)) for token, value in tokens.items()}
