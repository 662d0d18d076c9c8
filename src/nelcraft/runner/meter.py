"""What a job uses, in time and tokens, and keeping its requests within the money that it was given."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.base.files import write_atomically
from nelcraft.runner.attempts import Attempt, End
from nelcraft.runner.endpoint import Endpoint
from nelcraft.runner.job import Job, JobError, digest, read_if_whole
from nelcraft.runner.source import Outcome, PlannedSample, SamplePlan, Solve

# In a job's artifacts, and beside its stored replies.
_USAGE, CREDIT = ".usage.json", "credit.json"
_FORMAT = 1
# What a request may cost if neither it nor the job limits its reply.
_LONG_REPLY_TOKENS = 32_768
# For a server that does not count. Most text has more.
_BYTES_A_TOKEN = 3
# Of the concurrency. A place is empty for a moment between two samples.
_FULL_LOAD = 0.9
_SECONDS_BETWEEN_TRIES = 0.02

OnAttempt = Callable[[Attempt], None]
Send = Callable[[OnAttempt], Awaitable[Attempt]]


class OutOfCredit(JobError):
    """The whole job ends. Its open samples stay open, and are not failures."""


class Tokens(msgspec.Struct, frozen=True):
    input: int = 0
    output: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.input + other.input, self.output + other.output)

    def times(self, factor: float) -> "Tokens":
        return Tokens(round(self.input * factor), round(self.output * factor))


# By role: "policy", "judge" and "user".
ByRole = dict[str, Tokens]


def total(*parts: ByRole) -> ByRole:
    return {role: sum((part.get(role, Tokens()) for part in parts), Tokens()) for each in parts for role in each}


class Credit(msgspec.Struct, frozen=True):
    """What all the tokens in a job's usage may cost."""

    money: float
    # By role, for a million input and a million output tokens.
    prices: dict[str, tuple[float, float]]

    def cost(self, tokens: ByRole) -> float:
        priced = ((tokens[role], price) for role, price in self.prices.items() if role in tokens)
        return sum(each.input * price[0] + each.output * price[1] for each, price in priced) / 1e6


class Timed(msgspec.Struct):
    samples: int = 0
    seconds: float = 0

    def add(self, seconds: float) -> None:
        self.samples, self.seconds = self.samples + 1, self.seconds + seconds

    @property
    def each(self) -> float:
        return self.seconds / self.samples


class BenchmarkTiming(msgspec.Struct):
    """One benchmark's samples so far. Time in which several benchmarks run is divided among them."""

    # In the whole data set, also in a canary.
    tasks: int
    repeats: int
    tokens: ByRole = {}
    # The time in which any sample was running, and the part of it at the full concurrency after the first reply.
    busy: Timed = msgspec.field(default_factory=Timed)
    full: Timed = msgspec.field(default_factory=Timed)
    # Each sample's own time over the concurrency: of all, and of those that began after the first reply.
    shared: Timed = msgspec.field(default_factory=Timed)
    warm: Timed = msgspec.field(default_factory=Timed)


class Usage(msgspec.Struct):
    """Of all the jobs that have run in one folder. The timings are those of the last settings."""

    format: int = _FORMAT
    tokens: ByRole = {}
    starts: int = 0
    # From the first sample of each start to its last.
    working_seconds: float = 0
    # What the request could have cost that the last start had no credit for.
    refused: float = 0
    settings: str = ""
    timings: dict[str, BenchmarkTiming] = {}


def read_usage(artifacts: Path) -> Usage | None:
    if usage := read_if_whole(artifacts / _USAGE, Usage):
        require_known(usage.format, _FORMAT, artifacts / _USAGE)
    return usage


class Meter:
    """One start of a job. A request is counted when it is sent, since one that is cut off may be charged too."""

    def __init__(self, job: Job, artifacts: Path, replies: Path) -> None:
        self._job, self._file, self._saved = job, artifacts / _USAGE, b""
        self._usage = usage = read_usage(artifacts) or Usage()
        if usage.settings != (settings := digest(job.fingerprint, job.concurrency)):
            usage.settings, usage.timings = settings, {}
        credit = replies / CREDIT
        self._credit = msgspec.json.decode(credit.read_bytes(), type=Credit | None) if credit.exists() else None
        # The samples in flight and the concurrency, by benchmark.
        self._running: Counter[str] = Counter()
        self._places: dict[str, int] = {}
        self._clock: float | None = None
        self._is_warm = False
        # For each request in flight, how much more it could cost than was counted for it.
        self._risks: list[float] = []
        self._turn = asyncio.Lock()

    def save(self) -> None:
        if self._clock is not None and (now := msgspec.json.encode(self._usage)) != self._saved:
            write_atomically(self._file, now)
            self._saved = now

    def timed(self, plan: SamplePlan, solve: Solve) -> Solve:
        name = plan.benchmark.name
        timing = self._usage.timings.setdefault(name, BenchmarkTiming(len(plan.order), plan.repeats))
        places = self._places[name] = plan.benchmark.concurrency or self._job.concurrency

        async def timed_solve(sample: PlannedSample) -> Outcome:
            self._advance()
            began, was_warm = time.monotonic(), self._is_warm
            self._running[name] += 1
            try:
                outcome = await solve(sample)
            finally:
                was_full = self._advance()
                self._running[name] -= 1
            timing.busy.samples += 1
            timing.full.samples += was_full
            for each in (timing.shared, timing.warm) if was_warm else (timing.shared,):
                each.add((time.monotonic() - began) / places)
            self._is_warm = True
            return outcome

        return timed_solve

    def _advance(self) -> bool:
        """Books the time since the last change. Returns whether it was spent warm and at the full concurrency."""
        usage, now = self._usage, time.monotonic()
        if self._clock is None:
            usage.starts, usage.refused, self._clock = usage.starts + 1, 0, now
        seconds, self._clock = now - self._clock, now
        usage.working_seconds += seconds
        loads = {name: count / self._places[name] for name, count in self._running.items() if count}
        load = sum(loads.values())
        is_full = self._is_warm and load >= _FULL_LOAD
        for name, part in loads.items():
            usage.timings[name].busy.seconds += seconds * part / load
            usage.timings[name].full.seconds += seconds * part / load * is_full
        return is_full

    async def paid(self, benchmark: str, role: str, body: object, send: Send) -> Attempt:
        """`send` makes the request, and calls its argument after each attempt."""
        timing, largest = self._usage.timings[benchmark], self._largest(role, body)
        usual = timing.tokens.get(role, Tokens()).times(1 / max(timing.busy.samples, 1))
        prompt = largest.input // _BYTES_A_TOKEN if isinstance(body, dict) else min(usual.input, largest.input)
        guess = Tokens(prompt, min(usual.output, largest.output))
        risk = self._cost({role: largest + guess.times(-1)})

        def count(attempt: Attempt) -> None:
            used = largest if attempt.end is End.TIMED_OUT else _tokens_of(attempt, guess)
            self._add(role, used)
            timing.tokens = total(timing.tokens, {role: used})
            # A request that timed out is sent again, and may be charged twice.
            if attempt.end is End.TIMED_OUT and self._left < 0:
                self._refuse(risk)

        # In turn, so that later tasks cannot pass an early one and hold back every look.
        async with self._turn:
            await self._afford(self._cost({role: largest}))
        self._add(role, guess)
        self._risks.append(risk)
        try:
            attempt = await send(count)
        finally:
            self._risks.remove(risk)
        self._add(role, guess.times(-1))
        return attempt

    def _largest(self, role: str, body: object) -> Tokens:
        """No token is shorter than a byte. A request that is no plain body only scores texts."""
        context = (self._job.context_tokens if role == "policy" else None) or _LONG_REPLY_TOKENS
        if not isinstance(body, dict):
            return Tokens(context)
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        return Tokens(len(msgspec.json.encode(body)), limit or context)

    async def _afford(self, cost: float) -> None:
        """Waits until this fits beside the most that the requests in flight can cost."""
        while self._usage.refused or (cost and cost > self._left):
            if not self._risks:
                self._refuse(self._usage.refused or cost)
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    def _refuse(self, cost: float) -> None:
        self._usage.refused = cost
        raise OutOfCredit("its share of the study's budget is spent")

    @property
    def _left(self) -> float:
        return self._credit.money - self._cost(self._usage.tokens) - sum(self._risks) if self._credit else math.inf

    def _cost(self, tokens: ByRole) -> float:
        return self._credit.cost(tokens) if self._credit else 0

    def _add(self, role: str, tokens: Tokens) -> None:
        self._usage.tokens[role] = self._usage.tokens.get(role, Tokens()) + tokens


class MeteredEndpoint(Endpoint):
    """Takes the arguments of an Endpoint after its own."""

    def __init__(self, meter: Meter, benchmark: str, role: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._paid = partial(meter.paid, benchmark, role)

    async def ask(self, key: str, body: Any, record: OnAttempt = lambda _: None) -> Attempt:
        def send(count: OnAttempt) -> Awaitable[Attempt]:
            def both(attempt: Attempt) -> None:
                count(attempt)
                record(attempt)

            return Endpoint.ask(self, key, body, both)

        return await self._paid(body, send)


def _tokens_of(attempt: Attempt, guess: Tokens) -> Tokens:
    if not attempt.end.is_the_models:
        return Tokens()
    written = len(f"{attempt.reasoning}{attempt.text}{attempt.tool_calls or ''}".encode()) // _BYTES_A_TOKEN
    return Tokens(
        guess.input if attempt.input_tokens is None else attempt.input_tokens,
        written if attempt.output_tokens is None else attempt.output_tokens,
    )
