"""Cutting a text into passages, and having a model predict their tokens."""

import hashlib
import math
from collections.abc import Sequence

from nelcraft.drift.baseline import Baseline, Passage
from nelcraft.drift.routes import Route
from nelcraft.errors import NelcraftError
from nelcraft.progress import Count, Progress

# As in llama-perplexity, only the second half of a passage is scored, so that every prediction has some context.
PASSAGE_TOKENS = 128
SCORED_TOKENS = PASSAGE_TOKENS // 2
# An interval needs two.
LEAST_PASSAGES = 2
# Related tokenizers can agree on English prose and still differ on these.
_TOKENIZER_PROBE = "\n\t  3.14159 1234567 naïve Ελληνικά русский 日本語 한국어 \N{ROCKET} </div>\r\n"


class NotANumber(NelcraftError):
    """The model's probabilities are NaN, as after an overflow."""


def score_baseline(route: Route, name: str, text: str, positions: int, progress: Progress) -> Baseline:
    passages = _passages(route, text, positions)
    repeated = passages[: max(len(passages) // 4, LEAST_PASSAGES)]
    scored = predict(route, [(tokens, len(tokens) - SCORED_TOKENS) for tokens in passages + repeated], name, progress)
    return Baseline(
        name=name,
        text=text,
        tokenizer_digest=_tokenizer_digest(route, text),
        passages=scored[: len(passages)],
        repeated=scored[len(passages) :],
    )


def score_candidate(route: Route, name: str, baseline: Baseline, progress: Progress) -> list[Passage]:
    if _tokenizer_digest(route, baseline.text) != baseline.tokenizer_digest:
        raise NelcraftError(
            f"{name} and {baseline.name} split the same text into different tokens, so their probabilities cannot be "
            "compared. If one is a quantization of the other, its export changed the tokenizer: restore the "
            "baseline's tokenizer files. Otherwise, compare the two on a benchmark"
        )
    return predict(route, [(passage.tokens, passage.first) for passage in baseline.passages], name, progress)


def predict(route: Route, passages: Sequence[tuple[list[int], int]], name: str, progress: Progress) -> list[Passage]:
    """Each passage comes with the index of its first scored token."""
    done, total = 0, sum(len(tokens) - first for tokens, first in passages)
    scored = []
    for tokens, first in passages:
        predictions = []
        for listed in route.predictions(tokens, first):
            numbers = {token: min(value, 0) for token, value in listed.items() if value is not None}
            if not numbers or not all(map(math.isfinite, numbers.values())):
                raise NotANumber(f"{name} gives probabilities that are not numbers; its weights or scales are broken")
            predictions.append(numbers)
            done += 1
            progress(Count.of(done, total, f"{name}: {done:,} of {total:,} positions scored"))
        scored.append(Passage(tokens, predictions))
    return scored


def _passages(route: Route, text: str, positions: int) -> list[list[int]]:
    """Spread evenly over the text, each after the tokens with which the model expects a text to begin."""
    tokens = route.tokenize(text, special=False)
    available = len(tokens) // PASSAGE_TOKENS
    if available < LEAST_PASSAGES:
        least = LEAST_PASSAGES * PASSAGE_TOKENS
        raise NelcraftError(f"the text has {len(tokens)} tokens, but drift needs at least {least}; use a longer one")
    wrapped = route.tokenize(text, special=True)
    added = range(len(wrapped) - len(tokens) + 1)
    opening = wrapped[: next((size for size in added if wrapped[size : size + len(tokens)] == tokens), 0)]
    count = min(math.ceil(positions / SCORED_TOKENS), available)
    starts = (index * available // count * PASSAGE_TOKENS for index in range(count))
    return [opening + tokens[start : start + PASSAGE_TOKENS] for start in starts]


def _tokenizer_digest(route: Route, text: str) -> str:
    return hashlib.sha256(repr(route.tokenize(text + _TOKENIZER_PROBE, special=True)).encode()).hexdigest()[:16]
