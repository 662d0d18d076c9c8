"""What the servers in a Gym config are for: which model is a judge or a user, and which server runs model code."""

import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
MODELS, AGENTS, RESOURCES = "responses_api_models", "responses_api_agents", "resources_servers"
KINDS = (MODELS, AGENTS, RESOURCES, "environment_servers")
# These execute what the model writes, with the job's own rights.
_RUN_CODE = re.compile(
    "bigcodebench|bird_sql|code_fim|code_gen|competitive_coding_challenges|evalplus|litmus_agent|math_with_code"
    "|math_advanced_calculations|newton_bench|ns_tools|nvarc|scicode|scicodepile|spider2_lite|browsecomp_advanced_harness"
    "|(claude_code|cline|codex|hermes|kilocode|openclaw|opencode|pi|prime|simple_strands|stirrup|terminus_2)_agent"
)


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
