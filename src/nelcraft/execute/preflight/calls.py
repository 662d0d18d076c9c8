"""A planned request to an endpoint, and the reasons for not sending one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nelcraft.config.launcher import JobConfig
from nelcraft.execute.preflight.http import Request, post
from nelcraft.execute.preflight.probe import Probe, Setting, Subject
from nelcraft.execute.preflight.variables import is_sendable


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
