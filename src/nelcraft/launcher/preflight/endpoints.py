"""One small request to the model under test, to its judges and user simulators, and to the search service."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, benchmark_of
from nelcraft.config.gym_section import BenchmarkEntry, GymSection
from nelcraft.config.launcher import JobConfig
from nelcraft.config.tree import Node
from nelcraft.launcher.preflight import replies
from nelcraft.launcher.preflight.calls import Call, JsonCall, Request, key_of
from nelcraft.launcher.preflight.probe import Probe, Setting, Subject
from nelcraft.runner.endpoint import GREETING

SEARCH_URL_VARIABLE = "NELCRAFT_SEARCH_URL"

_SEARCH_URL = "https://api.tavily.com/search"
_SEARCH_KEY = "TAVILY_API_KEY"
_THINKING_ON = re.compile(r'"\w*(?:thinking|reasoning)\w*": (?!false|null|"none")')
TOOL_REQUEST = {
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


def plan_policy(setting: Setting, job: JobConfig, *, calls_tools: bool, must_reason: bool = False) -> Probe | Call:
    """`must_reason` applies only if the config turns thinking on."""
    endpoint = job.endpoint
    model, url = str(endpoint.get("model_id").text), str(endpoint.get("url").text)
    subject = Subject("policy", model)
    if any(server.name == "deployment" for server in setting.config.servers):
        return subject.skipped("the job starts its own server; a canary tests that")
    route = url.rstrip("/")
    if not (calls_tools or route.endswith("/completions")):
        return subject.skipped("only chat and completions endpoints are probed")
    key = key_of(setting, job, str(endpoint.get("api_key_name").text or endpoint.get("api_key").text))
    prompt = {"messages": GREETING} if route.endswith("/chat/completions") else {"prompt": "One, two,"}
    asked = TOOL_REQUEST if calls_tools else prompt | {"max_tokens": 16}
    body = _as_the_adapter_sends({"model": model, **asked}, endpoint.get("adapter_config"))
    assess = replies.calls_a_tool if calls_tools else replies.answers
    if must_reason and _THINKING_ON.search(json.dumps(body, default=str)):
        assess = replies.reasons_and_calls_a_tool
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


def plan_search(setting: Setting, job: JobConfig, *, is_used: bool) -> Iterator[Probe | Call]:
    if _SEARCH_KEY not in job.env_vars or not is_used:
        yield Subject("search", "Tavily").skipped("the run does not use it")
        return
    url = setting.environment.get(SEARCH_URL_VARIABLE) or _SEARCH_URL
    # Gym takes a list of keys, with or without brackets, and uses them in turn.
    keys = [key.strip() for key in (setting.variable(job, _SEARCH_KEY) or "").strip().strip("[]").split(",")]
    for number, key in enumerate(keys, 1):
        subject = Subject("search", "Tavily" if len(keys) == 1 else f"Tavily, key {number}")
        request = Request(url, {"query": "gross domestic product", "max_results": 1}, key)
        yield JsonCall(subject, request, _finds).if_sendable()


def _finds(reply: dict[str, Any]) -> str:
    if "results" not in reply:
        raise NelcraftError(f"the reply has no `results`; correct or unset {SEARCH_URL_VARIABLE}")
    return "answers"


def plan_second_models(setting: Setting, job: JobConfig) -> Iterator[Probe | Call]:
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
        key = key_of(setting, job, str(node.get("api_key_name").text or node.get("api_key").text))
        yield JsonCall(subject, Request(chat_url(url), body, key), replies.answers).if_sendable()


def chat_url(url: str) -> str:
    return f"{url.rstrip('/').removesuffix('/completions').removesuffix('/chat')}/chat/completions"


def plan_gym_models(setting: Setting, job: JobConfig, section: GymSection) -> Iterator[Probe | Call]:
    for role in ROLES:
        url, model = section.second_model(role)
        if url and model:
            variable = KEY_VARIABLES[role]
            key = key_of(setting, job, variable if variable in job.env_vars else "")
            yield from second_model_calls(role, url, model, key, section.benchmarks)


def second_model_calls(
    role: str, url: str, model: str, key: str | None, benchmarks: Sequence[BenchmarkEntry]
) -> Iterator[Probe | Call]:
    """With the settings that each benchmark sends, since a strict endpoint may refuse one of them."""
    judged = [each.indexed for each in benchmarks if role == "judge" and each.indexed and role in each.second_models]
    for fields in [each.judge_fields for each in judged] or [{}]:
        request = Request(chat_url(url), {"model": model, "messages": GREETING} | fields, key)
        yield JsonCall(Subject(role, model), request, replies.answers_with_text).if_sendable()
