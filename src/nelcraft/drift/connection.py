"""JSON requests to one model server."""

from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.runner.client import NoResponse, send
from nelcraft.wording import excerpt

Reply = TypeVar("Reply")
_REQUEST_SECONDS = 300


class Refused(NelcraftError):
    """The server answered a request with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Connection:
    # Without /v1.
    url: str
    key: str | None = field(repr=False)

    def ask(self, route: str, body: dict[str, Any] | None, reply: type[Reply]) -> Reply:
        """POST the body, or GET if there is none."""
        url = self.url + route
        try:
            status, _, content = send(url, body, self.key, _REQUEST_SECONDS)
        except (NoResponse, TimeoutError) as error:
            cause = excerpt(error) or type(error).__name__
            raise NelcraftError(f"cannot reach {url} ({cause}); check the URL and that the server is running") from None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Refused(
                f"{url} answered HTTP {status}; put its key into POLICY_API_KEY, in .env or the shell", status
            )
        if status == HTTPStatus.NOT_FOUND:
            advice = "drift needs direct access to vLLM, SGLang or llama-server, because gateways hide this route"
            raise Refused(f"{url} answered HTTP 404; {advice}", status)
        if status != HTTPStatus.OK:
            raise Refused(f"{url} answered HTTP {status}: {excerpt(content.decode(errors='replace'), 300)}", status)
        try:
            return msgspec.json.decode(content, type=reply)
        except msgspec.DecodeError as error:
            raise NelcraftError(f"{url} did not answer as a model server does ({excerpt(error)})") from None
