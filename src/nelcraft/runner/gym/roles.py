"""Reading Gym's configs and rows without Gym: what each server is for, and whether a row has a grade."""

import re
from collections.abc import Iterator

from nelcraft.runner.job import Json

MODELS, AGENTS, RESOURCES = "responses_api_models", "responses_api_agents", "resources_servers"
KINDS = (MODELS, AGENTS, RESOURCES, "environment_servers")
# These execute what the model writes, with the job's own rights.
_RUN_CODE = re.compile(
    "bigcodebench|bird_sql|code_fim|code_gen|competitive_coding_challenges|evalplus|litmus_agent|math_with_code"
    "|math_advanced_calculations|newton_bench|ns_tools|nvarc|scicode|scicodepile|spider2_lite|browsecomp_advanced_harness"
    "|(claude_code|cline|codex|hermes|kilocode|openclaw|opencode|pi|prime|simple_strands|stirrup|terminus_2)_agent"
)
# The values of `failure_kind` that the model itself can cause.
THE_MODELS_FAULTS = ("agent_timeout", "agent_command_not_allowed")
_CAUSES = ("_ng_failure_judge_error", "_ng_failure_message", "error_message", "failure_reason", "error")
_PLAIN_FIELDS = {"messages", "temperature", "top_p", "max_tokens", "max_completion_tokens", "response_format"}
_PLAIN_FIELDS |= {"tools", "tool_choice"}


def servers(config: Json) -> dict[str, tuple[str, str, Json]]:
    """Each server's kind, program and settings, by its name."""
    return {
        name: (kind, program, settings)
        for name, block in config.items()
        if isinstance(block, dict)
        for kind in KINDS
        for program, settings in (block.get(kind) or {}).items()
        if isinstance(settings, dict) and "entrypoint" in settings
    }


def references(value: object, key: str = "") -> Iterator[tuple[str, Json]]:
    """The places where settings name another server, each with its key."""
    if isinstance(value, dict) and value.get("type") in KINDS and "name" in value:
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from references(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from references(item, key)


def second_models(config: Json) -> Iterator[tuple[str, Json]]:
    """Each reference to a judge or a simulated user, with its role. Many of Gym's configs name the policy there."""
    for _, _, settings in servers(config).values():
        for key, reference in references(settings):
            unused = "judge" in key and settings.get("should_use_judge") is False
            grades = any(word in key for word in ("judge", "genrm", "scorer", "user", "simulat"))
            if reference["type"] == MODELS and not unused and (grades or not reference["name"].startswith("policy")):
                yield "user" if "user" in key or "simulat" in key else "judge", reference


def runs_code(config: Json) -> bool:
    return any(_RUN_CODE.fullmatch(program) for _, program, _ in servers(config).values())


def plain_request(body: Json) -> Json:
    """A request to a judge or a simulated user, without the fields that only Gym's default hosts take."""
    return {name: value for name, value in body.items() if name in _PLAIN_FIELDS and value not in (None, [])}


def judge_fields(config: Json) -> Json:
    """The settings that the benchmark's judge gets with each request."""
    found: Json = {}
    for _, _, settings in servers(config).values():
        found |= settings.get("judge_responses_create_params") or {}
    return plain_request(found | {"max_tokens": found.get("max_output_tokens")})


def grading_fault(row: Json) -> str | None:
    """Why the reward in a row is no grade of the model's reply. Gym gives 0 for some of these."""
    kind = row.get("failure_kind") not in (None, *THE_MODELS_FAULTS) and row["failure_kind"]
    if failed := row.get("_ng_failure_class") or kind or row.get("mask_sample") or row.get("invalid_judge_response"):
        return str(next(filter(None, map(row.get, _CAUSES)), "the grader gave no result" if failed is True else failed))
    if lacks_a_verdict(row.get("judge_evaluations")):
        return "the judge's reply has no verdict"
    return None if isinstance(row.get("reward"), int | float) else "the grader gave no reward"


def lacks_a_verdict(evaluations: object) -> bool:
    """`evaluations` is a row's `judge_evaluations`."""
    listed = evaluations if isinstance(evaluations, list) else []
    return any(isinstance(each, dict) and each.get("verdict_label", "") in (None, "JUDGE_ERROR") for each in listed)


def is_malformed(row: Json) -> bool:
    """Gym files a tool call that it cannot read as a failure of the run, but it is the model's."""
    return str(row.get("_ng_failure_class")).endswith("malformed_tool_call")
