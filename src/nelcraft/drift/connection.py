"""JSON requests to one model server."""

from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.wording import excerpt

Reply = TypeVar("Reply")


class Refused(NelcraftError):
    """The server answered a request with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unanswered(NelcraftError):
    """The server could not be reached, or dropped the request."""


@dataclass(frozen=True)
class Connection:
    client: httpx.Client
    # Without /v1.
    url: str

    def ask(self, route: str, body: dict[str, Any] | None, reply: type[Reply]) -> Reply:
        """POST the body, or GET if there is none."""
        url = self.url + route
        try:
            response = self.client.request("GET" if body is None else "POST", url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = excerpt(error) or type(error).__name__
            raise Unanswered(f"cannot reach {url} ({cause}); check the URL and that the server is running") from None
        status = response.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise Refused(
                f"{url} answered HTTP {status}; put its key into POLICY_API_KEY, in .env or the shell", status
            )
        if status == httpx.codes.NOT_FOUND:
            advice = "drift needs direct access to vLLM, SGLang or llama-server, because gateways hide this route"
            raise Refused(f"{url} answered HTTP 404; {advice}", status)
        if not response.is_success:
            raise Refused(f"{url} answered HTTP {status}: {excerpt(response.text, 300)}", status)
        try:
            return msgspec.json.decode(response.content, type=reply)
        except msgspec.DecodeError as error:
            raise NelcraftError(f"{url} did not answer as a model server does ({excerpt(error)})") from None
