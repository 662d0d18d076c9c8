"""What a checkpoint's own files say about serving it."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from nelcraft.catalog.families import Family, Thinks, family_of
from nelcraft.checkpoints.gguf import read_metadata
from nelcraft.checkpoints.model_files import (
    MODELOPT_FILE,
    HubUnreachableError,
    cached_folder,
    find_file,
    gguf_parts,
    read_chat_template,
    read_object,
)
from nelcraft.checkpoints.shape import Shape, count, read_shape, section
from nelcraft.checkpoints.source import ModelSource

CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "max_seq_len", "seq_length", "n_positions")
_WEIGHT_FILES = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin")
_VISION_KEY = re.compile("(^|_)(vision|visual|image|img)(_|$)")
# The words by which the chat templates of reasoning models mark or switch their reasoning.
_REASONING_MARK = re.compile(r"think|reasoning|thought|<\|channel\|>", re.IGNORECASE)


@dataclass(frozen=True)
class CheckpointFacts:
    """Each is None or empty where the files are out of reach or do not say."""

    model_type: str | None = None
    # The name that the files themselves record, which survives renaming the folder.
    recorded_name: str = ""
    context: int | None = None
    shape: Shape = Shape()  # noqa: RUF009 - frozen
    quantization: str | None = None
    # The size of the weight files. `shape` gives an estimate where they are not on this machine.
    weight_bytes: int | None = None
    # The names of the weight files that have no content.
    empty_weights: tuple[str, ...] = ()
    vision: bool | None = None
    chat_template: str | None = None
    has_own_code: bool = False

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
    sizes = _weight_sizes(readable) if readable else {}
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
        shape=read_shape(language, quantization),
        quantization=_word(quantization.get("quant_algo") or quantization.get("quant_method")),
        vision=any(_VISION_KEY.search(key) for key in config),
        has_own_code=bool(config.get("auto_map")),
    )


def language_config(config: dict[str, Any]) -> dict[str, Any]:
    """A vision model keeps its language model's figures one level down."""
    return config | section(config, "text_config") | section(config, "llm_config") | section(config, "language_config")


def weight_bytes(source: ModelSource, revision: str | None = None) -> int | None:
    """None unless all the weights are on this machine already."""
    if source.kind == "hub" and (folder := cached_folder(source, revision)):
        source = ModelSource("folder", str(folder))
    try:
        parts = gguf_parts(Path(source.location)) if source.kind == "gguf" else []
        return total_bytes({part.name: part.stat().st_size for part in parts} or _weight_sizes(source))
    except (OSError, ValueError):
        return None


def total_bytes(sizes: Mapping[str, int]) -> int | None:
    """From the sizes of a model's files by name. None if a shard is missing."""
    own = _one_format(sizes, (*_WEIGHT_FILES, "*.gguf"))
    shards = max((int(found[1]) for name in own if (found := re.search(r"\d-of-(\d+)\.", name))), default=0)
    return sum(own.values()) or None if len(own) >= shards else None


def _one_format(sizes: Mapping[str, int], patterns: Sequence[str]) -> dict[str, int]:
    """Some repositories hold the weights twice, in two formats, so only one pattern counts."""
    names = next(filter(None, (fnmatch.filter(sizes, pattern) for pattern in patterns)), [])
    return {name: sizes[name] for name in names}


def _weight_sizes(source: ModelSource) -> dict[str, int]:
    files = sorted(Path(source.location).glob("*.*")) if source.kind == "folder" else []
    return _one_format({file.name: file.stat().st_size for file in files if file.exists()}, _WEIGHT_FILES)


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
