"""Each server's way of tokenizing a text, and of giving the most likely tokens at each of its positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Struct

from nelcraft.catalog.engines import ENGINES
from nelcraft.drift.connection import Connection, Refused
from nelcraft.errors import NelcraftError
from nelcraft.wording import excerpt, some_of

TOP_TOKENS = 100
# Unless it was started with --max-logprobs.
_VLLM_TOP_TOKENS = 20
_ALL_TOKENS = 2**20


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


class _VllmToken(Struct):
    logprob: float | None
    rank: int | None = None


class _VllmChoice(Struct):
    prompt_logprobs: list[dict[int, _VllmToken] | None] | None = None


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


@dataclass
class Route:
    """vLLM's. It is also tried for a server that does not say what it is."""

    connection: Connection
    model: str
    top: int = TOP_TOKENS

    def tokenize(self, text: str, *, special: bool) -> list[int]:
        """With `special`, the tokens that the model expects around any text are included."""
        body = {"model": self.model, "prompt": text, "add_special_tokens": special}
        return self.connection.ask("/tokenize", body, _Tokens).tokens

    def predictions(self, tokens: Sequence[int], first: int) -> Iterator[Prediction]:
        """What the model expects in the place of each token from index `first` on."""
        body = {"model": self.model, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": self.top}
        try:
            choices = self.connection.ask("/v1/completions", body, _VllmReply).choices
        except Refused as refusal:
            if any(engine.not_a_number and engine.not_a_number in str(refusal) for engine in ENGINES.values()):
                yield Prediction({}, None)
                return
            if refusal.status != HTTPStatus.BAD_REQUEST or self.top == _VLLM_TOP_TOKENS:
                raise
            self.top = _VLLM_TOP_TOKENS
            yield from self.predictions(tokens, first)
            return
        positions = (choices[0].prompt_logprobs if choices else None) or []
        if len(positions) != len(tokens):
            raise self.ignored("prompt_logprobs")
        for position, actual in zip(positions[first:], tokens[first:], strict=True):
            if not position or actual not in position:
                raise self.ignored("prompt_logprobs")
            top = {token: entry.logprob for token, entry in position.items() if (entry.rank or 0) <= self.top}
            yield Prediction(top, position[actual].logprob)

    def ignored(self, field: str) -> NelcraftError:
        return NelcraftError(
            f"{self.connection.url} accepted the request but ignored `{field}`, so it gave no probabilities to "
            "compare; drift needs direct access to vLLM, SGLang or llama-server"
        )


class SglangRoute(Route):
    def predictions(self, tokens: Sequence[int], first: int) -> Iterator[Prediction]:
        body = {"input_ids": tokens, "sampling_params": {"max_new_tokens": 1}, "return_logprob": True}
        body |= {"logprob_start_len": 0, "top_logprobs_num": self.top}
        info = self.connection.ask("/generate", body, _SglangReply).meta_info
        positions, own = info.input_top_logprobs or [], info.input_token_logprobs or []
        if not len(positions) == len(own) == len(tokens):
            raise self.ignored("top_logprobs_num")
        for position, (actual, _, _) in zip(positions[first:], own[first:], strict=True):
            if not position:
                raise self.ignored("top_logprobs_num")
            yield Prediction({token: logprob for logprob, token, _ in position}, actual)


class LlamaRoute(Route):
    """llama-server scores no prompt, so each position takes a request. Its cache keeps the shared beginning."""

    def tokenize(self, text: str, *, special: bool) -> list[int]:
        body = {"model": self.model, "content": text, "add_special": special}
        return self.connection.ask("/tokenize", body, _Tokens).tokens

    def predictions(self, tokens: Sequence[int], first: int) -> Iterator[Prediction]:
        for index in range(first, len(tokens)):
            yield self._prediction(tokens[:index], tokens[index])

    def _prediction(self, prompt: Sequence[int], actual: int) -> Prediction:
        """Forcing a token makes the server list it, and changes no probability, since they are taken before sampling.

        If that token is only part of a character, the server fails or lists nothing, so it must be found in a list.
        """
        for forced, top in ((actual, self.top), ("a", self.top), ("a", _ALL_TOKENS)):
            body = {"model": self.model, "prompt": prompt, "n_predict": 1, "n_probs": top}
            body |= {"temperature": -1, "cache_prompt": True, "logit_bias": [[forced, 1000]]}
            try:
                positions = self.connection.ask("/completion", body, _LlamaReply).completion_probabilities
            except Refused as refusal:
                if forced != actual or refusal.status != HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                continue
            for found in positions:
                seen = {token.id: token.logprob for token in (found, *found.top_logprobs)}
                if found.top_logprobs and actual in seen:
                    return Prediction({each.id: each.logprob for each in found.top_logprobs[: self.top]}, seen[actual])
        raise self.ignored("n_probs")


# By the `owned_by` of the server's model list.
_ROUTES: dict[str | None, type[Route]] = {"sglang": SglangRoute, "llamacpp": LlamaRoute}


def route_to(connection: Connection, name: str | None) -> Route:
    """`name` chooses among the models of a server that has several."""
    models = connection.ask("/v1/models", None, _Models).data
    chosen = [model for model in models if model.id == name] or models
    if len(chosen) != 1:
        served = some_of(model.id for model in models) or "no model"
        wanted = f", but not {excerpt(name)}" if name else ""
        raise NelcraftError(f"{connection.url} serves {served}{wanted}; name one of them, as NAME=URL")
    return _ROUTES.get(chosen[0].owned_by, Route)(connection, chosen[0].id)
