"""The result of `diff`, as text."""

from nelcraft.base.wording import byte_size, counted, excerpt, one_line, some_of
from nelcraft.checkpoints.export_diff import CheckpointSize, DiffResult, ExportDiff, StoredLayers
from nelcraft.checkpoints.file_differences import OTHER_FILES
from nelcraft.report.figures import problem_lines

_MOST_FORMATS, _MOST_KINDS = 8, 8


def as_text(result: DiffResult) -> str:
    blocks = ["\n".join(_export(each, result.baseline)) for each in result.candidates]
    sound = [each for each in result.candidates if each.sound]
    if any(problem.code == OTHER_FILES for each in sound for problem in each.problems):
        blocks.append(
            "next: mend the files that the warnings name, which can change scores even when the weights are sound"
        )
    elif sound:
        blocks.append("next: a sound export can still be a worse model; `nelcraft new study` measures that")
    return "\n\n".join(blocks)


def _export(export: ExportDiff, baseline: CheckpointSize) -> list[str]:
    verdict = "BROKEN" if not export.sound else "NO FAULT FOUND" if export.not_checked else "SOUND"
    sizes = f" has {_size(export)}; {one_line(baseline.name)} has {_size(baseline)}" if export.size_bytes else ""
    return [
        f"{verdict}: {one_line(export.name)}{sizes}",
        *(line for layers in export.layers[:_MOST_FORMATS] for line in _layers(layers)),
        *["  and more formats; --format json lists all"] * (len(export.layers) > _MOST_FORMATS),
        *problem_lines(export.problems),
        *(f"not checked: {clause}" for clause in export.not_checked),
    ]


def _size(size: CheckpointSize) -> str:
    if size.size_bytes is None:
        return "an unknown size"
    bits = f" ({size.bits_per_weight:.1f} bits a weight)" if size.bits_per_weight else ""
    return f"{byte_size(size.size_bytes)}{bits}"


def _layers(layers: StoredLayers) -> list[str]:
    how = layers.format if layers.quantized else f"not quantized ({layers.format})"
    kinds = some_of((kind.rpartition(".")[2] if kind.endswith("proj") else kind for kind in layers.kinds), _MOST_KINDS)
    lines = [f"  {how}, {counted(layers.tensors, 'tensor')}: {kinds}"]
    if layers.worst and layers.worst.error:
        worst = f"{layers.worst.error:.3g} in {excerpt(layers.worst.name, 100)}"
        lines.append(f"    relative error: median {layers.median_error:.3g}, largest {worst}")
    return lines
