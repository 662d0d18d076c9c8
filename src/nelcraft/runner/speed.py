"""How fast a model is served. The benchmarks' replies differ between models, so each gets one short, fixed load."""

import asyncio
import platform
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec

from nelcraft.base.files import write_atomically
from nelcraft.model.manifest import OUTPUT_TOKENS, PROMPT_WORDS, Speed
from nelcraft.runner.client import NoResponse, exchange, new_session
from nelcraft.runner.job import Job, Json, read_if_whole

# Whether the model has the machine to itself. None where nobody has asked for its speed.
Timing = Literal["alone", "shared"] | None

_PROMPT = "The river runs past the old mill and the farm. " * (PROMPT_WORDS // 10) + "Count to 500: 1, 2, 3,"
_MOST_ROUNDS, _SECONDS_FOR_ROUNDS, _SECONDS_FOR_A_REQUEST = 4, 60, 120
# A round is disturbed if work had to wait for a processor for this share of it. Two rounds must agree as closely.
_MOST_DISTURBANCE = 0.2
# A container's own figure comes first.
_PRESSURE_FILES = (Path("/sys/fs/cgroup/cpu.pressure"), Path("/proc/pressure/cpu"))


class _Round(NamedTuple):
    tokens_per_second: float
    seconds_to_first_token: float


def speed_of(
    job: Job, folder: Path, url: str | None, key: str | None, timing: Timing, watch: Callable[[], object]
) -> Speed | None:
    """It is kept with the replies, and measured again only if it was not fair or the hardware has changed."""
    file = folder / f"speed-{job.identity}.json"
    speed = read_if_whole(file, Speed)
    if not (url and timing) or job.limit:
        return speed
    hardware = _hardware(job)
    if speed and not speed.unfair and speed.hardware == hardware:
        return speed
    if timing == "shared":
        speed = Speed(hardware=hardware, unfair="shared")
    else:
        speed = asyncio.run(_measure(url.replace("/chat/completions", "/completions"), job, key, hardware, watch))
    write_atomically(file, msgspec.json.encode(speed))
    return speed


async def _measure(url: str, job: Job, key: str | None, hardware: str, watch: Callable[[], object]) -> Speed:
    calm: list[_Round] = []
    try:
        # The first request also loads the weights and compiles kernels.
        await _stream(url, job, key, 2, watch)
        deadline = time.monotonic() + _SECONDS_FOR_ROUNDS
        for number in range(_MOST_ROUNDS):
            if number > 1 and time.monotonic() > deadline:
                break
            began, waited = time.monotonic(), _seconds_waited()
            found = _timed(*await _stream(url, job, key, OUTPUT_TOKENS, watch), began)
            if not job.server or _seconds_waited() - waited < _MOST_DISTURBANCE * (time.monotonic() - began):
                calm = sorted([*calm, found])[-2:]
            if len(calm) == 2 and calm[0].tokens_per_second > calm[1].tokens_per_second * (1 - _MOST_DISTURBANCE):
                rate, wait = (round(fmean(both), 4) for both in zip(*calm, strict=True))
                return Speed(hardware=hardware, tokens_per_second=rate, seconds_to_first_token=wait)
    except (NoResponse, TimeoutError):
        return Speed(hardware=hardware, unfair="failed")
    return Speed(hardware=hardware, unfair="busy")


async def _stream(
    url: str, job: Job, key: str | None, tokens: int, watch: Callable[[], object]
) -> tuple[bytes, list[float]]:
    """The events, and when each part of them arrived."""
    # With a start of its own, no prompt is in the server's cache.
    prompt = f"{100 + secrets.randbelow(900)}. {_PROMPT}"
    body: Json = {"model": job.model.name, "prompt": prompt, "max_tokens": tokens, "temperature": 0}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    arrivals: list[float] = []
    async with new_session() as session, asyncio.timeout(_SECONDS_FOR_A_REQUEST):
        request = asyncio.create_task(exchange(session, url, body, key, lambda: arrivals.append(time.monotonic())))
        try:
            while not (await asyncio.wait([request], timeout=0.5))[0]:
                watch()
        finally:
            request.cancel()
    if (response := request.result()).status != 200:
        raise NoResponse(f"HTTP {response.status}")
    return response.content, arrivals


def _timed(events: bytes, arrivals: list[float], began: float) -> _Round:
    counts = re.findall(rb'"completion_tokens": ?(\d+)', events)
    # A reply that is shorter is another load, and one that a proxy has held back shows nothing.
    if counts[-1:] != [b"%d" % OUTPUT_TOKENS] or len(arrivals) < OUTPUT_TOKENS / 8:
        raise NoResponse("the reply was not streamed in full")
    return _Round((OUTPUT_TOKENS - 1) / (arrivals[-1] - arrivals[0]), arrivals[0] - began)


def _seconds_waited() -> float:
    """How long some work on this machine has had to wait for a processor. 0 where Linux does not say."""
    totals = (total for file in _PRESSURE_FILES for total in _found_in(file, r"some .*total=(\d+)"))
    return int(next(totals, 0)) / 1e6


def _hardware(job: Job) -> str:
    if job.server is None:
        return "endpoints"
    cards = (
        name
        for file in Path("/proc/driver/nvidia/gpus").glob("*/information")
        for name in _found_in(file, "Model:(.*)")
    )
    if card := min(cards, default=""):
        return f"{job.gpus} x {card}"
    return next(iter(_found_in(Path("/proc/cpuinfo"), r"model name\s*:(.*)")), platform.machine())


def _found_in(file: Path, pattern: str) -> list[str]:
    with suppress(OSError):
        return [text.strip() for text in re.findall(pattern, file.read_text(errors="replace"))]
    return []
