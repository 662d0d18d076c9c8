"""The settings that an Inspect log records."""

from nelcraft.harnesses.inspect_ai.log import Header
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.settings import Kind, Settings, recorded

_KINDS: dict[str, Kind] = {
    "generate.system_message": "prompt",
    "generate.*": "sampling",
    "packages.*": "version",
    "solver.*": "prompt",
    "model_roles.*": "judge",
    "scorer.*model*": "judge",
    "model_args.*": "server",
    **dict.fromkeys(("task_version", "task_args.*", "scorer.*"), "tasks"),
}
_HARMLESS = (
    *("*max_retries", "*timeout", "*_connections", "*.cache", "*.cache_prompt", "*.batch", "*base_url", "*.seed"),
    *("*.logprobs", "*.top_logprobs"),
    # The order of the samples, and how often each is tried.
    *("task_args.shuffle", "task_args.epochs"),
)
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")


def generate_config(header: Header) -> Fields:
    return mapping_at(header.eval, "model_generate_config") | mapping_at(header.plan, "config")


def settings_of(header: Header, scorer: str | None) -> Settings:
    spec = header.eval
    steps = field_at(header.plan, "steps") or []
    scorers = [*(spec.get("scorers") or ()), *(field_at(header.results, "scores") or ())]
    options = (each.get("options") or each.get("params") for each in scorers if each.get("name") == scorer)
    described = {
        "generate": generate_config(header),
        "solver": {
            f"{number}.{step.get('solver')}": step.get("params") or "on" for number, step in enumerate(steps, 1)
        },
        "scorer": next(options, None),
        **{name: spec.get(name) for name in ("task_version", "task_args", "model_args", "model_roles", "packages")},
        **{name: field_at(spec, f"config.{name}") for name in _LIMITS},
    }
    return {"log": recorded(described, kinds=_KINDS, ignored=_HARMLESS)}
