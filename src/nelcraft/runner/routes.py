"""Each server's way of tokenizing a text, and of giving the probabilities of given tokens."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.runner.attempts import End
from nelcraft.runner.job import Json

Shape = TypeVar("Shape")
# The tokens of a context, and of the text that follows it.
Pair = tuple[list[int], list[int]]
# The most that vLLM lists, unless it was started with --max-logprobs.
_VLLM_TOP_TOKENS = 20
_LARGEST_VOCABULARY = 2**20
# Room for a server that rounds to 16 bits.
_ROUNDING = 0.05
LEAST_LOG_PROBABILITY = -100.0
_NEEDS_AN_ENGINE = "probabilities need direct access to vLLM, SGLang or llama-server"


class Refused(NelcraftError):
    """A request to the server has failed for good."""

    def __init__(self, message: str, end: End) -> None:
        super().__init__(message)
        self.end = end


class Fetcher(Protocol):
    @property
    def url(self) -> str:
        """Without /v1."""

    async def fetch(self, route: str, body: Json | None) -> str:
        """POST the body, or GET if there is none. Raises Refused."""


class Prediction(NamedTuple):
    """Log-probabilities at one position. None stands for one that is not a finite number."""

    # Of the most likely tokens, by id.
    top: Mapping[int, float | None]
    # Of the text's own token, however unlikely it is.
    actual: float | None


class _Model(Struct):
    id: str
    owned_by: str | None = None


class _Models(Struct):
    data: list[_Model]


class _Tokens(Struct):
    tokens: list[int]


class _Text(Struct):
    prompt: str = ""
    text: str = ""


class _Properties(Struct):
    bos_token: Any = None
    eos_token: Any = None
    total_slots: int = 1


class _VllmToken(Struct):
    logprob: float | None
    rank: int | None = None


class _VllmWritten(Struct):
    top_logprobs: list[dict[str, float | None]] = []


class _VllmChoice(Struct):
    prompt_logprobs: list[dict[int, _VllmToken] | None] | None = None
    logprobs: _VllmWritten | None = None


class _VllmReply(Struct):
    choices: list[_VllmChoice]


_SglangToken = tuple[float | None, int, str | None]


class _SglangInfo(Struct):
    input_token_logprobs: list[_SglangToken] | None = None
    input_top_logprobs: list[list[_SglangToken] | None] | None = None


class _SglangReply(Struct):
    meta_info: _SglangInfo


class _LlamaToken(Struct):
    id: int
    logprob: float | None


class _LlamaPosition(_LlamaToken):
    top_logprobs: list[_LlamaToken] = []


class _LlamaReply(Struct):
    completion_probabilities: list[_LlamaPosition] = []


def are_log_probabilities(highest: Sequence[float]) -> bool:
    """Whether these can be the top of a distribution. Logits add up to more than 1, or to less whatever the rest is."""
    if max(highest) > _ROUNDING:
        return False
    listed = sum(map(math.exp, highest))
    return listed - _ROUNDING <= 1 <= listed + math.exp(min(highest)) * _LARGEST_VOCABULARY + _ROUNDING


async def _ask(server: Fetcher, route: str, body: Json | None, reply: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(await server.fetch(route, body), type=reply)
    except msgspec.DecodeError as error:
        raise NelcraftError(f"{server.url}{route} did not answer as a model server does ({excerpt(error)})") from None


@dataclass
class Route:
    """vLLM's. It is also tried for a server that does not say what it is."""

    server: Fetcher
    model: str
    # How many of the most likely tokens a prediction lists.
    top: int

    _properties_route = "/tokenizer_info"

    async def tokenize(self, text: str, *, special: bool) -> list[int]:
        """With `special`, the tokens that the model expects around any text are included."""
        body = {"model": self.model, "prompt": text, "add_special_tokens": special}
        return (await _ask(self.server, "/tokenize", body, _Tokens)).tokens

    async def rendered(self, chat: Json) -> tuple[str, bool]:
        """A chat request as its template writes it, and whether that text still lacks the special tokens."""
        tokens = (await _ask(self.server, "/tokenize", chat | {"model": self.model}, _Tokens)).tokens
        body = {"model": self.model, "tokens": tokens, "skip_special_tokens": False}
        reply = await _ask(self.server, "/detokenize", body, _Text)
        return reply.prompt or reply.text, False

    async def opening(self) -> int:
        """The token before a text that has no context: the first or the last of any text, or else a line break."""
        if added := await self.tokenize("", special=True):
            return added[0]
        known = await self._properties()
        named = next((each for each in (known.bos_token, known.eos_token) if each and isinstance(each, str)), "\n")
        return (await self.tokenize(named, special=False))[-1]

    async def _properties(self) -> _Properties:
        with suppress(NelcraftError):
            return await _ask(self.server, self._properties_route, None, _Properties)
        return _Properties()

    async def turns(self) -> AbstractAsyncContextManager[object]:
        """To be held over all the requests about one prompt."""
        return nullcontext()

    async def continuations(self, pairs: Sequence[Pair]) -> list[list[Prediction]]:
        """For the tokens of each text after its context. One request has all the texts that are a single token."""
        singles = {at: text[0] for at, (context, text) in enumerate(pairs) if len(text) == 1 and context == pairs[0][0]}
        listed = await self._next_tokens(pairs[0][0], list(singles.values())) if len(singles) > 1 else {}
        found = []
        for at, (context, text) in enumerate(pairs):
            if at in singles and singles[at] in listed:
                found.append([Prediction(listed, listed[singles[at]])])
            else:
                found.append(await self.predictions([*context, *text], len(context)) if text else [])
        return found

    async def _next_tokens(self, tokens: Sequence[int], wanted: Sequence[int]) -> Mapping[int, float | None]:
        """The likeliest and the wanted ones. A server that ignores `logprob_token_ids` lists only the likeliest."""
        body = {"model": self.model, "prompt": tokens, "max_tokens": 1, "temperature": 0, "logprobs": _VLLM_TOP_TOKENS}
        body |= {"logprob_token_ids": sorted({*wanted}), "return_tokens_as_token_ids": True}
        with suppress(Refused, LookupError, ValueError):
            written = (await _ask(self.server, "/v1/completions", body, _VllmReply)).choices[0].logprobs
            listed = written.top_logprobs[0] if written else {}
            return {int(name.split("token_id:")[1]): value for name, value in listed.items()}
        return {}

    async def predictions(self, tokens: Sequence[int], first: int) -> list[Prediction]:
        """What the model expects in the place of each token from index `first` on."""
        body = {"model": self.model, "prompt": tokens, "max_tokens": 1, "temperature": 0, "prompt_logprobs": self.top}
        try:
            choices = (await _ask(self.server, "/v1/completions", body, _VllmReply)).choices
        except Refused as refusal:
            if refusal.end is End.UNPARSABLE:
                # JSON has no NaN.
                return [Prediction({}, None)] * (len(tokens) - first)
            if refusal.end is not End.REFUSED or self.top <= _VLLM_TOP_TOKENS:
                raise
            self.top = _VLLM_TOP_TOKENS
            return await self.predictions(tokens, first)
        positions = (choices[0].prompt_logprobs if choices else None) or []
        if len(positions) != len(tokens):
            raise self.ignored("prompt_logprobs")
        found = []
        for position, actual in zip(positions[first:], tokens[first:], strict=True):
            if not position or actual not in position:
                raise self.ignored("prompt_logprobs")
            top = {token: entry.logprob for token, entry in position.items() if (entry.rank or 0) <= self.top}
            found.append(Prediction(top, position[actual].logprob))
        return found

    def ignored(self, field: str) -> NelcraftError:
        return NelcraftError(f"{self.server.url} accepted the request but ignored `{field}`; {_NEEDS_AN_ENGINE}")


class SglangRoute(Route):
    async def _next_tokens(self, tokens: Sequence[int], wanted: Sequence[int]) -> Mapping[int, float | None]:
        return {}

    async def predictions(self, tokens: Sequence[int], first: int) -> list[Prediction]:
        body = {"input_ids": tokens, "sampling_params": {"max_new_tokens": 1}, "return_logprob": True}
        body |= {"logprob_start_len": 0, "top_logprobs_num": self.top}
        info = (await _ask(self.server, "/generate", body, _SglangReply)).meta_info
        positions, own = info.input_top_logprobs or [], info.input_token_logprobs or []
        if not len(positions) == len(own) == len(tokens) or not all(positions[first:]):
            raise self.ignored("top_logprobs_num")
        return [
            Prediction({token: logprob for logprob, token, _ in position or ()}, actual)
            for position, (actual, _, _) in zip(positions[first:], own[first:], strict=True)
        ]


class LlamaRoute(Route):
    """llama-server scores no prompt, so each position takes a request. Its cache keeps the shared beginning."""

    _properties_route = "/props"

    async def tokenize(self, text: str, *, special: bool) -> list[int]:
        body = {"model": self.model, "content": text, "add_special": special}
        return (await _ask(self.server, "/tokenize", body, _Tokens)).tokens

    async def rendered(self, chat: Json) -> tuple[str, bool]:
        return (await _ask(self.server, "/apply-template", chat | {"model": self.model}, _Text)).prompt, True

    async def turns(self) -> AbstractAsyncContextManager[object]:
        # A slot keeps one prompt, which another's request would push out.
        return asyncio.Semaphore((await self._properties()).total_slots)

    async def continuations(self, pairs: Sequence[Pair]) -> list[list[Prediction]]:
        """Choices often begin alike, and one's first token is often in the list for another's."""
        listed: dict[int, dict[int, float | None]] = {}

        async def predicted(prompt: list[int], token: int) -> Prediction:
            known = listed.setdefault(hash(tuple(prompt)), {})
            if token not in known:
                top, actual = await self._prediction(prompt, token, _VLLM_TOP_TOKENS)
                known |= {**top, token: actual}
            return Prediction(known, known[token])

        return [
            [await predicted(context + text[:at], token) for at, token in enumerate(text)] for context, text in pairs
        ]

    async def predictions(self, tokens: Sequence[int], first: int) -> list[Prediction]:
        return [await self._prediction(tokens[:index], tokens[index], self.top) for index in range(first, len(tokens))]

    async def _prediction(self, prompt: Sequence[int], actual: int, count: int) -> Prediction:
        """If the token is only part of a character, the server fails or lists nothing, so a list must have it."""
        for forced, top in ((actual, count), ("a", 1000), ("a", _LARGEST_VOCABULARY)):
            try:
                positions = await self._forced(prompt, forced, top)
            except Refused as refusal:
                if forced != actual or refusal.end not in (End.UNPARSABLE, End.UNAVAILABLE):
                    raise
                continue
            for found in positions:
                seen = {token.id: token.logprob for token in (found, *found.top_logprobs)}
                if found.top_logprobs and actual in seen:
                    return Prediction({each.id: each.logprob for each in found.top_logprobs[:count]}, seen[actual])
        raise self.ignored("n_probs")

    async def _forced(self, prompt: Sequence[int], token: int | str, top: int) -> list[_LlamaPosition]:
        """Forcing a token makes the server list it, and changes no probability, since those precede sampling."""
        body = {"model": self.model, "prompt": prompt, "n_predict": 1, "n_probs": top}
        body |= {"temperature": -1, "cache_prompt": True, "logit_bias": [[token, 1000]]}
        return (await _ask(self.server, "/completion", body, _LlamaReply)).completion_probabilities


# By the `owned_by` of the server's model list.
_ROUTES: dict[str | None, type[Route]] = {"sglang": SglangRoute, "llamacpp": LlamaRoute}


async def route_to(server: Fetcher, name: str | None, top: int) -> Route:
    """`name` chooses among the models of a server that has several."""
    models = (await _ask(server, "/v1/models", None, _Models)).data
    chosen = [model for model in models if model.id == name] or models
    if len(chosen) != 1:
        served = some_of(model.id for model in models) or "no model"
        wanted = f", but not {excerpt(name)}" if name else ""
        raise NelcraftError(f"{server.url} serves {served}{wanted}; name one of them, as NAME=URL")
    return _ROUTES.get(chosen[0].owned_by, Route)(server, chosen[0].id, top)
