"""A request to an endpoint: the reasons for not sending one, sending it, and what a model's reply must hold."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt
from nelcraft.config.launcher import JobConfig
from nelcraft.config.variables import is_sendable
from nelcraft.launcher.preflight.probe import ConfigOnHost, Probe, Subject
from nelcraft.model.fields import field_at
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

Reply = dict[str, Any]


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


def key_of(host: ConfigOnHost, job: JobConfig, variable: str) -> str | None:
    """None if the endpoint gets no key, and empty if it needs one that is not set on this machine."""
    return (host.variable(job, variable) or "") if variable else None


def first_choice(reply: Reply) -> Reply:
    choices = reply.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        raise NelcraftError("the reply has no `choices`; name an endpoint that speaks OpenAI's API")
    return choices[0]


def text_of(reply: Reply) -> str:
    return str(field_at(first_choice(reply), "message.content") or "")


def answers(reply: Reply) -> str:
    choice = first_choice(reply)
    is_whole = choice.get("finish_reason") == "stop" and not field_at(choice, "message.tool_calls")
    if is_whole and not text_of(reply) and _reasoning(choice):
        raise NelcraftError(
            "the whole reply was returned as reasoning, so every answer would be empty. If this model does not "
            "reason, restart its server without the reasoning parser"
        )
    return "answers"


def answers_with_text(reply: Reply) -> str:
    if not text_of(reply):
        raise NelcraftError("the reply has no text, so Gym could not read a verdict; choose another model")
    return "answers a request with Gym's fields"


def calls_a_tool(reply: Reply) -> str:
    _refuse(_tool_faults(first_choice(reply)))
    return "calls a tool"


def reasons_and_calls_a_tool(reply: Reply) -> str:
    choice = first_choice(reply)
    fault = (
        "shows no reasoning, although the request turns thinking on; check the switch in params_to_add and the "
        "server's reasoning parser, or use `new --reasoning-parser none` for a model that does not reason"
    )
    _refuse([fault] * (not _reasoning(choice)) + _tool_faults(choice))
    return "reasons and calls a tool"


def _reasoning(choice: Reply) -> str:
    thought, closed, _ = str(field_at(choice, "message.content") or "").partition("</think>")
    tagged = thought.replace("<think>", "") if closed else ""
    return str(field_at(choice, "message.reasoning_content") or field_at(choice, "message.reasoning") or tagged).strip()


def _tool_faults(choice: Reply) -> list[str]:
    if choice.get("finish_reason") == "length":
        return ["ran out of tokens before it called the tool; check the chat template, and try again"]
    if not field_at(choice, "message.tool_calls"):
        return [
            "calls no tool; give the server this model's tool-call parser (for vLLM, --enable-auto-tool-choice and "
            "--tool-call-parser) and a chat template that lists the tools"
        ]
    return []


def _refuse(faults: list[str]) -> None:
    if faults:
        raise NelcraftError("the reply " + ". It also ".join(faults))
