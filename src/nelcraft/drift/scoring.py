"""Cutting a text into passages, and having a server predict their tokens."""

import math
from collections.abc import Sequence
from statistics import fmean

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Count, Progress
from nelcraft.drift.divergence import require_same_tokens
from nelcraft.drift.scores import (
    LEAST_PASSAGES,
    PASSAGE_TOKENS,
    SCORED_TOKENS,
    NotANumber,
    Passage,
    Scores,
    token_digest,
)
from nelcraft.runner.client import finished
from nelcraft.runner.routes import LEAST_LOG_PROBABILITY, Prediction, Route, are_log_probabilities

# Related tokenizers can agree on English prose and still differ on these.
_TOKENIZER_PROBE = "\n\t  3.14159 1234567 naïve Ελληνικά русский 日本語 한국어 \N{ROCKET} </div>\r\n"


def score_alone(route: Route, name: str, text: str, positions: int, progress: Progress) -> Scores:
    """Models with the same tokenizer get the same passages, so their scores can be compared later."""
    passages = _passages(route, text, positions)
    repeated = passages[: max(len(passages) // 4, LEAST_PASSAGES)]
    scored = _predict(route, [(tokens, len(tokens) - SCORED_TOKENS) for tokens in passages + repeated], name, progress)
    return Scores(
        name=name,
        text=text,
        tokenizer_digest=_tokenizer_digest(route, text),
        passages=scored[: len(passages)],
        repeated=scored[len(passages) :],
    )


def score_like(route: Route, name: str, baseline: Scores, progress: Progress) -> Scores:
    """On the baseline's own passages."""
    require_same_tokens(baseline, name, _tokenizer_digest(route, baseline.text, baseline.digested_tokens))
    # llama-perplexity puts the opening token in the place of a passage's first, but records the passage without it.
    opening = _opening(route, baseline.text)[:1]
    passages = [(opening + passage.tokens[len(opening) :], passage.first) for passage in baseline.passages]
    scored = _predict(route, passages, name, progress)
    return msgspec.structs.replace(baseline, name=name, passages=scored, repeated=[], logits=None)


def _predict(route: Route, passages: Sequence[tuple[list[int], int]], name: str, progress: Progress) -> list[Passage]:
    """Each passage comes with the index of its first scored token."""
    done, total = 0, sum(len(tokens) - first for tokens, first in passages)
    scored = []
    for tokens, first in passages:
        predictions, losses = [], []
        for prediction in finished(route.predictions(tokens, first)):
            predictions.append(_checked(prediction, name))
            actual = LEAST_LOG_PROBABILITY if prediction.actual is None else prediction.actual
            losses.append(-max(actual, LEAST_LOG_PROBABILITY))
            done += 1
            progress(Count.of(done, total, f"{name}: {done:,} of {total:,} positions scored"))
        scored.append(Passage(tokens, predictions, fmean(losses)))
    return scored


def _checked(prediction: Prediction, name: str) -> dict[int, float]:
    numbers = {token: value for token, value in prediction.top.items() if value is not None}
    if not numbers:
        raise NotANumber(name)
    if not are_log_probabilities([*numbers.values()]):
        raise NelcraftError(
            f"the server of {name} gives scores that cannot be log-probabilities, so they are probably logits; "
            "start it without a logits mode (for vLLM, with --logprobs-mode raw_logprobs)"
        )
    return {token: min(value, 0) for token, value in numbers.items()}


def _passages(route: Route, text: str, positions: int) -> list[list[int]]:
    """Spread evenly over the text."""
    tokens = finished(route.tokenize(text, special=False))
    available = len(tokens) // PASSAGE_TOKENS
    if available < LEAST_PASSAGES:
        least = LEAST_PASSAGES * PASSAGE_TOKENS
        raise NelcraftError(f"the text has {len(tokens)} tokens, but drift needs at least {least}; use a longer one")
    opening, count = _opening(route, text), min(math.ceil(positions / SCORED_TOKENS), available)
    starts = (index * available // count * PASSAGE_TOKENS for index in range(count))
    return [opening + tokens[start : start + PASSAGE_TOKENS] for start in starts]


def _opening(route: Route, text: str) -> list[int]:
    """The tokens with which the model expects a text to begin."""
    tokens, wrapped = finished(route.tokenize(text, special=False)), finished(route.tokenize(text, special=True))
    added = range(len(wrapped) - len(tokens) + 1)
    return wrapped[: next((size for size in added if wrapped[size : size + len(tokens)] == tokens), 0)]


def _tokenizer_digest(route: Route, text: str, first_tokens: int | None = None) -> str:
    return token_digest(
        finished(route.tokenize(text if first_tokens else text + _TOKENIZER_PROBE, special=True))[:first_tokens]
    )
