"""HTTP for all of nelcraft: the runner, drift and preflight."""

import asyncio
import functools
import urllib.request
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from nelcraft.base.errors import NelcraftError

Result = TypeVar("Result")
_LARGEST_REPLY = 50_000_000
_SECONDS_TO_CONNECT = 30
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class NoResponse(NelcraftError):
    """The host could not be reached, or dropped the request."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


def new_session() -> aiohttp.ClientSession:
    # A connection is given up before the 5 s after which vLLM and llama-server close it.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_TO_CONNECT)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


async def exchange(
    session: aiohttp.ClientSession,
    url: str,
    body: object = None,
    key: str | None = None,
    on_data: Callable[[], object] = lambda: None,
) -> Response:
    """POST the body as JSON, or GET if there is none. A redirect is not followed, so the key goes nowhere else."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
    try:
        async with session.request(
            method, url, data=data, headers=headers, allow_redirects=False, proxy=_proxy_for(url)
        ) as response:
            content = bytearray()
            while len(content) <= _LARGEST_REPLY and (chunk := await response.content.readany()):
                content += chunk
                on_data()
            return Response(response.status, response.headers, bytes(content))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoResponse(str(error) or type(error).__name__) from None


def send(url: str, body: object, key: str | None, timeout: float) -> Response:
    """One request. Raises NoResponse or TimeoutError."""

    async def once() -> Response:
        async with new_session() as session, asyncio.timeout(timeout):
            return await exchange(session, url, body, key)

    return finished(once())


def host_of(url: str) -> str | None:
    """With its port, if it names one. None if the URL is not a usable address."""
    try:
        parsed = URL(url)
        return parsed.host_port_subcomponent if parsed.scheme in ("http", "https") else None
    except ValueError:
        return None


@functools.lru_cache(maxsize=64)
def _proxy_for(url: str) -> str | None:
    """aiohttp would read the proxy settings again for each request, in a thread."""
    parsed, proxies = URL(url), urllib.request.getproxies()
    is_direct = parsed.host in _THIS_MACHINE or urllib.request.proxy_bypass(host_of(url) or "")
    return None if is_direct else proxies.get(parsed.scheme) or proxies.get("all")


def finished(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    # A notebook has a loop running in this thread already.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()
