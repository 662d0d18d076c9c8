"""The faults of an export that show in its configs, headers and scales. They are found before anything is spent."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nelcraft.base.wording import counted, some_of
from nelcraft.checkpoints.file_differences import BaselineFiles, FileComparison
from nelcraft.checkpoints.model_files import DamagedFileError, ModelSource, count, language_config, read_object
from nelcraft.checkpoints.quantization import Quantization
from nelcraft.checkpoints.tensors import Tensor, read_tensors
from nelcraft.checkpoints.weights import Weight, weights_in
from nelcraft.model.problems import RunProblem, warning

DAMAGED = "damaged-file"
UNCHANGED = RunProblem(
    "unchanged-weights",
    "its weights are identical to the baseline's, so it was not quantized; check the path, and that the export's "
    "recipe matches the model's layers",
)
_EXPORT_AGAIN = "export it again"
# Servers compute these, and old checkpoints store them.
_BUFFERS = re.compile(r"inv_freq$|attn\.(masked_)?bias$|position_ids$")
_CACHE_SCALE = re.compile(r"\.(k|v|q|kv|prob)_scale$")
_BLOCK = re.compile(r"\.(\d+)\.")
_LINEAR = re.compile(r"\.(q|k|v|o|qkv|gate|up|gate_up|down)_proj$")
# The largest weight of a typical group is far below this in any trained model.
_LARGEST_PLAUSIBLE = 32
_LARGEST_VALUE = {"F8_E4M3": 448, "F8_E5M2": 57_344, "U8": 6}
_BYTES_AT_ONCE = 2**22
_TOKENIZER_FLAG = re.compile(r"--tokenizer(?:-path)?[ =](\S+)")


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Weight]
    quantization: Quantization
    is_gguf: bool
    # False for a copy of the headers alone.
    has_data: bool
    ties_embeddings: bool
    blocks: int | None

    @classmethod
    def at(cls, place: Path, *, has_data: bool = True) -> "Checkpoint":
        """It has no weights if there are none in safetensors or GGUF. Raises DamagedFileError."""
        is_gguf, config_file = not place.is_dir(), place / "config.json"
        quantization = Quantization({}) if is_gguf else Quantization.of(place)
        config = language_config(read_object(config_file if config_file.is_file() else None))
        weights = weights_in(read_tensors(place), quantization, has_data=has_data)
        ties = config.get("tie_word_embeddings", "lm_head.weight" not in weights) and not is_gguf
        return cls(weights, quantization, is_gguf, has_data, bool(ties), count(config, "num_hidden_layers"))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {each.name: each for weight in self.weights.values() for each in (weight.stored, *weight.parts.values())}

    def is_optional(self, name: str) -> bool:
        """The layers that predict further tokens are used only for speculative decoding."""
        block = re.search(r"^(?:model\.)?layers\.(\d+)\.", name)
        return bool(re.search(r"(^|\.)(mtp|nextn)[._]", name) or (block and int(block[1]) >= (self.blocks or math.inf)))


def own_faults(checkpoint: Checkpoint) -> Iterator[RunProblem]:
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for code, what, name in (*_against_config(checkpoint), *_of_scales(checkpoint)):
        found[code, what].append(name)
    for (code, what), names in found.items():
        yield RunProblem(code, f"{what}: {some_of(names)}; {_EXPORT_AGAIN}")


def _against_config(checkpoint: Checkpoint) -> Iterator[tuple[str, str, str]]:
    config, code = checkpoint.quantization, "quantization-config"
    if checkpoint.is_gguf or not config.is_known:
        return
    quantized = [weight for weight in checkpoint.weights.values() if weight.needs_scale]
    kinds, stacks = {weight.kind for weight in quantized}, {_stack_of(weight) for weight in quantized}
    for weight in quantized:
        if not config.settings:
            yield code, "config.json names no quantization, so a server misreads these quantized layers", weight.layer
        elif config.skips(weight.layer):
            yield code, "the config leaves these layers out, but they are quantized", weight.layer
        elif config.lists_every_layer and not _has_a_named_format(weight, config, checkpoint.has_data):
            yield code, f"these layers are stored as {weight.format}, which the config does not name", weight.layer
    for weight in checkpoint.weights.values() if config.lists_every_layer else ():
        # Tensors do not say which modules are linear layers, but their neighbours and their names do.
        is_linear = len(weight.stored.shape) == 2 and (weight.kind in kinds or _LINEAR.search(weight.layer))
        is_wanted = is_linear and (not quantized or _stack_of(weight) in stacks) and config.covers(weight.layer)
        if is_wanted and not (
            weight.is_quantized or weight.layer == weight.name or checkpoint.is_optional(weight.name)
        ):
            yield code, "the config says that these layers are quantized, but they are not quantized", weight.layer


def _has_a_named_format(weight: Weight, config: Quantization, has_data: bool) -> bool:
    bits = config.bits or {weight.bits}
    if weight.stored.type == "I8" and max(bits) < 8:
        # Small integers may be stored one to a byte.
        has_the_bits = not has_data or np.abs(weight.stored.floats(0, 1)).max() <= 2 ** (max(bits) - 1)
    else:
        has_the_bits = weight.bits in bits
    if not (weight.block and weight.shape):
        return bool(has_the_bits)
    across, width, scheme = weight.block[1], weight.shape[1], config.only_scheme
    sizes = config.groups or ({width} if scheme.get("strategy") in ("channel", "tensor") else {across})
    has_the_groups = any(across == min(size, width) for size in sizes) or (across == width and not scheme)
    return bool(has_the_bits and has_the_groups and scheme.get("type") != ("float" if weight.is_integer else "int"))


def _of_scales(checkpoint: Checkpoint) -> Iterator[tuple[str, str, str]]:
    code, needed = "bad-scale", checkpoint.quantization.needed_parts()
    for weight in checkpoint.weights.values():
        if weight.needs_scale:
            is_nvfp4 = weight.scale and weight.format == "NVFP4"
            wanted = [*needed, *[("weight_global_scale", "weight_scale_2")] * bool(is_nvfp4)]
            lacking = [names[0] for names in wanted if not weight.parts.keys() & names]
            for part in lacking if weight.scale else ["scale"]:
                yield code, f"these layers have no {part}", weight.layer
            if weight.scale and not weight.block:
                yield code, "the shape of these scales does not fit their weights", weight.scale.name
        scales = [part for name, part in weight.parts.items() if "scale" in name and part.is_numeric]
        scales += [weight.stored] * bool(_CACHE_SCALE.search(weight.name) and weight.stored.is_numeric)
        faults = [(fault, part.name) for part in scales if checkpoint.has_data and (fault := _fault_in(part))]
        yield from ((code, f"these scales {fault}", name) for fault, name in faults)
        if checkpoint.has_data and weight.scale and weight.block and not faults and _is_inverted(weight, weight.scale):
            yield code, "these scales are inverted, or otherwise far too large", weight.scale.name


def _fault_in(scale: Tensor) -> str | None:
    if scale.type == "U8":
        return "hold NaN" if any((scale.bytes(*span) == 255).any() for span in _spans(scale)) else None
    largest = np.max([np.abs(scale.floats(*span)).max() for span in _spans(scale)])
    return "hold NaN or infinity" if not np.isfinite(largest) else "are zero" if largest == 0 else None


def _is_inverted(weight: Weight, scale: Tensor) -> bool:
    with np.errstate(all="ignore"):
        typical = np.median(np.abs(weight.scales(0, min(scale.rows, 64))))
    # Weights that were simply cast to FP8 have a scale of 1, and do not use the type's range.
    is_cast = typical == 1 and weight.stored.type.startswith("F8")
    largest = _LARGEST_VALUE.get(weight.stored.type, 2 ** (weight.bits - 1))
    return bool(typical * largest > _LARGEST_PLAUSIBLE and not is_cast)


def _spans(tensor: Tensor) -> Iterator[tuple[int, int]]:
    step = max(_BYTES_AT_ONCE * tensor.rows // tensor.size, 1)
    return ((first, min(first + step, tensor.rows)) for first in range(0, tensor.rows, step))


def _block_of(name: str) -> str:
    found = _BLOCK.search(name)
    return _comparable(name[: found.end()]) if found else ""


def _stack_of(weight: Weight) -> str:
    """Its blocks' common name, which tells a language model from an image encoder."""
    return _block_of(weight.name).rstrip(".0123456789")


def _comparable(name: str) -> str:
    """transformers moves the language model of a model with images to another place in the names."""
    return re.sub(r"(^|(?<=\.))(model|language_model)\.", "", name)


@dataclass(frozen=True)
class Matching:
    # The baseline's weight and the candidate's, where their shapes agree.
    pairs: list[tuple[Weight, Weight]]
    # The candidate's weights that have no such partner.
    others: list[Weight]
    problems: list[RunProblem]
    # The baseline's weights that the candidate holds in another layout.
    rearranged: list[str]


def match(baseline: Checkpoint, candidate: Checkpoint) -> Matching:
    """Both have weights, in the same kind of file."""
    is_renamed = len(baseline.weights.keys() & candidate.weights.keys()) < len(baseline.weights) / 2
    others = {_comparable(name) if is_renamed else name: weight for name, weight in candidate.weights.items()}
    pairs, lacking, misshapen = [], [], []
    for name, before in baseline.weights.items():
        after = others.pop(_comparable(name) if is_renamed else name, None)
        if after is None:
            is_tied = candidate.ties_embeddings and name.endswith("lm_head.weight")
            lacking += [] if is_tied or _BUFFERS.search(name) or _CACHE_SCALE.search(name) else [before]
        elif before.shape and after.shape and before.shape != after.shape:
            misshapen.append(f"{name} is {_written(after.shape)} and not {_written(before.shape)}")
        else:
            pairs.append((before, after))
    # Experts may be fused into one tensor or split into many. The block then has as many numbers as before.
    spare, needed = _sizes(others.values()), _sizes(lacking)
    rearranged = [each.name for each in lacking if spare[_block_of(each.name)] >= needed[_block_of(each.name)]]
    missing = [each.name for each in lacking if spare[_block_of(each.name)] < needed[_block_of(each.name)]]
    optional = [name for name in missing if baseline.is_optional(name)]
    problems = []
    if needed_names := [name for name in missing if not baseline.is_optional(name)]:
        what = f"it lacks {counted(len(needed_names), 'tensor')} of the baseline"
        problems.append(RunProblem("missing-tensor", f"{what}: {some_of(needed_names)}; {_EXPORT_AGAIN}"))
    if optional:
        problems.append(warning("missing-tensor", f"it lacks the layers for speculative decoding: {some_of(optional)}"))
    if misshapen:
        advice = "check that it was made from this baseline"
        problems.append(RunProblem("other-shape", f"{some_of(misshapen, length=160)}; {advice}"))
    return Matching(pairs, list(others.values()), problems, rearranged)


def _sizes(weights: Iterable[Weight]) -> Counter[str]:
    """By block. A tensor in an unknown format is taken to hold as many numbers as it could."""
    sizes: Counter[str] = Counter()
    for weight in weights:
        sizes[_block_of(weight.name)] += math.prod(weight.shape) if weight.shape else 8 * weight.stored.size
    return sizes


def _written(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def is_unchanged(baseline: Checkpoint, candidate: Checkpoint) -> bool:
    """Whether every tensor has the same bytes. The first row of each is tried before any is read whole."""
    ours, theirs = baseline.tensors, candidate.tensors
    pairs = [(tensor, theirs[name]) for name, tensor in ours.items() if name in theirs]
    layouts = all((a.type, a.shape, a.size) == (b.type, b.shape, b.size) for a, b in pairs)
    if not (baseline.has_data and candidate.has_data and layouts and len(pairs) == len(ours) == len(theirs)):
        return False
    # Scales are small, and are what differs between two calibrations.
    pairs = sorted((pair for pair in pairs if not pair[0].file.samefile(pair[1].file)), key=lambda pair: pair[0].size)
    return all(np.array_equal(a.bytes(0, 1), b.bytes(0, 1)) for a, b in pairs) and all(
        np.array_equal(a.bytes(*span), b.bytes(*span)) for a, b in pairs for span in _spans(a)
    )


@dataclass(frozen=True)
class Served:
    source: ModelSource
    # Its engine and flags. None if they are unknown.
    server: str | None = None
    # For a model on another machine: its small files and its headers, copied to this one.
    copy: ModelSource | None = None

    @property
    def tokenizer(self) -> str:
        given = _TOKENIZER_FLAG.search(self.server or "")
        return os.path.normpath(given[1] if given else self.source.location)

    def checkpoint(self) -> Checkpoint | None:
        """Raises DamagedFileError."""
        source = self.copy or self.source
        if source.kind not in ("folder", "gguf") or not os.path.exists(source.location):  # noqa: PTH110 - never raises
            return None
        found = Checkpoint.at(Path(source.location), has_data=self.copy is None)
        return found if found.weights else None


@dataclass
class ExportCheck:
    # Each keeps a job from starting. A warning is about a model that works, but is not set up as its baseline is.
    problems: list[RunProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    is_compared: bool = False


def check_export(name: str, model: Served, baseline: Served | None = None, allow: Collection[str] = ()) -> ExportCheck:
    """`allow` holds reasons of `compare --allow`. A damaged baseline is for its own check to report."""
    found, files = ExportCheck(), None
    try:
        ours = model.checkpoint()
    except DamagedFileError as error:
        message = str(error).replace(model.copy.location, model.source.location) if model.copy else str(error)
        return ExportCheck([RunProblem(DAMAGED, f"{name} is broken: {message}")])
    faults = list(own_faults(ours)) if ours else []
    found.checked += ["headers", "scales"][: 1 + ours.has_data] if ours else []
    if baseline:
        try:
            theirs = baseline.checkpoint()
            files = BaselineFiles(baseline.copy or baseline.source).compare(model.copy or model.source)
        except DamagedFileError:
            theirs = None
        # A smaller or another model may be a candidate too, and is then no export of the baseline.
        if ours and theirs and ours.is_gguf == theirs.is_gguf and not (files and files.is_another_model):
            faults += match(theirs, ours).problems
            is_served_alike = model.server is not None and model.server == baseline.server
            if is_served_alike and "same-checkpoint" not in allow and is_unchanged(theirs, ours):
                faults.append(UNCHANGED)
    found.problems += [
        RunProblem(each.code, f"{name} is broken: {each.message}") for each in faults if each.severity == "error"
    ]
    found.notes += [f"{name}: {each.message}" for each in faults if each.severity != "error"]
    if baseline and files:
        found.is_compared = bool(files.checked or (ours and theirs))
        _add_differences(found, name, files, baseline, model, is_allowed="other-setup" in allow)
    return found


def _add_differences(
    found: ExportCheck, name: str, files: FileComparison, baseline: Served, model: Served, *, is_allowed: bool
) -> None:
    found.checked += files.checked
    found.notes += files.unchecked_notes(name)
    has_one_tokenizer = baseline.tokenizer == model.tokenizer
    for difference in files.differences:
        is_config, is_tokenizers = difference.part == "config.json", difference.part in ("tokenizer", "chat template")
        if (is_config and files.is_another_model) or (is_tokenizers and has_one_tokenizer):
            continue
        opening = f"{name} differs from the baseline in more than its weights: "
        if is_config and not difference.is_position:
            found.notes.append(opening + difference.message)
        elif is_allowed:
            found.notes.append(f"{opening}{difference.message}. The study allows that")
        else:
            problem = files.problem(difference, baseline.source, model.source)
            found.problems.append(replace(problem, message=opening + problem.message))
