"""Drift's requests to one model server. Each is sent once, since somebody is waiting for the result."""

import asyncio
from dataclasses import dataclass, field
from http import HTTPStatus

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.drift.scores import TOP_TOKENS
from nelcraft.runner.attempts import end_of_error
from nelcraft.runner.client import NoResponse, exchange, finished, new_session
from nelcraft.runner.job import Json
from nelcraft.runner.routes import Refused, Route, route_to

_REQUEST_SECONDS = 300


def connect(url: str, key: str | None, name: str | None) -> Route:
    """`url` is without /v1, and `name` chooses among the models of a server that has several."""
    return finished(route_to(_Connection(url, key), name, TOP_TOKENS))


@dataclass(frozen=True)
class _Connection:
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
