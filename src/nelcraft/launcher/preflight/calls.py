"""A request to an endpoint: the reasons for not sending one, and sending it within a time limit."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt
from nelcraft.config.launcher import JobConfig
from nelcraft.launcher.preflight.probe import Probe, Setting, Subject
from nelcraft.launcher.preflight.variables import is_sendable
from nelcraft.runner import client
from nelcraft.runner.endpoint import complaint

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
        return client.host_of(self.url)


def send(request: Request, timeout: float) -> client.Response:
    """The reply, whatever it is."""
    try:
        return client.send(request.url, request.body, request.key, timeout)
    except TimeoutError:
        raise NelcraftError(
            f"{request.host} gave no answer within {timeout:g} s; try again, or raise --timeout"
        ) from None
    except client.NoResponse as error:
        raise NelcraftError(
            f"cannot reach {request.host} from this machine ({_quoted(str(error), request)}); "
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
        cause = f"HTTP {status} from {request.host}"
        # A refusal may repeat any part of the key.
        if status != 401:
            cause += f" ({_quoted(complaint(content.decode(errors='replace')), request) or 'no reason given'})"
        raise StatusError(status, cause, remedy)
    if reply is None:
        raise NelcraftError(f"{request.host} answered with no JSON object, as a login page does; correct the URL")
    return reply


def _object(content: bytes) -> dict[str, Any] | None:
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None


def _quoted(text: str, request: Request) -> str:
    return excerpt(redact(text[:_QUOTED_AT_MOST], [request.key] if request.key else []), 240)


@dataclass(frozen=True)
class Call:
    """Equal calls are sent once."""

    subject: Subject
    request: Request

    def probe(self, timeout: float) -> list[Probe]:
        raise NotImplementedError

    def if_sendable(self) -> "Probe | Call":
        request = self.request
        if "$" in request.url or request.url.startswith("auxiliary_deployments."):
            return self.subject.skipped("its address is known only once the job runs")
        if request.host is None:
            return self.subject.failed("its URL is no http:// or https:// address; correct it")
        if request.key is not None and not is_sendable(request.key):
            return self.subject.skipped("its key has no usable value on this machine")
        return self


@dataclass(frozen=True)
class JsonCall(Call):
    # Says what is good about a reply, or raises a NelcraftError.
    assess: Callable[[dict[str, Any]], str]

    def probe(self, timeout: float) -> list[Probe]:
        return [self.subject.passed(self.assess(post(self.request, timeout)))]


def key_of(setting: Setting, job: JobConfig, variable: str) -> str | None:
    """None if the endpoint gets no key, and empty if it needs one that is not set on this machine."""
    return (setting.variable(job, variable) or "") if variable else None
