"""Scoring a model through a server: reaching it, cutting a text into passages, and having it predict their tokens."""

import asyncio
import math
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from statistics import fmean

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Count, Progress
from nelcraft.base.wording import excerpt
from nelcraft.catalog.engines import Engine
from nelcraft.checkpoints.model_files import ModelSource, source_here
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.config.variables import is_sendable
from nelcraft.drift.divergence import require_same_tokens
from nelcraft.drift.scores import (
    LEAST_PASSAGES,
    PASSAGE_TOKENS,
    SCORED_TOKENS,
    TOP_TOKENS,
    NotANumber,
    Passage,
    TextScores,
    token_digest,
)
from nelcraft.runner.attempts import end_of_error
from nelcraft.runner.client import NoResponse, exchange, finished, new_session
from nelcraft.runner.job import Json
from nelcraft.runner.routes import LEAST_LOG_PROBABILITY, Prediction, Refused, Route, are_log_probabilities, route_to
from nelcraft.serving.local_server import ServerFailure, program_folder, serving_model
from nelcraft.serving.model import Model, choose_engine, complete, given_arguments
from nelcraft.serving.server_args import NO_PARSER
from nelcraft.serving.sizing import ServerPlan, plan_server

_KEY = "POLICY_API_KEY"
# More than a passage needs. A model's own context could take most of the memory.
_CONTEXT_TOKENS = 512
_API_PATH = re.compile(r"(/v1)?(/chat)?(/completions)?/*$")
_REQUEST_SECONDS = 300
# Related tokenizers can agree on English prose and still differ on these.
_TOKENIZER_PROBE = "\n\t  3.14159 1234567 naïve Ελληνικά русский 日本語 한국어 \N{ROCKET} </div>\r\n"


def source_of(model: Model, progress: Progress) -> ModelSource:
    """Refuses a model that this machine cannot find or serve. Call it for all models before the first is loaded."""
    source = source_here(model.endpoint or model.checkpoint or "")
    if source.kind != "endpoint":
        program_folder(_server_for(model, source)[0], progress)
    return source


@contextmanager
def reached(model: Model, environment: Mapping[str, str], progress: Progress) -> Iterator[Route]:
    """At its endpoint, or through a server that runs as long as the block."""
    source = source_of(model, progress)
    if source.kind == "endpoint":
        if (key := environment.get(_KEY, "")) and not is_sendable(key):
            raise NelcraftError(f"{_KEY} holds a space, a line break or another character that no key has; correct it")
        yield connect(_API_PATH.sub("", source.location, count=1), key, model.name)
        return
    engine, planned = _server_for(model, source)
    flags, gpus = shlex.split(planned.arguments), planned.layout.tensor_parallel
    with (
        _log_file() as log,
        serving_model(engine, source.location, log, flags, environment, progress, gpus=gpus) as server,
    ):
        yield connect(server.url, server.key, None)


@contextmanager
def _log_file() -> Iterator[Path]:
    """It is kept if the server fails, since the message points at it."""
    folder, keep = Path(tempfile.mkdtemp(prefix="nelcraft-drift-")), False
    try:
        yield folder / "server.log"
    except ServerFailure:
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(folder)


def _server_for(model: Model, source: ModelSource) -> tuple[Engine, ServerPlan]:
    """As a study would serve it, except that the context is short and no reply is parsed."""
    engine, inputs = choose_engine(model, source, here=True), Inputs()
    own = given_arguments(model, engine, source, inputs, here=False)
    model = replace(
        model,
        name="model",
        instances=1,
        context=_CONTEXT_TOKENS if own.value("context") is None else None,
        tool_parser=NO_PARSER if own.value("tool_parser") is None else None,
        reasoning_parser=NO_PARSER if own.value("reasoning_parser") is None else None,
    )
    known = complete(model, inputs, calls_tools=False, here=True, needs_context=False, label=source.location)
    server = plan_server(known, Site({}), inputs, concurrency=1)
    inputs.settle("nothing was measured", has_site=False)
    return engine, server


def connect(url: str, key: str | None, name: str | None) -> Route:
    """`url` is without /v1, and `name` chooses among the models of a server that has several."""
    return finished(route_to(_Connection(url, key), name, TOP_TOKENS))


@dataclass(frozen=True)
class _Connection:
    """Each request is sent once, since somebody is waiting for the result."""

    url: str
    key: str | None = field(repr=False)

    async def fetch(self, route: str, body: Json | None) -> str:
        url = self.url + route
        try:
            async with new_session() as session, asyncio.timeout(_REQUEST_SECONDS):
                status, _, content = await exchange(session, url, body, self.key)
        except (NoResponse, TimeoutError) as error:
            cause = excerpt(error) or type(error).__name__
            raise NelcraftError(f"cannot reach {url} ({cause}); check the URL and that the server is running") from None
        text = content.decode(errors="replace")
        if status == HTTPStatus.OK:
            return text
        said = f": {excerpt(text, 300)}"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            said = "; put its key into POLICY_API_KEY, in .env or the shell"
        elif status == HTTPStatus.NOT_FOUND:
            said = "; drift needs direct access to vLLM, SGLang or llama-server, because gateways hide this route"
        raise Refused(f"{url} answered HTTP {status}{said}", end_of_error(status, text))


def score_alone(route: Route, name: str, text: str, positions: int, progress: Progress) -> TextScores:
    """Models with the same tokenizer get the same passages, so their scores can be compared later."""
    passages = _passages(route, text, positions)
    repeated = passages[: max(len(passages) // 4, LEAST_PASSAGES)]
    scored = _predict(route, [(tokens, len(tokens) - SCORED_TOKENS) for tokens in passages + repeated], name, progress)
    return TextScores(
        name=name,
        text=text,
        tokenizer_digest=_tokenizer_digest(route, text),
        passages=scored[: len(passages)],
        repeated=scored[len(passages) :],
    )


def score_like(route: Route, name: str, baseline: TextScores, progress: Progress) -> TextScores:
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
