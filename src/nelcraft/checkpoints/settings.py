"""The differences between two models' configs that change what they compute, and not those of spelling."""

import re
from collections.abc import Iterator
from typing import Any

from nelcraft.base.wording import excerpt
from nelcraft.checkpoints.facts import CONTEXT_KEYS, language_config
from nelcraft.checkpoints.shape import section

# A loss of one of these shows only on long prompts.
_POSITIONS = re.compile(rf"^rope\b|^sliding_window$|^context_length$|^({'|'.join(CONTEXT_KEYS)})$")
_WITHOUT_EFFECT = re.compile(
    r"^_|_version$|dtype$|_token_id$|dropout$|^(use_cache|architectures|auto_map|initializer_range|model_type)$"
    r"|^(output_|return_dict|chunk_size_|tie_word_embeddings)"
)
_ROPE_KEYS = {
    "rope_theta": "theta",
    "rope_type": "type",
    "partial_rotary_factor": "",
    "original_max_position_embeddings": "",
}
_OLD_NAMES = {"su": "longrope", "mrope": "default", "none": "default"}
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "embedding_length",
    "feed_forward_length",
    "block_count",
)
_OFF = "off"
# What applies where a config does not say.
_NEUTRAL = {
    "sliding_window": _OFF,
    "rope type": "default",
    "rope factor": 1,
    "rope partial_rotary_factor": 1,
    "rope theta": 10_000,
}


def config_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Of a config.json. transformers 5 and ModelOpt write `rope_parameters` for `rope_theta` and `rope_scaling`."""
    found = language_config(config)
    rope = {key: found.pop(key, None) for key in _ROPE_KEYS} | section(found, "rope_scaling")
    stated = section(found, "rope_parameters")
    rope |= section(stated, "full_attention") or stated
    rope["local theta"] = section(stated, "sliding_attention").get("rope_theta") or found.pop(
        "rope_local_base_freq", None
    )
    if found.get("use_sliding_window") is False or found.get("sliding_window", 0) is None:
        found["sliding_window"] = _OFF
    plain = {key: value for key, value in found.items() if not isinstance(value, dict | list)}
    return _stated(
        plain | {f"rope {_ROPE_KEYS.get(key) or key}": value for key, value in rope.items() if value is not None}
    )


def gguf_settings(metadata: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{metadata.get('general.architecture')}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return _stated(
        {re.sub(r"^rope\.(scaling\.)?", "rope ", key).removeprefix("attention."): value for key, value in own.items()}
    )


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    kind = str(settings.get("rope type") or "default")
    settings = settings | {"rope type": _OLD_NAMES.get(kind, kind)}
    return {key: value for key, value in settings.items() if value is not None and not _WITHOUT_EFFECT.search(key)}


def is_another_model(before: dict[str, Any], after: dict[str, Any]) -> bool:
    return any(before[key] != after[key] for key in _SIZES if key in before and key in after)


def changed_settings(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[bool, str]]:
    """For each: whether it is a rope or context setting, and what changed.

    An export writes out the defaults that its baseline left unsaid, so a key that only it has is no change.
    """
    for key, value in before.items():
        is_position = bool(_POSITIONS.search(key))
        now = after.get(key, _NEUTRAL.get(key) if is_position else value)
        if now != value:
            told = excerpt(after.get(key, "unset"), 40)
            yield is_position, f"{excerpt(key, 40)} is {excerpt(value, 40)} in the baseline and {told} in the candidate"
