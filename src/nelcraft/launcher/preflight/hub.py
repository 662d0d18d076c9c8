"""Whether Hugging Face lets the job download a gated data set, or the model that it serves."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import Benchmark
from nelcraft.config.launcher import JobConfig, Server
from nelcraft.launcher.preflight.calls import Call, Request, send
from nelcraft.launcher.preflight.probe import Probe, Setting, Subject

_HUB = "https://huggingface.co"
_TOKEN = "HF_TOKEN"
_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class AccessCall(Call):
    """Only a clear refusal fails, since a mirror or a proxy may not know this route while the job still works."""

    page: str

    def probe(self, timeout: float) -> list[Probe]:
        try:
            status, headers, _ = send(self.request, timeout)
        except NelcraftError:
            return [self.subject.skipped(f"{self.request.host} cannot be reached from this machine")]
        code = headers.get("x-error-code")
        if status == 200:
            return [self.subject.passed("may be downloaded")]
        if code == "GatedRepo" or status == 401:
            token = f"check that {_TOKEN} is valid" if self.request.key else f"give the job {_TOKEN}"
            return [self.subject.failed(f"access is refused; accept the terms at {self.page}, and {token}")]
        if code == "RepoNotFound":
            return [self.subject.failed(f"does not exist, or {_TOKEN} may not read it; correct the id or the token")]
        return [self.subject.skipped(f"{self.request.host} answered HTTP {status}, which does not settle it")]


def plan_gated_data(setting: Setting, job: JobConfig, benchmarks: Iterable[Benchmark]) -> Iterator[Probe | Call]:
    for repository in filter(None, (benchmark.gated for benchmark in benchmarks)):
        yield _access(setting, job, Subject("data", repository), "datasets")


def plan_hub_models(setting: Setting) -> Iterator[Probe | Call]:
    for server in setting.config.servers:
        handle = str(server.node.get("hf_model_handle").text)
        if handle and not handle.startswith("/"):
            yield _access(setting, server, Subject("model", handle.partition(":")[0]), "models")


def _access(setting: Setting, owner: JobConfig | Server, subject: Subject, kind: str) -> Probe | Call:
    own = {name: value for name in owner.env_vars if (value := setting.variable(owner, name))}
    token = own.get(_TOKEN) or (setting.environment.get(_TOKEN, "") if setting.here else "")
    return plan_access(subject, kind, {**setting.environment, **own, _TOKEN: token})


def plan_access(subject: Subject, kind: str, variables: Mapping[str, str]) -> Probe | Call:
    """`kind` is "models" or "datasets"."""
    if variables.get("HF_HUB_OFFLINE", "").lower() in _TRUE:
        return subject.skipped("HF_HUB_OFFLINE is set, so it must be in the job's cache already")
    hub = (variables.get("HF_ENDPOINT") or _HUB).rstrip("/")
    request = Request(f"{hub}/api/{kind}/{subject.target}/auth-check", None, variables.get(_TOKEN) or None)
    page = f"{hub}/{'datasets/' * (kind == 'datasets')}{subject.target}"
    return AccessCall(subject, request, page).if_sendable()
