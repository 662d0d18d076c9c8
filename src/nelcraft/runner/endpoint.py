"""Asking one model: time limits, retries, and telling the model's failures from the infrastructure's."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec

from nelcraft.base.key_forms import KeyFinder
from nelcraft.base.redaction import MASK, keys_in, redact
from nelcraft.base.wording import counted, excerpt
from nelcraft.runner.attempts import Attempt, End, end_of_error
from nelcraft.runner.client import NoResponse, Response, exchange, send
from nelcraft.runner.job import Job, Json
from nelcraft.runner.routes import Refused

GREETING = [{"role": "user", "content": "Reply with the word OK."}]
_MOST_ATTEMPTS = {End.THROTTLED: 10, End.UNAVAILABLE: 7, End.TIMED_OUT: 3}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _LONGEST_RETRY_AFTER = 0.5, 30, 900
# Until enough replies show the server's speed, it is taken to be very slow.
_ENOUGH_REPLIES, _SECONDS_TO_BEGIN, _SECONDS_A_TOKEN = 8, 300, 0.5
_LEAST_SECONDS, _SLOW_SECONDS = 60, 30
_USUAL_CONTEXT = 32_768
_CHAT_ROUTE = "/chat/completions"
# Where a server gives its version, and under which key: vLLM and TensorRT-LLM, llama-server, SGLang.
_VERSION_ROUTES = {"/version": "version", "/props": "build_info", "/server_info": "version"}


class _Message(msgspec.Struct, gc=False):
    content: str | list[Json] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[Json] | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    # In place of the message, on the route for plain prompts.
    text: str | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None


_Reader = Callable[[str, Response], Attempt]
_decode_completion = msgspec.json.Decoder(_Completion, strict=False).decode


@dataclass
class Pace:
    """How fast a model answers one benchmark, and so how long a request may take."""

    token_limit: int | None = None
    fixed_limit: float | None = None
    replies: int = 0
    seconds: float = 0
    tokens: int = 0
    slowest: float = 0
    # The start of each request in flight, and what its limit is multiplied by.
    waiting: dict[asyncio.Timeout, tuple[float, int]] = field(default_factory=dict)

    @property
    def limit(self) -> float:
        """Time enough to write up to the token limit at half the usual speed."""
        tokens = self.token_limit or _USUAL_CONTEXT
        if self.fixed_limit or self.replies < _ENOUGH_REPLIES:
            return self.fixed_limit or _SECONDS_TO_BEGIN + _SECONDS_A_TOKEN * tokens
        return _LEAST_SECONDS + 3 * self.slowest + tokens * min(2 * self.seconds / self.tokens, _SECONDS_A_TOKEN)

    def note(self, attempt: Attempt) -> None:
        self.replies, self.seconds = self.replies + 1, self.seconds + attempt.seconds
        self.tokens += attempt.output_tokens or 1
        self.slowest = max(self.slowest, attempt.seconds)

    def watch(self) -> str | None:
        """Ends the requests that are over their limit. Says so if some take far longer than any before them."""
        now, limit, slow = time.monotonic(), self.limit, 0
        patience = max(_SLOW_SECONDS, 3 * self.slowest)
        for timer, (began, factor) in self.waiting.items():
            slow += now - began > patience
            if now - began > limit * factor and timer.when() is None:
                timer.reschedule(0)
        if not slow:
            return None
        return f"no reply yet to {counted(slow, 'request')} after {patience:,.0f} s; the time limit is {limit:,.0f} s"


# The body of a chat or a completion, or a function that makes one attempt out of several requests.
Request = Json | Callable[["Endpoint"], Awaitable[Attempt]]


class Endpoint:
    """`url` is the chat route."""

    def __init__(self, session: aiohttp.ClientSession, url: str, name: str, key: str | None, pace: Pace) -> None:
        self._session, self._chat_url, self.name, self._key, self.pace = session, url, name, key, pace
        self.url = url.removesuffix(_CHAT_ROUTE).removesuffix("/v1")
        # A placeholder such as "not-needed" may well be part of an honest reply.
        self._keys = KeyFinder(each for each in keys_in(key or "") if len(each) > 12 or any(map(str.isdigit, each)))

    async def ask(self, key: str, body: Request, record: Callable[[Attempt], None] = lambda _: None) -> Attempt:
        """The last attempt. The caller keeps its place among the requests in flight, so a retry goes first."""
        if callable(body):
            record(attempt := await body(self))
            return attempt
        url = self._chat_url if "messages" in body else self._chat_url.removesuffix(_CHAT_ROUTE) + "/completions"

        def read(key: str, response: Response) -> Attempt:
            attempt = self._read(key, response)
            if body.get("continue_final_message"):
                # llama-server repeats the beginning that it was given.
                attempt.text = attempt.text.removeprefix(body["messages"][-1]["content"])
            return attempt

        return await self._sent(key, url, body | {"model": self.name}, read, record)

    async def fetch(self, route: str, body: Json | None) -> str:
        """What one of the server's own routes answers. Raises Refused."""

        def read(key: str, response: Response) -> Attempt:
            is_good = response.status == 200
            return (
                Attempt(key, End.ANSWERED, text=response.content.decode(errors="replace"))
                if is_good
                else self._read(key, response)
            )

        if (attempt := await self._sent(route, self.url + route, body, read, lambda _: None)).end is not End.ANSWERED:
            raise Refused(f"{route}: {attempt.cause}", attempt.end)
        return attempt.text

    async def _sent(
        self, key: str, url: str, body: Json | None, read: _Reader, record: Callable[[Attempt], None]
    ) -> Attempt:
        failures: Counter[End] = Counter()
        while True:
            attempt, retry_after = await self._attempt(key, url, body, read, 2 ** failures[End.TIMED_OUT])
            record(attempt)
            if attempt.end not in _MOST_ATTEMPTS:
                return attempt
            failures[attempt.end] += 1
            if failures[attempt.end] == _MOST_ATTEMPTS[attempt.end]:
                return attempt
            await asyncio.sleep(max(retry_after, backoff(failures.total())))

    async def _attempt(
        self, key: str, url: str, body: Json | None, read: _Reader, factor: int
    ) -> tuple[Attempt, float]:
        started, began, retry_after = time.time(), time.monotonic(), 0.0
        try:
            async with asyncio.timeout(None) as timer:
                self.pace.waiting[timer] = began, factor
                try:
                    response = await exchange(self._session, url, body, self._key)
                finally:
                    del self.pace.waiting[timer]
            attempt, retry_after = read(key, response), _retry_after(response)
        except TimeoutError:
            attempt = Attempt(key, End.TIMED_OUT, cause=f"no reply within {time.monotonic() - began:,.0f} s")
        except NoResponse as error:
            attempt = Attempt(key, End.UNAVAILABLE, cause=f"no response ({self._quoted(str(error))})")
        attempt.started, attempt.seconds = round(started, 3), round(time.monotonic() - began, 4)
        if attempt.end is End.ANSWERED:
            self.pace.note(attempt)
        return attempt, retry_after

    def _read(self, key: str, response: Response) -> Attempt:
        text = response.content.decode(errors="replace")
        if response.status != 200 or (completion := _completion(self._without_key(text))) is None:
            end = end_of_error(response.status, text)
            # A refusal of the key may repeat any part of it.
            said = "the key was refused" if response.status == 401 else self._quoted(complaint(text))
            what = "the prompt is too long for the context: " * (end is End.TOO_LONG)
            return Attempt(key, end, cause=f"{what}HTTP {response.status} ({said or 'no reason given'})")
        choice, usage = completion.choices[0], completion.usage or _Usage()
        if choice.finish_reason in ("abort", "error"):
            return Attempt(key, End.UNAVAILABLE, cause=f"the server ended the reply with `{choice.finish_reason}`")
        message = choice.message or _Message(choice.text)
        content = message.content or ""
        return Attempt(
            key,
            End.ANSWERED,
            model=completion.model or None,
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            finish_reason=choice.finish_reason,
            text=content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content),
            reasoning=message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else ""),
            tool_calls=message.tool_calls or [],
        )

    def _without_key(self, text: str) -> str:
        for start, end in reversed(self._keys.spans(text)):
            text = text[:start] + MASK + text[end:]
        return text

    def _quoted(self, text: str) -> str:
        return excerpt(redact(text[:20_000], [self._key or ""]), 300)


def backoff(failures: int) -> float:
    """In seconds. The random part keeps requests that failed together from coming back together."""
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** (failures - 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.75, 1.25)


def complaint(text: str) -> str:
    """The message in an error's body, or else the whole body."""
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        error = json.loads(text)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    return text


def chat_fields(sampling: Json) -> Json:
    return {"max_tokens" if name == "max_output_tokens" else name: value for name, value in sampling.items()}


def refused_fields(job: Job, url: str, key: str | None, timeout: float = 60) -> list[str]:
    """The optional fields that make this endpoint refuse a request. Any other failure is for preflight to report."""
    optional = job.optional_fields

    def status(fields: Json) -> int:
        body = chat_fields(job.sampling) | fields | {"model": job.model.name, "messages": GREETING, "max_tokens": 16}
        try:
            return send(url, body, key, timeout).status
        except (NoResponse, TimeoutError):
            return 0

    if not optional or status(optional) not in (400, 422) or status({}) != 200:
        return []
    return [name for name, value in optional.items() if status({name: value}) in (400, 422)]


def server_version(url: str, key: str | None) -> str | None:
    """What the server behind this chat route says that its version is."""
    for route, name in _VERSION_ROUTES.items():
        with suppress(NoResponse, TimeoutError, ValueError, LookupError, TypeError):
            return excerpt(str(json.loads(send(url.rpartition("/v1/")[0] + route, None, key, 5).content)[name]))
    return None


def _completion(text: str) -> _Completion | None:
    try:
        completion = _decode_completion(text)
    except (msgspec.DecodeError, RecursionError):
        try:
            # A damaged model may write half of a surrogate pair, which only the standard library reads.
            completion = _decode_completion(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    has_reply = completion.choices and (completion.choices[0].message or completion.choices[0].text is not None)
    return completion if has_reply else None


def _retry_after(response: Response) -> float:
    if not (given := response.headers.get("Retry-After", "").strip()):
        return 0
    try:
        seconds = float(given) if given[0].isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
    except ValueError:
        return 0
    return min(seconds, _LONGEST_RETRY_AFTER)
