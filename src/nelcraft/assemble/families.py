"""vLLM's parsers, and the request fields that turn thinking on, for the model families that nelcraft knows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

ENABLE_THINKING: Mapping[str, object] = {"chat_template_kwargs": {"enable_thinking": True}}
_THINKING: Mapping[str, object] = {"chat_template_kwargs": {"thinking": True}}


@dataclass(frozen=True)
class Family:
    model_types: tuple[str, ...]
    tool_parser: str
    reasoning_parser: str
    thinking: Mapping[str, object] = field(default_factory=lambda: ENABLE_THINKING)
    vllm_args: str = ""
    # Releases that share a model_type but not a tool-call format are told apart by the checkpoint's name.
    named: str = ""


# The first match wins.
FAMILIES = (
    Family(("qwen3", "qwen3_moe", "qwen3_next"), "qwen3_coder", "qwen3", named="coder"),
    Family(("qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe"), "hermes", "qwen3"),
    Family(("qwen3_5", "qwen3_5_moe"), "qwen3_coder", "qwen3"),
    Family(("glm4_moe",), "glm47", "glm45", named=r"4[._-]?7"),
    Family(("glm4_moe",), "glm45", "glm45"),
    Family(("glm4_moe_lite", "glm_moe_dsa"), "glm47", "glm45"),
    Family(("gpt_oss",), "openai", "openai_gptoss", {"reasoning_effort": "high"}),
    Family(("deepseek_v3",), "deepseek_v31", "deepseek_v3", _THINKING, named=r"v3[._-]?1"),
    Family(("deepseek_v3",), "deepseek_v3", "deepseek_r1", {}, named="r1"),
    Family(("deepseek_v32",), "deepseek_v32", "deepseek_v3", _THINKING, "--tokenizer-mode deepseek_v32"),
    Family(("deepseek_v4",), "deepseek_v4", "deepseek_v4", _THINKING, "--tokenizer-mode deepseek_v4"),
    Family(("kimi_k2", "kimi_k25"), "kimi_k2", "kimi_k2", _THINKING),
    Family(("minimax_m2",), "minimax_m2", "minimax_m2", {}),
    Family(("nemotron_h",), "qwen3_coder", "nemotron_v3", named=r"nemotron[._-]?3"),
    Family(("gemma4",), "gemma4", "gemma4"),
)


def family_of(model_type: str | None, name: str) -> Family | None:
    matching = (family for family in FAMILIES if model_type in family.model_types)
    return next((family for family in matching if re.search(family.named, name, re.IGNORECASE)), None)
