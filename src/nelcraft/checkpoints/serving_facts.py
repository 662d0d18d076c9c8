"""What a checkpoint's own files say about serving it: its context, its size, and how it can be split among GPUs."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from nelcraft.catalog.families import Family, Thinks, family_of
from nelcraft.checkpoints.gguf import read_metadata
from nelcraft.checkpoints.model_files import (
    MODELOPT_FILE,
    HubUnreachableError,
    ModelSource,
    count,
    find_file,
    gguf_parts,
    language_config,
    read_chat_template,
    read_object,
    section,
    weight_files,
)
from nelcraft.checkpoints.quantization import group_sizes, schemes_in, skipped_layers, stated_bits

_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_OTHER_HEAD_KEYS = ("linear_num_key_heads", "linear_num_value_heads", "mamba_num_heads")
UNQUANTIZED_BITS = 16
CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "max_seq_len", "seq_length", "n_positions")
_VISION_KEY = re.compile("(^|_)(vision|visual|image|img)(_|$)")
# The words by which the chat templates of reasoning models mark or switch their reasoning.
_REASONING_MARK = re.compile(r"think|reasoning|thought|<\|channel\|>", re.IGNORECASE)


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


@dataclass(frozen=True)
class CheckpointFacts:
    """Each is None or empty where the files are out of reach or do not say."""

    model_type: str | None = None
    # The name that the files themselves record, which survives renaming the folder.
    recorded_name: str = ""
    context: int | None = None
    shape: Shape = Shape()
    quantization: str | None = None
    # The size of the weight files. `shape` gives an estimate where they are not on this machine.
    weight_bytes: int | None = None
    # The names of the weight files that have no content.
    empty_weights: tuple[str, ...] = ()
    vision: bool | None = None
    chat_template: str | None = None
    has_own_code: bool = False
    # Only for a GGUF file, since a folder's tokenizer can come from elsewhere.
    lacks_tokenizer: bool = False

    @property
    def template_thinks(self) -> Thinks | None:
        """What the chat template shows about reasoning, if it is conclusive."""
        if self.chat_template is None:
            return None
        if re.search(r"\{%[^%]*\b(enable_)?thinking\b", self.chat_template):
            return "on request"
        _, has_prompt, opening = self.chat_template.rpartition("add_generation_prompt")
        if has_prompt and "<think>" in opening and "</think>" not in opening:
            return "always"
        return None if _REASONING_MARK.search(self.chat_template) else "never"

    def family(self, *names: str) -> Family | None:
        own_names = [PurePosixPath(name).name for name in (*names, self.recorded_name)]
        return family_of(self.model_type, own_names, self.template_thinks)


def read_facts(source: ModelSource | None, config_json: Path | None = None) -> CheckpointFacts:
    """`config_json` is a copy of that file, for a checkpoint on the cluster or behind an endpoint."""
    if source and source.kind == "gguf" and os.path.isfile(source.location):  # noqa: PTH113 - never raises
        return _gguf_facts(Path(source.location))
    if config_json and config_json.is_dir():
        config_json /= "config.json"
    # A copy spares the download.
    readable = source if source and (source.kind == "folder" or (source.kind == "hub" and not config_json)) else None
    config_json = config_json or (find_file(readable, "config.json") if readable else None)
    if config_json is None:
        return CheckpointFacts()
    config = read_object(config_json)
    try:
        modelopt = find_file(readable, MODELOPT_FILE) if readable else None
        template = read_chat_template(readable) if readable else None
    except HubUnreachableError:
        modelopt = template = None
    modelopt = modelopt or find_file(ModelSource("folder", str(config_json.parent)), MODELOPT_FILE)
    facts = config_facts(config, section(read_object(modelopt), "quantization"))
    files = weight_files(Path(readable.location)) if readable and readable.kind == "folder" else []
    sizes = {file.name: file.stat().st_size for file in files if file.exists()}
    empty = tuple(name for name, size in sizes.items() if not size)
    return replace(facts, chat_template=template, weight_bytes=sum(sizes.values()) or None, empty_weights=empty)


def config_facts(config: dict[str, Any], modelopt: dict[str, Any] | None = None) -> CheckpointFacts:
    """From the content of config.json, and the `quantization` section of ModelOpt's hf_quant_config.json."""
    language = language_config(config)
    quantization = (modelopt or {}) | section(language, "quantization_config")
    return CheckpointFacts(
        model_type=_word(config.get("model_type")),
        recorded_name=_word(config.get("_name_or_path")) or "",
        context=_context(language),
        shape=_shape(language, quantization),
        quantization=_word(quantization.get("quant_algo") or quantization.get("quant_method")),
        vision=any(_VISION_KEY.search(key) for key in config),
        has_own_code=bool(config.get("auto_map")),
    )


def _gguf_facts(path: Path) -> CheckpointFacts:
    metadata = read_metadata(path)
    architecture = _word(metadata.get("general.architecture"))
    return CheckpointFacts(
        model_type=architecture,
        recorded_name=_word(metadata.get("general.name")) or "",
        context=count(metadata, f"{architecture}.context_length"),
        weight_bytes=sum(part.stat().st_size for part in gguf_parts(path) if part.exists()),
        # Images need a second file, which the user passes with --mmproj.
        vision=None,
        chat_template=_word(metadata.get("tokenizer.chat_template")),
        lacks_tokenizer=not metadata.get("tokenizer.ggml.tokens"),
    )


def _word(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _context(config: dict[str, Any]) -> int | None:
    rope = section(config, "rope_scaling") | section(config, "rope_parameters")
    original, factor = count(rope, "original_max_position_embeddings"), rope.get("factor")
    is_factor = isinstance(factor, int | float) and 0 < factor < 10**6
    if "yarn" in (rope.get("type"), rope.get("rope_type")) and original and is_factor:
        return int(original * rope["factor"])
    return count(config, *CONTEXT_KEYS)


def _shape(config: dict[str, Any], quantization: dict[str, Any]) -> Shape:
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
    skipped = skipped_layers(quantization)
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
    expert_input = count(config, "moe_latent_size") or hidden
    sparse = expert_input * experts * widths["expert"] + hidden * widths["shared expert"]
    embeddings = (count(config, "vocab_size") or 0) * hidden * (1 if config.get("tie_word_embeddings") else 2)
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        # Nemotron-H: one letter for each layer, and MLPs with two matrices instead of three.
        kinds = {"*": attention, "M": 6 * hidden**2, "E": 2 * sparse, "-": 2 * hidden * widths["MLP"]}
        return embeddings + sum(kinds.get(letter, 0) for letter in pattern)
    dense_layers = min(_dense_layers(config), layers) if experts else layers
    mlps = 3 * (dense_layers * hidden * widths["MLP"] + (layers - dense_layers) * sparse)
    return embeddings + layers * attention + mlps
