"""The sizes in a config.json that decide how a model can be split among GPUs, and how much it weighs."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_OTHER_HEAD_KEYS = ("linear_num_key_heads", "linear_num_value_heads", "mamba_num_heads")
SKIP_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules")
# Group sizes that a format implies. MXFP4 is absent because the servers pad its weights.
_IMPLIED_GROUPS = {"NVFP4": 16, "NVFP4_AWQ": 16, "W4A16_AWQ": 128, "W4A8_AWQ": 128, "FP8_PB_WO": 128, "MXFP8": 32}
UNQUANTIZED_BITS = 16


@dataclass(frozen=True)
class Shape:
    """Each is None or empty where config.json does not say."""

    heads: int | None = None
    kv_heads: int | None = None
    # Those of linear attention and Mamba layers.
    other_heads: tuple[int, ...] = ()
    experts: int | None = None
    # The widths of the quantized layers that tensor parallelism cuts, by the layers' name.
    widths: tuple[tuple[str, int], ...] = ()
    # How many neighbouring weights share one scale. A cut must not fall inside such a group or block.
    group: int | None = None
    # False for a format whose weights cannot be cut at all.
    splittable: bool = True
    parameters: int | None = None
    bits: float = UNQUANTIZED_BITS

    @property
    def estimated_bytes(self) -> int | None:
        return self.parameters and int(self.parameters * self.bits / 8)

    def unquantized(self) -> "Shape":
        return replace(self, group=None, splittable=True, bits=UNQUANTIZED_BITS)


def section(config: dict[str, Any], key: str) -> dict[str, Any]:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def count(config: dict[str, Any], *keys: str) -> int | None:
    """The first of these keys that holds a positive whole number. Some configs write one as 4096.0 or "4096"."""
    found = (re.fullmatch(r"([1-9]\d{0,11})(\.0)?", str(config[key]), re.ASCII) for key in keys if key in config)
    return next((int(number[1]) for number in found if number), None)


def read_shape(config: dict[str, Any], quantization: dict[str, Any]) -> Shape:
    schemes = list(schemes_in(quantization))
    groups = [size for scheme in schemes for size in group_sizes(scheme)]
    return Shape(
        heads=count(config, "num_attention_heads", "n_head"),
        kv_heads=count(config, "num_key_value_heads"),
        other_heads=tuple(filter(None, (count(config, key) for key in _OTHER_HEAD_KEYS))),
        experts=count(config, *_EXPERT_KEYS),
        widths=tuple(_quantized_widths(config, quantization)),
        group=math.lcm(*groups) if groups else None,
        splittable=quantization.get("quant_method") != "bitsandbytes",
        parameters=_parameters(config),
        bits=_bits(schemes),
    )


def schemes_in(quantization: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The section itself, compressed-tensors' groups, and the layers of a mixed-precision ModelOpt export."""
    yield quantization
    for group in section(quantization, "config_groups").values():
        yield section(group, "weights") if isinstance(group, dict) else {}
    yield from (layer for layer in section(quantization, "quantized_layers").values() if isinstance(layer, dict))


def group_sizes(scheme: dict[str, Any]) -> Iterator[int]:
    if size := count(scheme, "group_size", "q_group_size") or _IMPLIED_GROUPS.get(str(scheme.get("quant_algo"))):
        yield size
    yield from block_sides(scheme)


def block_sides(scheme: dict[str, Any]) -> tuple[int, ...]:
    block = scheme.get("weight_block_size") or scheme.get("block_structure")
    return tuple(side for side in block if type(side) is int and side > 0) if isinstance(block, list) else ()


def stated_bits(scheme: dict[str, Any]) -> int | None:
    named = re.search(r"(?:fp|int|^w)(\d)(?!\d)", str(scheme.get("quant_algo") or scheme.get("quant_method")).lower())
    loaded = next((bits for bits in (4, 8) if scheme.get(f"load_in_{bits}bit")), None)
    return count(scheme, "bits", "w_bit", "num_bits") or loaded or (int(named[1]) if named else None)


def _bits(schemes: list[dict[str, Any]]) -> float:
    """The mean over the schemes, with half a bit for the scales of the formats below 8 bits."""
    stated = [bits + 0.5 * (bits < 8) for bits in map(stated_bits, schemes) if bits]
    return sum(stated) / len(stated) if stated else UNQUANTIZED_BITS


def _mlp_widths(config: dict[str, Any]) -> dict[str, int]:
    """A width is 0 where the model has no such layer."""
    dense = count(config, "intermediate_size_mlp", "intermediate_size", "ffn_hidden_size") or 0
    if not count(config, *_EXPERT_KEYS):
        return {"MLP": dense, "expert": 0, "shared expert": 0}
    expert = count(config, "moe_intermediate_size", "intermediate_size") or 0
    shared = count(config, "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    return {
        "MLP": dense if _dense_layers(config) else 0,
        "expert": expert,
        "shared expert": shared or expert * (count(config, "n_shared_experts") or 0),
    }


def _dense_layers(config: dict[str, Any]) -> int:
    """How many layers of a mixture of experts have a plain MLP."""
    listed = config.get("mlp_only_layers")
    step, layers = count(config, "interleave_moe_layer_step", "decoder_sparse_step"), count(config, "num_hidden_layers")
    interleaved = layers - layers // step if step and layers else 0
    return count(config, "first_k_dense_replace") or (len(listed) if isinstance(listed, list) else 0) or interleaved


def _head_size(config: dict[str, Any]) -> int:
    heads, hidden = count(config, "num_attention_heads"), count(config, "hidden_size")
    return count(config, "v_head_dim", "head_dim") or (hidden // heads if heads and hidden else 0)


def _quantized_widths(config: dict[str, Any], quantization: dict[str, Any]) -> Iterator[tuple[str, int]]:
    lists = (quantization.get(key) for key in SKIP_LISTS)
    skipped = [str(name) for names in lists if isinstance(names, list) for name in names]
    widths = _mlp_widths(config) | {"attention": (count(config, "num_attention_heads") or 0) * _head_size(config)}
    # Exports often leave these layers unquantized.
    marks = {
        "attention": r"self_attn(?!\.(?:[qk]_(?:a_)?(?:layer)?norm|kv_a|q_a|indexer))",
        "shared expert": "shared_experts?(?!_gate)",
    }
    if count(config, *_EXPERT_KEYS):
        marks["MLP"] = r"layers\W+0\W+(?:mlp\W*(?:down_proj)?)?$"
    for layer, width in widths.items():
        if width and not (layer in marks and any(re.search(marks[layer], name) for name in skipped)):
            yield layer, width


def _parameters(config: dict[str, Any]) -> int | None:
    """Embeddings, attention and MLPs, which is enough to choose a number of GPUs."""
    hidden, layers = count(config, "hidden_size"), count(config, "num_hidden_layers")
    widths, experts = _mlp_widths(config), count(config, *_EXPERT_KEYS) or 0
    if not hidden or not layers or not any(widths.values()):
        return None
    heads = count(config, "num_attention_heads") or 0
    # Latent attention compresses keys and values, so their projections are small.
    kv_heads = 0 if count(config, "kv_lora_rank") else count(config, "num_key_value_heads") or heads
    attention = 2 * hidden * _head_size(config) * (heads + kv_heads)
    sparse = (count(config, "moe_latent_size") or hidden) * experts * widths["expert"] + hidden * widths[
        "shared expert"
    ]
    embeddings = (count(config, "vocab_size") or 0) * hidden * (1 if config.get("tie_word_embeddings") else 2)
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        # Nemotron-H: one letter for each layer, and MLPs with two matrices instead of three.
        kinds = {"*": attention, "M": 6 * hidden**2, "E": 2 * sparse, "-": 2 * hidden * widths["MLP"]}
        return embeddings + sum(kinds.get(letter, 0) for letter in pattern)
    dense_layers = min(_dense_layers(config), layers) if experts else layers
    return (
        embeddings + layers * attention + 3 * (dense_layers * hidden * widths["MLP"] + (layers - dense_layers) * sparse)
    )
