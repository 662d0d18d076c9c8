"""One small request to each endpoint that a task will call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from nelcraft.config.launcher import Task
from nelcraft.config.tree import Node
from nelcraft.errors import NelcraftError
from nelcraft.execute.preflight.http import Request, post
from nelcraft.execute.preflight.judges import judge_requests
from nelcraft.execute.preflight.probe import Probe, Setting, Subject
from nelcraft.execute.preflight.variables import is_sendable
from nelcraft.lint.gym import GymCall
from nelcraft.model.fields import field_at

SEARCH_URL_VARIABLE = "NELCRAFT_SEARCH_URL"

_SEARCH_URL = "https://api.tavily.com/search"
_SEARCH_KEY = "TAVILY_API_KEY"
_GREETING = [{"role": "user", "content": "Reply with the word OK."}]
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


@dataclass(frozen=True)
class Call:
    subject: Subject
    request: Request
    # Says what is good about a reply, or raises a NelcraftError.
    assess: Callable[[dict[str, Any]], str]

    def probe(self, timeout: float) -> list[Probe]:
        return [self.subject.passed(self.assess(post(self.request, timeout)))]


def plan_endpoints(setting: Setting, task: Task, gdpval: GymCall | None) -> list[Probe | Call]:
    planned = [_policy(setting, task, gdpval), *_second_models(setting, task)]
    if gdpval:
        planned += [*_judges(setting, gdpval), *_search(setting, task, gdpval)]
    return planned


def _call(subject: Subject, request: Request, assess: Callable[[dict[str, Any]], str]) -> Probe | Call:
    if "$" in request.url or request.url.startswith("auxiliary_deployments."):
        return subject.skipped("its address is known only once the job runs")
    if request.host is None:
        return subject.failed("its URL is no http:// or https:// address; correct it")
    if request.key is not None and not is_sendable(request.key):
        return subject.skipped("its key has no usable value on this machine")
    return Call(subject, request, assess)


def _key(setting: Setting, task: Task, name: str) -> str | None:
    """None when the endpoint is to get no key, and empty when it needs one that is not at hand."""
    return (setting.variable(task, name) or "") if name else None


def _policy(setting: Setting, task: Task, gdpval: GymCall | None) -> Probe | Call:
    endpoint = task.endpoint
    model, url = str(endpoint.get("model_id").text), str(endpoint.get("url").text)
    subject = Subject("policy", model)
    if gdpval and not gdpval.generates:
        return subject.skipped("a run that only judges does not call it")
    if any(server.name == "deployment" for server in setting.config.servers):
        return subject.skipped("the job starts its server; a canary tests that")
    key = _key(setting, task, str(endpoint.get("api_key_name").text or endpoint.get("api_key").text))
    if gdpval:
        body = _as_the_adapter_sends({"model": model, **_TOOL_REQUEST}, endpoint.get("adapter_config"))
        return _call(subject, Request(url, body, key), _reasons_and_calls_a_tool)
    if not url.rstrip("/").endswith("/completions"):
        return subject.skipped("only chat and completions endpoints are probed")
    prompt = {"messages": _GREETING} if url.rstrip("/").endswith("/chat/completions") else {"prompt": "One, two,"}
    body = _as_the_adapter_sends({"model": model, **prompt, "max_tokens": 16}, endpoint.get("adapter_config"))
    return _call(subject, Request(url, body, key), _answers)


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


def _judges(setting: Setting, gdpval: GymCall) -> Iterator[Probe | Call]:
    for judge in judge_requests(setting, gdpval):
        subject = Subject("judge", judge.model)
        if judge.base_url is None:
            yield subject.skipped("the config leaves it at Gym's default host, or sets it as the job runs")
        else:
            body = {"messages": _GREETING, **judge.fields, "model": judge.model}
            yield _call(subject, Request(f"{judge.base_url}/chat/completions", body, judge.key), _answers_with_text)


def _search(setting: Setting, task: Task, gdpval: GymCall) -> Iterator[Probe | Call]:
    if _SEARCH_KEY not in task.env_vars or not gdpval.generates:
        yield Subject("search", "Tavily").skipped("the run does not use it")
        return
    url = setting.environment.get(SEARCH_URL_VARIABLE) or _SEARCH_URL
    # Gym takes a list of keys, with or without brackets, and uses them in turn.
    keys = [key.strip() for key in (setting.variable(task, _SEARCH_KEY) or "").strip().strip("[]").split(",")]
    for number, key in enumerate(keys, 1):
        subject = Subject("search", "Tavily" if len(keys) == 1 else f"Tavily, key {number}")
        yield _call(subject, Request(url, {"query": "gross domestic product", "max_results": 1}, key), _finds)


def _second_models(setting: Setting, task: Task) -> Iterator[Probe | Call]:
    """A judge or a user simulator, as the launcher's harnesses describe one."""
    for path, node in task.params.get("extra").walk():
        url = str(node.get("url").text or node.get("base_url").text).rstrip("/")
        model = str(node.get("model_id").text or node.get("model").text)
        if not (path and url and model):
            continue
        key = _key(setting, task, str(node.get("api_key_name").text or node.get("api_key").text))
        subject = Subject("endpoint", f"{'.'.join(path)}: {model}")
        if url.endswith(("/embeddings", "/ranking")):
            yield subject.skipped("only chat endpoints are probed")
        else:
            address = f"{url.removesuffix('/completions').removesuffix('/chat')}/chat/completions"
            yield _call(subject, Request(address, {"model": model, "messages": _GREETING}, key), _answers)


def _choice(reply: dict[str, Any]) -> dict[str, Any]:
    choices = reply.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        raise NelcraftError("the reply has no `choices`; name an endpoint that speaks OpenAI's API")
    return choices[0]


def _answers(reply: dict[str, Any]) -> str:
    _choice(reply)
    return "answers"


def _answers_with_text(reply: dict[str, Any]) -> str:
    if not field_at(_choice(reply), "message.content"):
        raise NelcraftError("the reply has no text, so Gym could parse no verdict; choose another judge")
    return "answers a request with Gym's fields"


def _finds(reply: dict[str, Any]) -> str:
    if "results" not in reply:
        raise NelcraftError(f"the reply has no `results`; correct or unset {SEARCH_URL_VARIABLE}")
    return "answers"


def _reasons_and_calls_a_tool(reply: dict[str, Any]) -> str:
    choice = _choice(reply)
    thought, closed, _ = str(field_at(choice, "message.content") or "").partition("</think>")
    tagged = thought.replace("<think>", "") if closed else ""
    reasoning = field_at(choice, "message.reasoning_content") or field_at(choice, "message.reasoning") or tagged
    faults = []
    if not str(reasoning).strip():
        faults.append(
            "shows no reasoning; switch thinking on in params_to_add, and give the server a --reasoning-parser"
        )
    if choice.get("finish_reason") == "length":
        faults.append("ran out of tokens before it called the tool; check the chat template, and try again")
    elif not field_at(choice, "message.tool_calls"):
        faults.append("calls no tool; give the server --enable-auto-tool-choice and this model's --tool-call-parser")
    if faults:
        raise NelcraftError("the reply " + ". It also ".join(faults))
    return "reasons and calls a tool"
