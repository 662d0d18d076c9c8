"""One request to an endpoint, within a time limit."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

import httpx

from nelcraft.errors import NelcraftError
from nelcraft.redaction import redact
from nelcraft.wording import excerpt

_LARGEST_REPLY = 5_000_000
_QUOTED_AT_MOST = 20_000
_REMEDIES = {
    401: "correct the key",
    403: "use a key that has access to it",
    404: "correct the URL or the model's name",
    429: "wait, or raise the rate limit or the quota",
    432: "raise the plan's limit",
}


class StatusError(NelcraftError):
    """The endpoint answered with an HTTP error."""

    def __init__(self, status: int, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}")
        self.status, self.cause = status, cause


@dataclass(frozen=True)
class Request:
    url: str
    # None makes it a GET.
    body: dict[str, Any] | None
    key: str | None = field(default=None, repr=False)

    @property
    def host(self) -> str | None:
        """None if the URL is not a usable address."""
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            return None
        is_usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        return url.netloc.decode() if is_usable else None


def send(request: Request, timeout: float) -> tuple[int, httpx.Headers, bytes]:
    """The status, headers and content of the reply, whatever they are."""
    try:
        return asyncio.run(asyncio.wait_for(_exchange(request), timeout))
    except TimeoutError:
        raise NelcraftError(
            f"{request.host} gave no answer within {timeout:g} s; try again, or raise --timeout"
        ) from None
    except (httpx.HTTPError, OSError) as error:
        raise NelcraftError(
            f"cannot reach {request.host} from this machine ({_quoted(str(error), request) or type(error).__name__}); "
            "correct the URL or, if only the cluster can reach it, run preflight there"
        ) from None


def post(request: Request, timeout: float) -> dict[str, Any]:
    """The JSON object of a good reply. Anything else raises a NelcraftError that names the cause and the fix."""
    status, headers, content = send(request, timeout)
    if 300 <= status < 400:
        place = _quoted(headers.get("location", "").partition("?")[0], request)
        raise NelcraftError(f"HTTP {status} redirects to {place}, and the key is not sent on; use the final address")
    reply = _object(content)
    if status >= 400:
        remedy = _REMEDIES.get(status, "try again later" if status >= 500 else "every such call of the run would fail")
        # A refusal may repeat any part of the key.
        said = "" if status == 401 else f" ({_quoted(_complaint(reply, content), request) or 'no reason given'})"
        raise StatusError(status, f"HTTP {status} from {request.host}{said}", remedy)
    if reply is None:
        raise NelcraftError(f"{request.host} answered with no JSON object, as a login page does; correct the URL")
    return reply


async def _exchange(request: Request) -> tuple[int, httpx.Headers, bytes]:
    headers = {"Authorization": f"Bearer {request.key}"} if request.key else {}
    async with (
        httpx.AsyncClient(timeout=None, follow_redirects=False) as client,
        client.stream(
            "GET" if request.body is None else "POST", request.url, json=request.body, headers=headers
        ) as response,
    ):
        content = b""
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > _LARGEST_REPLY:
                break
        return response.status_code, response.headers, content


def _object(content: bytes) -> dict[str, Any] | None:
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None


def _complaint(reply: dict[str, Any] | None, content: bytes) -> str:
    error = (reply or {}).get("error")
    message = error.get("message") if isinstance(error, dict) else error
    return str(message or content.decode(errors="replace"))


def _quoted(text: str, request: Request) -> str:
    return excerpt(redact(text[:_QUOTED_AT_MOST], [request.key] if request.key else []), 240)
