"""`diff`: what changed between a checkpoint and its exports, and whether they are sound."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.base.wording import counted, some_of
from nelcraft.checkpoints.export_check import DAMAGED, UNCHANGED, Checkpoint, is_unchanged, match, own_faults
from nelcraft.checkpoints.file_differences import BaselineFiles
from nelcraft.checkpoints.model_files import DamagedFileError, ModelSource, download_weights, source_here
from nelcraft.checkpoints.weight_error import MeasuredTensor, weight_errors
from nelcraft.checkpoints.weights import Weight
from nelcraft.model.problems import RunProblem, has_error


@dataclass(frozen=True, kw_only=True)
class CheckpointSize:
    name: str
    # Of its tensors. None if they cannot be read.
    size_bytes: int | None = None
    # With the scales, and over all weights, also those that were left alone.
    bits_per_weight: float | None = None


@dataclass(frozen=True, kw_only=True)
class TensorError:
    name: str
    format: str
    # The norm of the difference after dequantizing, divided by the baseline's norm. None if it was not compared.
    error: float | None
    outlier: bool


@dataclass(frozen=True, kw_only=True)
class StoredLayers:
    """All the tensors in one format."""

    format: str
    quantized: bool
    # Names without the numbers of blocks and experts, such as `mlp.up_proj`.
    kinds: tuple[str, ...]
    tensors: int
    median_error: float | None
    worst: TensorError | None


@dataclass(frozen=True, kw_only=True)
class ExportDiff(CheckpointSize):
    """`sound` is true if no problem is an error. It says nothing about what is in `not_checked`."""

    sound: bool
    problems: tuple[RunProblem, ...]
    not_checked: tuple[str, ...] = ()
    layers: tuple[StoredLayers, ...] = ()
    tensors: tuple[TensorError, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DiffResult(Document):
    sound: bool
    baseline: CheckpointSize
    candidates: tuple[ExportDiff, ...]


def diff(baseline: str | Path, candidates: Sequence[str | Path], *, progress: Progress = silent) -> DiffResult:
    """Compare each candidate's files and weights with the baseline's. No model is loaded.

    A model is a folder, a GGUF file, or a Hugging Face id, whose weights are then downloaded.
    """
    if isinstance(candidates, str) or not candidates:
        raise NelcraftError("give a list of one or more candidates")
    first, *others = sources = [_source(given) for given in (baseline, *candidates)]
    is_unique = len({source.name for source in sources}) == len(sources)
    names = [source.name if is_unique else source.location for source in sources]
    original = _checkpoint(first, progress)
    if not original.weights and not _has_other_weights(first):
        raise NelcraftError(f"{first.location} has no weights; give the folder that holds its .safetensors files")
    files = BaselineFiles(first)
    found = tuple(
        _export_diff(name, files, original, each, progress) for name, each in zip(names[1:], others, strict=True)
    )
    size = _size(names[0], original, _numbers(original))
    return DiffResult(sound=all(each.sound for each in found), baseline=size, candidates=found)


def _source(given: str | Path) -> ModelSource:
    source = source_here(given)
    if source.kind == "endpoint":
        raise NelcraftError(f"diff reads a model's files, and {given} is a server; `nelcraft drift` compares servers")
    return source


def _checkpoint(source: ModelSource, progress: Progress) -> Checkpoint:
    return Checkpoint.at(download_weights(source, progress) if source.kind == "hub" else Path(source.location))


def _has_other_weights(source: ModelSource) -> bool:
    return any(
        file.suffix in (".bin", ".pt", ".pth") and "args" not in file.stem for file in Path(source.location).glob("*")
    )


def _export_diff(
    name: str, baseline: BaselineFiles, original: Checkpoint, source: ModelSource, progress: Progress
) -> ExportDiff:
    try:
        export = _checkpoint(source, progress)
        if not export.weights and not _has_other_weights(source):
            raise DamagedFileError(f"{source.location} has no file of weights; copy, download or export it again")
    except DamagedFileError as error:
        return ExportDiff(name=name, sound=False, problems=(RunProblem(DAMAGED, str(error)),))
    files = baseline.compare(source)
    problems = [files.problem(difference, baseline.source, source) for difference in files.differences]
    not_checked = [f"{', '.join(files.unchecked)} ({files.reason})"] if files.unchecked else []
    problems += own_faults(export)
    pairs: list[tuple[Weight | None, Weight]] = [(None, weight) for weight in export.weights.values()]
    is_comparable = bool(original.weights and export.weights) and original.is_gguf == export.is_gguf
    if is_comparable:
        matching = match(original, export)
        pairs = [*matching.pairs, *((None, weight) for weight in matching.others)]
        problems += matching.problems
        if matching.rearranged:
            not_checked.append(f"the error of {some_of(matching.rearranged)}, which it stores in another layout")
    elif original.weights and export.weights:
        not_checked.append("the weights against the baseline's, because only one is a GGUF file; give both as GGUF")
    else:
        not_checked.append("the weights against the baseline's, because only safetensors and GGUF files are read")
    if unknown := [each for pair in pairs for each in pair if each and each.encoding == "unknown"]:
        formats = (
            export.quantization.method if not export.quantization.is_known else some_of(each.format for each in unknown)
        )
        count = counted(len({each.name for each in unknown}), "tensor")
        not_checked.append(f"the values of {count} in a format that nelcraft cannot dequantize ({formats})")

    errors = weight_errors(pairs, export.quantization, progress)
    problems += errors.problems
    is_widened = len(errors.measured) >= len(export.tensors) and all(each.error == 0 for each in errors.measured)
    if is_comparable and (is_unchanged(original, export) or (is_widened and _bytes(export) >= _bytes(original))):
        problems.append(UNCHANGED)
    tensors = [_tensor(each, each.name in errors.outliers) for each in errors.measured]
    return ExportDiff(
        **vars(_size(name, export, _numbers(export) or _numbers(original))),
        sound=not has_error(problems),
        problems=tuple(problems),
        not_checked=(*not_checked, *errors.not_checked),
        layers=_layers(export, tensors),
        tensors=tuple(tensors),
    )


def _numbers(checkpoint: Checkpoint) -> int | None:
    shapes = [weight.shape for weight in checkpoint.weights.values()]
    return None if None in shapes else sum(math.prod(shape or ()) for shape in shapes)


def _bytes(checkpoint: Checkpoint) -> int:
    return sum(tensor.size for tensor in checkpoint.tensors.values())


def _size(name: str, checkpoint: Checkpoint, numbers: int | None) -> CheckpointSize:
    size = _bytes(checkpoint) or None
    return CheckpointSize(name=name, size_bytes=size, bits_per_weight=8 * size / numbers if size and numbers else None)


def _tensor(measured: MeasuredTensor, is_outlier: bool) -> TensorError:
    stands_out = is_outlier or bool(measured.odd_rows) or not measured.is_finite
    return TensorError(name=measured.name, format=measured.weight.format, error=measured.error, outlier=stands_out)


def _layers(export: Checkpoint, tensors: Sequence[TensorError]) -> tuple[StoredLayers, ...]:
    by_format: dict[str, list[Weight]] = defaultdict(list)
    for weight in sorted(export.weights.values(), key=lambda weight: -weight.stored.size):
        by_format[weight.format].append(weight)
    found = []
    for name, weights in by_format.items():
        compared = [tensor for tensor in tensors if tensor.format == name and tensor.error is not None]
        found.append(
            StoredLayers(
                format=name,
                quantized=weights[0].is_quantized,
                kinds=tuple(dict.fromkeys(weight.kind for weight in weights)),
                tensors=len(weights),
                median_error=median(tensor.error or 0 for tensor in compared) if compared else None,
                worst=max(compared, key=lambda tensor: tensor.error or 0, default=None),
            )
        )
    return tuple(sorted(found, key=lambda layers: not layers.quantized))
