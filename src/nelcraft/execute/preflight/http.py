"""One request to an endpoint, within a time limit."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

import httpx

from nelcraft.errors import NelcraftError
from nelcraft.redaction import MASK
from nelcraft.wording import excerpt

_LARGEST_REPLY = 5_000_000
_REMEDIES = {
    401: "correct the key",
    403: "use a key that has access to it",
    404: "correct the URL or the model's name",
    429: "wait, or raise the rate limit or the quota",
    432: "raise the plan's limit",
}


@dataclass(frozen=True)
class Request:
    url: str
    body: dict[str, Any]
    key: str | None = field(default=None, repr=False)

    @property
    def host(self) -> str | None:
        """None if the URL is none."""
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            return None
        is_usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        return url.netloc.decode() if is_usable else None


def post(request: Request, timeout: float) -> dict[str, Any]:
    """The JSON object of a good reply. Anything else raises a NelcraftError that names cause and remedy."""
    try:
        status, headers, content = asyncio.run(asyncio.wait_for(_exchange(request), timeout))
    except TimeoutError:
        raise NelcraftError(
            f"{request.host} gave no answer within {timeout:g} s; try again, or raise --timeout"
        ) from None
    except (httpx.HTTPError, OSError) as error:
        raise NelcraftError(
            f"cannot reach {request.host} from this machine ({_quoted(str(error), request) or type(error).__name__}); "
            "correct the URL or, if only the cluster can reach it, run preflight there"
        ) from None
    if 300 <= status < 400:
        place = _quoted(headers.get("location", "").partition("?")[0], request)
        raise NelcraftError(f"HTTP {status} redirects to {place}, and the key is not sent on; use the final address")
    reply = _object(content)
    if status >= 400:
        remedy = _REMEDIES.get(status, "try again later" if status >= 500 else "every such call of the run would fail")
        # A refusal may repeat any part of the key.
        said = "" if status == 401 else f" ({_quoted(_complaint(reply, content), request) or 'no reason given'})"
        raise NelcraftError(f"HTTP {status} from {request.host}{said}; {remedy}")
    if reply is None:
        raise NelcraftError(f"{request.host} answered with no JSON object, as a login page does; correct the URL")
    return reply


async def _exchange(request: Request) -> tuple[int, httpx.Headers, bytes]:
    headers = {"Authorization": f"Bearer {request.key}"} if request.key else {}
    async with (
        httpx.AsyncClient(timeout=None, follow_redirects=False) as client,
        client.stream("POST", request.url, json=request.body, headers=headers) as response,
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
    return excerpt(text.replace(request.key, MASK) if request.key else text, 240)
