"""What a checkpoint's configs say about its quantization: which layers, in which format, and by which method."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from nelcraft.base.files import read_text
from nelcraft.checkpoints.model_files import (
    GPTQ_FILE,
    MODELOPT_FILE,
    RECIPE,
    count,
    language_config,
    read_object,
    section,
)

_SKIP_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules")
# Group sizes that a format implies. MXFP4 is absent because the servers pad its weights.
_IMPLIED_GROUPS = {"NVFP4": 16, "NVFP4_AWQ": 16, "W4A16_AWQ": 128, "W4A8_AWQ": 128, "FP8_PB_WO": 128, "MXFP8": 32}
_KNOWN_METHODS = ("", "compressed-tensors", "modelopt", "awq", "gptq", "auto-round", "fp8", "fbgemm_fp8")
# With one of these, the config chooses layers in a way that is not read here.
_OTHER_CHOICES = ("dynamic", "modules_in_block_to_quantize", "extra_config", "block_name_to_quantize")


@dataclass(frozen=True)
class Quantization:
    # Empty if the configs name none.
    settings: dict[str, Any]
    recipe: str = ""

    @classmethod
    def of(cls, folder: Path) -> "Quantization":
        config, modelopt, gptq = (
            read_object(file if (file := folder / name).is_file() else None)
            for name in ("config.json", MODELOPT_FILE, GPTQ_FILE)
        )
        own = section(language_config(config), "quantization_config") or section(config, "compression_config")
        recipe = read_text(folder / RECIPE) if (folder / RECIPE).is_file() else ""
        return cls(gptq | section(modelopt, "quantization") | own, recipe)

    @property
    def method(self) -> str:
        return str(self.settings.get("quant_method") or "").lower()

    @property
    def is_known(self) -> bool:
        # ModelOpt can also put llama.cpp's blocks into safetensors.
        has_blocks = re.match(r"[it]?q\d", str(self.settings.get("quant_algo")), re.IGNORECASE)
        return not has_blocks and (self.method.partition("_")[0] in _KNOWN_METHODS or self.method in _KNOWN_METHODS)

    @cached_property
    def bits(self) -> set[int]:
        return set(filter(None, map(stated_bits, schemes_in(self.settings))))

    @cached_property
    def groups(self) -> set[int]:
        return {size for scheme in schemes_in(self.settings) for size in group_sizes(scheme)}

    @cached_property
    def block(self) -> tuple[int, ...]:
        return next(filter(None, map(block_sides, schemes_in(self.settings))), ())

    @property
    def lists_every_layer(self) -> bool:
        return self.is_known and not any(self.settings.get(key) for key in _OTHER_CHOICES)

    @property
    def rescales(self) -> bool:
        """AWQ and SmoothQuant move a factor from each column of a layer into the layer before it."""
        return self._names("awq|smoothquant|_sq\\b|svdquant")

    @property
    def compensates(self) -> bool:
        """GPTQ and its kin move weights away from the nearest value, to make up for the rounding of others."""
        return self._names("gptq|auto.?round")

    @property
    def transformation(self) -> str | None:
        """How the weights were changed on purpose, in a way that no scaling undoes."""
        if section(self.settings, "transform_config") or self._names("spinquant|quip|quarot"):
            return "rotated"
        is_sparse = section(self.settings, "sparsity_config").get("global_sparsity") or self._names("sparsegpt|wanda")
        return "pruned" if is_sparse else None

    def _names(self, methods: str) -> bool:
        return bool(re.search(methods, f"{self.method} {self.settings.get('quant_algo')} {self.recipe}", re.IGNORECASE))

    @cached_property
    def _config_groups(self) -> list[dict[str, Any]]:
        groups = section(self.settings, "config_groups")
        return [section(groups, name) for name in groups]

    @property
    def only_scheme(self) -> dict[str, Any]:
        """compressed-tensors' settings of the weights, if all layers have the same."""
        return section(self._config_groups[0], "weights") if len(self._config_groups) == 1 else {}

    @cached_property
    def _skipped(self) -> list[str]:
        return skipped_layers(self.settings)

    def skips(self, layer: str, *, loosely: bool = False) -> bool:
        """Engines also match a part of the name, each in its own way; `loosely` allows for all of those."""
        return any(_matches(name, layer) or (loosely and _last_parts(name) in layer) for name in self._skipped)

    def covers(self, layer: str) -> bool:
        """For a linear layer."""
        if self.skips(layer, loosely=True):
            return False
        if listed := section(self.settings, "quantized_layers"):
            return layer in listed
        if self._config_groups:
            targets = (group.get("targets") or () for group in self._config_groups if group.get("weights"))
            return any(name == "Linear" or _matches(str(name), layer) for names in targets for name in names)
        return bool(self.bits)

    def needed_parts(self) -> list[tuple[str, ...]]:
        """The tensors that each quantized layer must have besides its weight's scale, each by its possible names."""
        groups, parts = self._config_groups, list[tuple[str, ...]]()
        if groups and all(section(group, "weights").get("symmetric") is False for group in groups):
            parts.append(("weight_zero_point",))
        # ModelOpt's groups describe its other algorithms only roughly.
        is_exact = groups and self.settings.get("quant_algo") in (None, "FP8", "NVFP4")
        is_static = all(section(group, "input_activations").get("dynamic") in (False, "local") for group in groups)
        if (is_exact and is_static) or self.settings.get("activation_scheme") == "static":
            parts.append(("input_scale", "input_global_scale", "activation_scale"))
        return parts

    @property
    def stores_zero_less_one(self) -> bool:
        """The first format of GPTQ does."""
        return "v2" not in str(self.settings.get("checkpoint_format") or self.settings.get("format"))

    @property
    def only_bits(self) -> int | None:
        return min(self.bits) if len(self.bits) == 1 else count(self.settings, "bits")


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


def skipped_layers(quantization: dict[str, Any]) -> list[str]:
    lists = (quantization.get(key) for key in _SKIP_LISTS)
    return [str(name) for names in lists if isinstance(names, list) for name in names]


def _matches(name: str, layer: str) -> bool:
    if not name.startswith("re:"):
        return name == layer or ("*" in name and fnmatchcase(layer, name))
    with suppress(re.error):
        return bool(re.match(name.removeprefix("re:"), layer))
    return False


def _last_parts(name: str) -> str:
    """transformers renames the modules above the layers of a model with images."""
    return re.sub(r"^((model|language_model)\.)+", "", name).strip("*")
