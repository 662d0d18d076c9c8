"""One small request to each service that a job calls: its model, its judges and user simulators, and Hugging Face."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark, benchmark_of
from nelcraft.config.gym_section import BenchmarkEntry, GymSection
from nelcraft.config.inputs import CHAT_ROUTE
from nelcraft.config.launcher import Deployment, JobConfig
from nelcraft.config.tree import Node
from nelcraft.launcher.preflight.calls import (
    Call,
    JsonCall,
    Request,
    answers,
    answers_with_text,
    calls_a_tool,
    key_of,
    reasons_and_calls_a_tool,
    send,
)
from nelcraft.launcher.preflight.probe import ConfigOnHost, Probe, Subject
from nelcraft.runner.endpoint import GREETING, chat_fields
from nelcraft.runner.job import Job

_THINKING_ON = re.compile(r'"\w*(?:thinking|reasoning)\w*": (?!false|null|"none")')
_TOOL_REQUEST = {
    "messages": [{"role": "user", "content": "Work out 17 * 23, then run `echo` with the result through code_exec."}],
    "tools": [
        {
            "type": "function",
            "function": {
                "name": "code_exec",
                "description": "Run a shell command.",
                "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]},
            },
        }
    ],
    "tool_choice": "auto",
    "max_tokens": 4096,
}

_HUB = "https://huggingface.co"
_TOKEN = "HF_TOKEN"
_TRUE = ("1", "true", "yes", "on")


def plan_policy(host: ConfigOnHost, job: JobConfig, *, calls_tools: bool, must_reason: bool = False) -> Probe | Call:
    """`must_reason` applies only if the config turns thinking on."""
    endpoint = job.endpoint
    model, url = str(endpoint.get("model_id").text), str(endpoint.get("url").text)
    subject = Subject("policy", model)
    if any(server.name == "deployment" for server in host.config.servers):
        return subject.skipped("the job starts its own server; a canary tests that")
    route = url.rstrip("/")
    if not (calls_tools or route.endswith("/completions")):
        return subject.skipped("only chat and completions endpoints are probed")
    key = key_of(host, job, str(endpoint.get("api_key_name").text or endpoint.get("api_key").text))
    prompt = {"messages": GREETING} if route.endswith("/chat/completions") else {"prompt": "One, two,"}
    asked = _TOOL_REQUEST if calls_tools else prompt | {"max_tokens": 16}
    body = _as_the_adapter_sends({"model": model, **asked}, endpoint.get("adapter_config"))
    assess = calls_a_tool if calls_tools else answers
    if must_reason and _THINKING_ON.search(json.dumps(body, default=str)):
        assess = reasons_and_calls_a_tool
    return JsonCall(subject, Request(url, body, key), assess).if_sendable()


def _as_the_adapter_sends(body: dict[str, Any], adapter: Node) -> dict[str, Any]:
    modifiers = [
        item.get("config") for item in adapter.get("interceptors").items if item.get("enabled").value is not False
    ]
    for changes in modifiers or [adapter]:
        removed = [item.value for item in changes.get("params_to_remove").items]
        added = {name: node.plain() for name, node in changes.get("params_to_add").entries.items()}
        renamed = {name: str(node.text) for name, node in changes.get("params_to_rename").entries.items()}
        kept = {name: value for name, value in body.items() if name not in removed} | added
        body = {renamed.get(name, name): value for name, value in kept.items()}
    return body


def plan_second_models(host: ConfigOnHost, job: JobConfig) -> Iterator[Probe | Call]:
    """A judge or a user simulator, as the launcher's harnesses describe one."""
    benchmark = benchmark_of(job.name)
    for path, node in job.params.get("extra").walk():
        url = str(node.get("url").text or node.get("base_url").text).rstrip("/")
        model = str(node.get("model_id").text or node.get("model").text)
        if not (path and url and model):
            continue
        subject = Subject("endpoint", f"{'.'.join(path)}: {model}")
        if url.endswith(("/embeddings", "/ranking")):
            yield subject.skipped("only chat endpoints are probed")
            continue
        # Some models refuse any sampling but their default, so the probe sends what the harness will.
        usual = benchmark.second_model_fields if benchmark and path == (benchmark.second_model,) else {}
        sampling = {name: node.get(name).plain() if node.get(name).present else usual[name] for name in usual}
        body = {"model": model, "messages": GREETING} | {name: v for name, v in sampling.items() if v is not None}
        key = key_of(host, job, str(node.get("api_key_name").text or node.get("api_key").text))
        yield JsonCall(subject, Request(chat_url(url), body, key), answers).if_sendable()


def chat_url(url: str) -> str:
    return f"{url.rstrip('/').removesuffix('/completions').removesuffix('/chat')}/chat/completions"


def plan_gym_models(host: ConfigOnHost, job: JobConfig, section: GymSection) -> Iterator[Probe | Call]:
    for role in ROLES:
        url, model = section.second_model(role)
        if url and model:
            variable = KEY_VARIABLES[role]
            key = key_of(host, job, variable if variable in job.env_vars else "")
            yield from second_model_calls(role, url, model, key, section.benchmarks)


def second_model_calls(
    role: str, url: str, model: str, key: str | None, benchmarks: Sequence[BenchmarkEntry]
) -> Iterator[Probe | Call]:
    """With the settings that each benchmark sends, since a strict endpoint may refuse one of them."""
    judged = [each.indexed for each in benchmarks if role == "judge" and each.indexed and role in each.second_models]
    for fields in [each.judge_fields for each in judged] or [{}]:
        request = Request(chat_url(url), {"model": model, "messages": GREETING} | fields, key)
        yield JsonCall(Subject(role, model), request, answers_with_text).if_sendable()


def plan_runner_policy(job: Job, key: str | None, *, calls_tools: bool) -> Probe | Call:
    asked = _TOOL_REQUEST if calls_tools else {"messages": GREETING, "max_tokens": 16}
    url = job.model.source or ""
    if not any(each.chats for each in job.benchmarks):
        # A base model has no chat template.
        url, asked = url.removesuffix(CHAT_ROUTE) + "/completions", {"prompt": "One, two,", "max_tokens": 16}
    request = Request(url, chat_fields(job.sampling) | job.optional_fields | asked | {"model": job.model.name}, key)
    assess = calls_a_tool if calls_tools else answers
    return JsonCall(Subject("policy", job.model.name or ""), request, assess).if_sendable()


@dataclass(frozen=True)
class AccessCall(Call):
    """Whether Hugging Face lets the job download a data set or a model.

    Only a clear refusal fails, since a mirror or a proxy may not know this route while the job still works.
    """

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


def plan_gated_data(host: ConfigOnHost, job: JobConfig, benchmarks: Iterable[Benchmark]) -> Iterator[Probe | Call]:
    for repository in filter(None, (benchmark.gated for benchmark in benchmarks)):
        yield _access(host, job, Subject("data", repository), "datasets")


def plan_hub_models(host: ConfigOnHost) -> Iterator[Probe | Call]:
    for server in host.config.servers:
        handle = str(server.node.get("hf_model_handle").text)
        if handle and not handle.startswith("/"):
            yield _access(host, server, Subject("model", handle.partition(":")[0]), "models")


def _access(host: ConfigOnHost, owner: JobConfig | Deployment, subject: Subject, kind: str) -> Probe | Call:
    own = {name: value for name in owner.env_vars if (value := host.variable(owner, name))}
    token = own.get(_TOKEN) or (host.environment.get(_TOKEN, "") if host.here else "")
    return plan_access(subject, kind, {**host.environment, **own, _TOKEN: token})


def plan_access(subject: Subject, kind: str, variables: Mapping[str, str]) -> Probe | Call:
    """`kind` is "models" or "datasets"."""
    if variables.get("HF_HUB_OFFLINE", "").lower() in _TRUE:
        return subject.skipped("HF_HUB_OFFLINE is set, so it must be in the job's cache already")
    hub = (variables.get("HF_ENDPOINT") or _HUB).rstrip("/")
    request = Request(f"{hub}/api/{kind}/{subject.target}/auth-check", None, variables.get(_TOKEN) or None)
    page = f"{hub}/{'datasets/' * (kind == 'datasets')}{subject.target}"
    return AccessCall(subject, request, page).if_sendable()
