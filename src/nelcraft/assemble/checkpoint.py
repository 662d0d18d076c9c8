"""What a checkpoint's own files say about serving it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.errors import NelcraftError
from nelcraft.files import read_text

_CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "seq_length")
_VISION_KEY = re.compile("(^|_)(vision|visual|image|img)(_|$)")
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


@dataclass(frozen=True)
class CheckpointFacts:
    """Each is None where the files are not on this machine or do not say."""

    model_type: str | None = None
    context: int | None = None
    attention_heads: int | None = None
    experts: int | None = None
    quantization: str | None = None
    weight_bytes: int | None = None
    vision: bool | None = None


def read_checkpoint(folder: Path | None, config_json: Path | None) -> CheckpointFacts:
    """`config_json` is a copy, for a checkpoint that lies on the cluster only."""
    if config_json is None and not (folder and (folder / "config.json").is_file()):
        return CheckpointFacts()
    config_json = config_json or Path(str(folder), "config.json")
    config = _read_object(config_json)
    # A vision model keeps its language model's figures one level down.
    language = config | _section(config, "text_config") | _section(config, "llm_config")
    return CheckpointFacts(
        model_type=_word(config.get("model_type")),
        context=_context(language),
        attention_heads=_count(language, "num_attention_heads"),
        experts=_count(language, *_EXPERT_KEYS),
        quantization=_quantization(language, config_json.with_name("hf_quant_config.json")),
        weight_bytes=sum(file.stat().st_size for file in folder.glob("*.safetensors")) or None if folder else None,
        vision=any(_VISION_KEY.search(key) for key in config),
    )


def _read_object(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise NelcraftError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise NelcraftError(f"{path} is not a model's configuration: it holds no JSON object")
    return data


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}


def _word(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _count(config: dict[str, Any], *keys: str) -> int | None:
    return next((config[key] for key in keys if type(config.get(key)) is int and config[key] > 0), None)


def _context(config: dict[str, Any]) -> int | None:
    rope = _section(config, "rope_scaling") | _section(config, "rope_parameters")
    original, factor = _count(rope, "original_max_position_embeddings"), rope.get("factor")
    if "yarn" in (rope.get("type"), rope.get("rope_type")) and original and isinstance(factor, int | float):
        return int(original * factor)
    return _count(config, *_CONTEXT_KEYS)


def _quantization(config: dict[str, Any], modelopt_file: Path) -> str | None:
    described = _section(config, "quantization_config")
    if not described and modelopt_file.is_file():
        described = _section(_read_object(modelopt_file), "quantization")
    return _word(described.get("quant_algo") or described.get("quant_method"))
