"""How likely a model finds given texts. They are cut into tokens and windows in the way that lm-eval does it."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from nelcraft.base.errors import NelcraftError
from nelcraft.runner.attempts import Attempt, End
from nelcraft.runner.endpoint import Endpoint
from nelcraft.runner.job import JobError, Json
from nelcraft.runner.routes import (
    LEAST_LOG_PROBABILITY,
    Pair,
    Prediction,
    Refused,
    Route,
    are_log_probabilities,
    route_to,
)

# lm-eval's, for a server whose context is not known.
_USUAL_CONTEXT = 2048


class Scorer:
    """`template_fields` are those of a chat request that change how its messages are written."""

    def __init__(self, context: int | None, template_fields: Json) -> None:
        # lm-eval leaves room for the token before a window, and for the one that a server must generate.
        self.window = (context or _USUAL_CONTEXT) - 2
        self._template_fields = template_fields
        self._lock = asyncio.Lock()
        self._reached: tuple[Route, AbstractAsyncContextManager[object], int] | None = None

    async def attempt(self, key: str, requests: Sequence[Json], endpoint: Endpoint) -> Attempt:
        """One for all of a document's requests. Each has a `prompt` and, unless it is rolling, a `continuation`."""
        attempt = Attempt(key, End.ANSWERED, started=round(time.time(), 3))
        try:
            route, turn, opening = await self._reach(endpoint)
            async with turn:
                began = time.monotonic()
                await self._score(attempt, requests, route, opening)
                attempt.seconds = round(time.monotonic() - began, 4)
        except Refused as refusal:
            end = End.REFUSED if refusal.end is End.UNPARSABLE else refusal.end
            return Attempt(key, end, started=attempt.started, cause=str(refusal))
        except NelcraftError as error:
            raise JobError(str(error), "no-likelihoods") from None
        return attempt

    async def _reach(self, endpoint: Endpoint) -> tuple[Route, AbstractAsyncContextManager[object], int]:
        async with self._lock:
            if self._reached is None:
                try:
                    route = await route_to(endpoint, endpoint.name, top=1)
                    self._reached = route, await route.turns(), await route.opening()
                except Refused as refusal:
                    raise NelcraftError(
                        f"its tasks need the probabilities of given texts, and so direct access to vLLM, SGLang or "
                        f"llama-server, but {endpoint.url} gave: {refusal}"
                    ) from None
            return self._reached

    async def _score(self, attempt: Attempt, requests: Sequence[Json], route: Route, opening: int) -> None:
        contexts: dict[str, tuple[str, bool, list[int]]] = {}
        parts = [await self._pairs(request, route, opening, contexts) for request in requests]
        every = [pair for pairs in parts for pair in pairs]
        predicted = iter(await route.continuations(every))
        found = [[each for _ in pairs for each in next(predicted)] for pairs in parts]
        attempt.likelihoods = list(map(_summed, found))
        attempt.input_tokens = sum(len(context) + len(text) for context, text in every)
        if any(each.actual is None for some in found for each in some):
            attempt.end, attempt.cause = End.UNPARSABLE, "the log-likelihoods are NaN"
        if any("continuation" not in request or not request["prompt"] for request in requests):
            attempt.opening = opening

    async def _pairs(
        self, request: Json, route: Route, opening: int, contexts: dict[str, tuple[str, bool, list[int]]]
    ) -> list[Pair]:
        prompt = request["prompt"]
        if "continuation" not in request:
            return _windows([opening, *await route.tokenize(prompt, special=False)], self.window)
        if not prompt:
            tokens = await route.tokenize(request["continuation"], special=False)
            return [([opening], tokens[1:] if tokens[:1] == [opening] else tokens)]
        if (name := str(prompt)) not in contexts:
            is_chat = isinstance(prompt, list)
            text, special = await route.rendered(self._template_fields | as_chat(prompt)) if is_chat else (prompt, True)
            # Spaces at the end of a context belong to the word that follows.
            contexts[name] = text, special, await route.tokenize(text.rstrip(), special=special) or [opening]
        text, special, context = contexts[name]
        whole = await route.tokenize(text + request["continuation"], special=special)
        return [(context, whole[len(context) if text.strip() or whole[:1] == context else 0 :])]


def as_chat(messages: list[Json]) -> Json:
    """A task may begin the model's reply for it."""
    is_begun = messages[-1]["role"] == "assistant"
    return {"messages": messages} | (
        {"continue_final_message": True, "add_generation_prompt": False} if is_begun else {}
    )


def _windows(tokens: list[int], size: int) -> list[Pair]:
    """Every token but the first is predicted once. The last window reaches back as far as it can."""
    starts = range(1, len(tokens), size)
    ends = [min(start + size, len(tokens)) for start in starts]
    return [
        (tokens[max(end - size - 1, 0) : start], tokens[start:end]) for start, end in zip(starts, ends, strict=True)
    ]


def _summed(predictions: Sequence[Prediction]) -> tuple[float, bool]:
    """The log-likelihood, and whether greedy decoding would write the text. NaN counts as all but impossible."""
    total, is_greedy = 0.0, True
    for top, actual in predictions:
        numbers = [value for value in top.values() if value is not None]
        if numbers and not are_log_probabilities([max(numbers)]):
            raise NelcraftError("the server gives logits in place of log-probabilities; start it without a logits mode")
        total += LEAST_LOG_PROBABILITY if actual is None else max(actual, LEAST_LOG_PROBABILITY)
        is_greedy &= actual is not None and actual >= max(numbers, default=0)
    return total, is_greedy
