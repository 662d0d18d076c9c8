"""The judges, the search service, an existing policy endpoint and second models."""

import socket

import pytest
import yaml

from nelcraft.config.launcher import load_config
from nelcraft.launcher.lint.gym import gym_run
from nelcraft.launcher.lint.gym_keys import DEFAULT_MODELS, PROXY, RESOURCES
from nelcraft.launcher.preflight.gdpval import MEMBER_FIELDS, PROXY_FIELDS, plan_judges
from nelcraft.launcher.preflight.probe import ConfigOnHost
from nelcraft.launcher.preflight.run import preflight
from nelcraft.report.encoding import as_json
from tests.support.endpoints import TOOL_CALL, chat, serving
from tests.support.pinned import gym_source


def fields(request):
    return {name: value for name, value in request["body"].items() if name not in ("messages", "model")}


def statuses(probes):
    return {target: probe.status for target, probe in probes.items()}


def test_each_judge_gets_one_request_with_gyms_fields(desk):
    assert statuses(desk.new().probes("judge")) == dict.fromkeys(("gpt", "gemini", "claude"), "passed")
    gpt, claude = desk.server.asked("gpt"), desk.server.asked("claude")
    assert (gpt["path"], gpt["key"]) == ("/judge/v1/chat/completions", "Bearer key-of-the-judge")
    assert fields(gpt) == {"temperature": 0.1, "max_tokens": 65535, "reasoning_effort": "medium"}
    assert set(fields(claude)) == {"max_tokens", "thinking", "output_config", "timeout", "request_timeout"}


def test_the_fields_are_those_of_the_pinned_gym():
    config = yaml.safe_load((gym_source() / "benchmarks" / "gdpval" / "config.yaml").read_text())
    panel = config["gdpval_resources_server"]["resources_servers"]["gdpval"]["judge_panel"]
    assert {member["model_server"]["name"]: member["create_params_overrides"] for member in panel} == MEMBER_FIELDS
    for server, model in DEFAULT_MODELS.items():
        proxy = config[server]["responses_api_models"]["openai_model"]
        assert proxy["openai_model"].endswith(f",{model}}}")
        assert proxy.get("extra_body") == PROXY_FIELDS.get(server)


def test_a_single_judge_is_asked_as_the_config_overrides_it(desk):
    overrides = (
        f"++{RESOURCES}.judge_responses_create_params_overrides.temperature=null "
        f"++gdpval_judge_model.{PROXY}.extra_body.thinking.type=enabled"
    )
    desk.new(models=["solo"]).edit("++split=benchmark", f"++split=benchmark {overrides}")
    assert desk.probe("judge").status == "passed"
    assert fields(desk.server.asked("solo")) == {"max_tokens": 65535, "thinking": {"type": "enabled"}}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((401, {"error": {"message": "Wrong: key-of-…dge"}}, {}), "correct the key"),
        ((403, {"error": "key-of-the-judge may not"}, {}), "[redacted] may not"),
        ((400, {"error": {"message": "thinking is unknown"}}, {}), "thinking is unknown"),
        ((404, "", {}), "model's name"),
        ((429, "busy", {}), "rate limit"),
        ((503, "<html>down</html>", {}), "try again"),
        ((200, "<html>log in</html>", {}), "no JSON"),
        ((200, {"status": "ok"}, {}), "no `choices`"),
        ((200, chat(content=None), {}), "no text"),
    ],
)
def test_one_failing_judge_is_named_and_its_key_is_not(desk, reply, words):
    desk.server.replies["claude"] = reply
    report = preflight(desk.new().config, here=True)
    probes = {probe.target: probe for probe in report.probes if probe.name == "judge"}
    assert statuses(probes) == {"gpt": "passed", "gemini": "passed", "claude": "failed"}
    assert words in probes["claude"].message
    assert "key-of-" not in as_json(report)


def test_a_redirect_is_not_followed(desk):
    with serving() as elsewhere:
        desk.server.replies["solo"] = (307, "", {"Location": f"{elsewhere.url}/v1/chat/completions"})
        probe = desk.new(models=["solo"]).probe("judge")
    assert (probe.status, elsewhere.requests) == ("failed", [])


def test_an_endpoint_that_never_answers_fails_at_the_time_limit(desk):
    desk.server.replies["policy"] = None
    assert "no answer within 0.3 s" in desk.write().probe("policy", timeout=0.3).message


def test_an_endpoint_that_is_down(desk):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        desk.write().edit(desk.server.host, f"127.0.0.1:{unheard.getsockname()[1]}")
        assert "cannot reach" in desk.probe("policy").message


@pytest.mark.parametrize("address", ["127.0.0.1:1", "http://127.0.0.1:99999", "http://", "ftp://127.0.0.1"])
def test_what_is_no_url(desk, address):
    assert "no http" in desk.write().edit(desk.server.url, address).probe("policy").message


def test_the_hosts_are_named_before_they_are_contacted(desk):
    said = []
    preflight(desk.new().config, here=True, progress=lambda words: said.append((words, len(desk.server.requests))))
    assert said == [(f"preflight will contact: {desk.server.host}", 0)]


def test_a_judge_without_its_key_is_not_called(desk):
    desk.keys(JUDGE_API_KEY=None)
    assert desk.new(models=["solo"]).probe("judge").status == "skipped"
    assert "solo" not in [request["model"] for request in desk.server.requests]


def test_a_judge_without_an_address_is_left_out_of_the_plan(desk):
    config = load_config(desk.new().edit("JUDGE_BASE_URL: ", "OTHER_URL: ").config)
    planned = plan_judges(ConfigOnHost({}, True, None, 1, config), gym_run(config.jobs[0]))
    assert [(probe.status, "Gym's default host" in probe.message) for probe in planned] == [("skipped", True)] * 3


def test_the_policy_is_asked_for_a_tool_call_with_thinking_on(desk):
    assert desk.new().probe("policy").status == "passed"
    body = desk.server.asked("policy")["body"]
    assert (body["tool_choice"], body["chat_template_kwargs"]) == ("auto", {"enable_thinking": True})


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (chat(content="<think>391</think>", tool_calls=TOOL_CALL), []),
        (chat(reasoning_content="391", tool_calls=TOOL_CALL), []),
        (chat(content="<think>\n</think>", tool_calls=TOOL_CALL), ["no reasoning"]),
        (chat(reasoning="391", content="<tool_call>"), ["no tool"]),
        (chat(content="391"), ["no reasoning", "no tool"]),
        (chat("length", reasoning="hm"), ["out of tokens"]),
    ],
)
def test_the_policy_must_reason_and_call_the_tool(desk, reply, named):
    desk.server.replies["policy"] = (200, reply, {})
    probe = desk.new().probe("policy")
    assert probe.status == ("failed" if named else "passed")
    assert [words for words in ("no reasoning", "no tool", "out of tokens") if words in probe.message] == named


def test_each_search_key_is_tried(desk):
    desk.keys(TAVILY_API_KEY="[first-search-key, other-search-key]")
    assert set(statuses(desk.new().probes("search")).values()) == {"passed"}
    keys = {request["key"] for request in desk.server.requests if request["path"] == "/search"}
    assert keys == {"Bearer first-search-key", "Bearer other-search-key"}


def test_search_is_probed_only_if_the_config_passes_its_key(desk):
    assert desk.new("--set", "web_search=false").probe("search").status == "skipped"
    assert "/search" not in [request["path"] for request in desk.server.requests]


def test_a_suite_probes_each_endpoint_once(desk):
    def task(name, **extra):
        params = {"config": {"params": {"extra": extra}}}
        return {"name": name, "env_vars": {"SECOND": "host:JUDGE_API_KEY"}, "nemo_evaluator_config": params}

    judge = {"url": f"{desk.server.url}/v1", "model_id": "grader", "api_key": "SECOND"}
    user = {"url": f"{desk.server.url}/v1/chat/completions", "model": "customer"}
    own = {"url": "auxiliary_deployments.judge.chat_url", "model_id": "own"}
    desk.write([task("hle", judge=judge), task("lcr", judge=judge), task("tau", user=user), task("aime", judge=own)])
    probes = desk.probes("endpoint")
    assert statuses(probes) == {"judge: grader": "passed", "user: customer": "passed", "judge: own": "skipped"}
    assert sorted((request["model"], request["path"], request["key"]) for request in desk.server.requests) == [
        ("customer", "/v1/chat/completions", None),
        ("grader", "/v1/chat/completions", "Bearer key-of-the-judge"),
        ("policy", "/v1/chat/completions", None),
    ]
