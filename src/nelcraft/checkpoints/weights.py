"""A checkpoint's weights: each with the tensors that store it, and the way to turn those back into numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nelcraft.checkpoints.quantization import Quantization
from nelcraft.checkpoints.tensors import Floats, Tensor, as_floats

Encoding = Literal["plain", "gguf", "byte", "fp4", "packed", "gptq", "awq", "unknown"]
# Gives the rows from the first number up to the second.
Rows = Callable[[int, int], Floats]

_MAIN = ("weight_packed", "qweight", "weight")
_SCALES = ("weight_scale", "weight_scale_inv", "scales", "scale")
_PART = re.compile(r"weight_\w+|\w+_(scale|zero_point)|scales?|qzeros|g_idx|SCB")
_PLAIN_TYPES = ("F64", "F32", "F16", "BF16")
# AWQ packs the even columns of each eight first.
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
# E2M1: the highest of its four bits is the sign.
_FP4 = np.outer([1.0, -1.0], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel().astype(np.float32)
# The two numbers in each byte, the lower half first.
_FP4_PAIRS, _NIBBLE_PAIRS = (
    np.stack([np.tile(values, 16), np.repeat(values, 16)], 1).view(np.uint64).ravel()
    for values in (_FP4, np.arange(16, dtype=np.float32))
)


@dataclass(frozen=True)
class Weight:
    name: str
    stored: Tensor
    encoding: Encoding
    # Before it was packed. None if that is unknown.
    shape: tuple[int, ...] | None
    # Of one number, without the scales.
    bits: int = 0
    # Its scales, zero points and the like, by the last part of their names.
    parts: Mapping[str, Tensor] = field(default_factory=dict)
    # The rows and columns that share a scale. None if it has no scale, or one that fits no such block.
    block: tuple[int, int] | None = None
    stores_zero_less_one: bool = False

    @property
    def layer(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def kind(self) -> str:
        """Its name without what tells the blocks and the experts apart, such as `mlp.up_proj`."""
        return re.sub(r"^.*?\.\d+\.|(?<=\.)\d+\.|^model\.", "", self.layer)

    @property
    def scale(self) -> Tensor | None:
        return next((self.parts[name] for name in _SCALES if name in self.parts), None)

    @property
    def is_quantized(self) -> bool:
        return self.encoding != "plain"

    @property
    def needs_scale(self) -> bool:
        return self.encoding not in ("plain", "gguf", "unknown")

    @property
    def is_integer(self) -> bool:
        return self.needs_scale and self.encoding != "fp4" and not self.stored.type.startswith("F8")

    @property
    def can_be_read(self) -> bool:
        return self.encoding != "unknown" and (self.block is not None or not self.needs_scale)

    @property
    def format(self) -> str:
        if not self.needs_scale:
            return self.stored.type if self.encoding != "unknown" else f"packed {self.stored.type}"
        if self.encoding == "fp4":
            return "MXFP4" if self.scale and self.scale.type in ("U8", "F8_E8M0") else "NVFP4"
        number = f"INT{self.bits}" if self.is_integer else "FP8"
        if self.block is None or self.block == self.shape:
            return number
        if self.block[0] > 1:
            return "{} in blocks of {}x{}".format(number, *self.block)
        return (
            f"{number} by row"
            if self.shape and self.block[1] == self.shape[1]
            else f"{number} in groups of {self.block[1]}"
        )

    def scales(self, first: int = 0, last: int | None = None) -> Floats:
        """These rows of the scale's tensor, as the factors that they stand for."""
        assert self.scale
        if self.scale.type == "U8":
            return as_floats(self.scale.bytes(first, last), "F8_E8M0")
        found = self.scale.floats(first, last)
        if "weight_global_scale" in self.parts:
            found /= self.parts["weight_global_scale"].floats().max()
        if "weight_scale_2" in self.parts:
            found *= self.parts["weight_scale_2"].floats().max()
        return found

    def reader(self) -> Rows:
        """Only if it can be read. The result holds its scales, so keep it no longer than it is needed."""
        if self.encoding == "plain":
            return self.stored.floats
        if self.encoding == "gguf":
            from gguf import GGMLQuantizationType, dequantize

            return lambda first, last: dequantize(
                self.stored.bytes(first, last), GGMLQuantizationType[self.stored.type]
            )
        assert self.block
        return _by_columns(self, self.block[1]) if self.encoding in ("gptq", "awq") else _by_rows(self, *self.block)


def weights_in(
    tensors: Mapping[str, Tensor], quantization: Quantization, *, has_data: bool = True
) -> dict[str, Weight]:
    """Without `has_data`, only the files' headers are there to read."""
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        layer, _, last = name.rpartition(".")
        # bitsandbytes keeps its scales under the weight's own name.
        layer, _, below = layer.partition(".weight") if re.search(r"\.weight(\.|$)", layer) else (layer, "", None)
        layers[layer][last if below is None else f"weight_{last}"] = tensor
    weights = []
    for layer, own in layers.items():
        if main := next((name for name in _MAIN if name in own), None):
            stored, parts = own.pop(main), {name: own.pop(name) for name in list(own) if _PART.fullmatch(name)}
            weight = Weight(f"{layer}.weight".lstrip("."), stored, "unknown", None, parts=parts)
            weights.append(_identified(weight, quantization, has_data))
        for tensor in own.values():
            is_plain = tensor.is_numeric and tensor.type not in ("U8", "I8") and not tensor.type.startswith("F8")
            weight = Weight(tensor.name, tensor, "plain" if is_plain else "unknown", tensor.shape if is_plain else None)
            weights.append(_of_gguf(weight) if tensor.file.suffix.lower() == ".gguf" else weight)
    return {weight.name: weight for weight in weights}


def _identified(weight: Weight, quantization: Quantization, has_data: bool) -> Weight:
    stored, parts, scale = weight.stored, weight.parts, weight.scale
    if stored.file.suffix.lower() == ".gguf":
        return _of_gguf(weight)
    if stored.type in _PLAIN_TYPES and "weight_absmax" not in parts:
        return replace(weight, encoding="plain", shape=stored.shape)
    if len(stored.shape) != 2 or not quantization.is_known or not all(part.is_numeric for part in parts.values()):
        return weight
    rows, columns = stored.shape
    has_small_scales = scale is None or scale.type in ("U8", "F8_E4M3", "F8_E8M0")
    if stored.type == "I32":
        is_transposed = stored.name.endswith("qweight")
        weight = _as_gptq_or_awq(weight, quantization) if is_transposed else _as_packed(weight, quantization, has_data)
    elif stored.type == "U8" and has_small_scales and 6 not in quantization.bits:
        weight = replace(weight, encoding="fp4", shape=(rows, columns * 2), bits=4)
    elif stored.type in ("I8", "F8_E4M3", "F8_E5M2"):
        weight = replace(weight, encoding="byte", shape=stored.shape, bits=8)
    return replace(weight, block=_block(weight, quantization)) if weight.needs_scale else weight


def _as_packed(weight: Weight, quantization: Quantization, has_data: bool) -> Weight:
    (rows, words), bits, stated = weight.stored.shape, quantization.only_bits or 0, weight.parts.get("weight_shape")
    if has_data and stated and (width := int(stated.values().ravel()[-1])) > 0:
        bits = words * 32 // width
    else:
        width = words * 32 // max(bits, 1)
    return replace(weight, encoding="packed", shape=(rows, width), bits=bits) if 0 < bits <= 8 else weight


def _as_gptq_or_awq(weight: Weight, quantization: Quantization) -> Weight:
    """GPTQ packs each column of the transpose, and AWQ each row."""
    (rows, columns), scale, zeros = weight.stored.shape, weight.scale, weight.parts.get("qzeros")
    outputs = scale.shape[-1] if scale and scale.shape else columns * (8 if quantization.method == "awq" else 1)
    bits = zeros.shape[-1] * 32 // outputs if zeros and zeros.shape else quantization.only_bits or 0
    if outputs == columns and 0 < bits <= 8:
        less_one = quantization.stores_zero_less_one
        return replace(
            weight, encoding="gptq", shape=(columns, rows * 32 // bits), bits=bits, stores_zero_less_one=less_one
        )
    is_awq = bits == 4 and str(quantization.settings.get("version", "gemm")).lower() == "gemm"
    return replace(weight, encoding="awq", shape=(columns * 8, rows), bits=bits) if is_awq else weight


def _of_gguf(weight: Weight) -> Weight:
    from gguf import GGMLQuantizationType, dequantize

    stored = weight.stored
    encoding: Encoding = "plain"
    if not stored.is_numeric:
        try:
            # The package has no list of the types that it can read.
            dequantize(np.zeros((1, stored.size // stored.rows), np.uint8), GGMLQuantizationType[stored.type])
            encoding = "gguf"
        except (NotImplementedError, KeyError):
            encoding = "unknown"
    return replace(weight, encoding=encoding, shape=stored.shape)


def _block(weight: Weight, quantization: Quantization) -> tuple[int, int] | None:
    if weight.scale is None or weight.shape is None:
        return None
    down, count = next(iter(weight.scale.shape), 1), math.prod(weight.scale.shape)
    grid = (count // down, down) if weight.encoding in ("gptq", "awq") else (down, count // down)
    # The last block or group may be smaller than the others.
    stated = quantization.block if len(quantization.block) == 2 else (1, max(quantization.groups, default=1))
    for sides in (stated, [size // parts for size, parts in zip(weight.shape, grid, strict=True)]):
        if all(sides) and tuple(-(-size // side) for size, side in zip(weight.shape, sides, strict=True)) == grid:
            return sides[0], sides[1]
    return None


def _by_rows(weight: Weight, down: int, across: int) -> Rows:
    (height, width), bits = weight.shape or (), weight.bits
    groups = -(-width // across)
    # A scale for each row is read with the row. Any other is small.
    is_by_row = down == 1 and weight.scale and weight.scale.rows == height
    whole = None if is_by_row else weight.scales().reshape(-1, groups)
    zeros, group_of = weight.parts.get("weight_zero_point"), _group_of(weight.parts.get("weight_g_idx"), groups)
    if zeros is None:
        offsets = None
    elif zeros.type == "I32":
        offsets = _unpacked(zeros.values().reshape(-1, groups).T, bits)[:, :height].T - 2 ** (bits - 1)
    else:
        offsets = zeros.floats().reshape(-1, groups)

    def rows(first: int, last: int) -> Floats:
        if weight.encoding == "fp4":
            values = _FP4_PAIRS.take(weight.stored.bytes(first, last), mode="wrap").view(np.float32)
        elif weight.encoding == "packed":
            values = _unpacked(weight.stored.values(first, last), bits)[:, :width] - np.float32(2 ** (bits - 1))
        else:
            values = weight.stored.floats(first, last)
        blocks = np.arange(first, last) // down
        scales = weight.scales(first, last) if whole is None else whole[blocks]
        return _scaled(values, scales, None if offsets is None else offsets[blocks], across, group_of)

    return rows


def _by_columns(weight: Weight, across: int) -> Rows:
    """GPTQ and AWQ store the transpose."""
    bits, packed, scales = weight.bits, weight.stored.values(), weight.scales().T
    is_awq, group_of = weight.encoding == "awq", _group_of(weight.parts.get("g_idx"), scales.shape[1])

    def in_order(words: NDArray[Any]) -> Floats:
        values = _unpacked(words, bits)
        return values.reshape(len(words), -1, 8)[:, :, _AWQ_ORDER].reshape(len(words), -1) if is_awq else values

    zeros = np.full(scales.shape, 2 ** (bits - 1), np.float32)
    if "qzeros" in weight.parts:
        zeros = (in_order(weight.parts["qzeros"].values()).T + weight.stores_zero_less_one) % 2**bits

    def rows(first: int, last: int) -> Floats:
        if is_awq:
            values = in_order(packed[:, first // 8 : -(-last // 8)]).T[first % 8 :][: last - first]
        else:
            values = _unpacked(packed[:, first:last].T, bits)
        return _scaled(np.ascontiguousarray(values), scales[first:last], zeros[first:last], across, group_of)

    return rows


def _group_of(order: Tensor | None, groups: int) -> NDArray[Any] | None:
    """Each column's group, where the columns were grouped out of order."""
    found = order.values().ravel() if order else None
    return found if found is not None and found.min() >= 0 and found.max() < groups else None


def _unpacked(words: NDArray[Any], bits: int) -> Floats:
    """The unsigned numbers that lie end to end in each row of 32-bit words, the lowest bits first."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 4:
        return _NIBBLE_PAIRS.take(data, mode="wrap").view(np.float32)
    if bits == 8:
        return data.astype(np.float32)
    digits = np.unpackbits(data, axis=1, count=data.shape[1] * 8 // bits * bits, bitorder="little")
    return np.packbits(digits.reshape(len(data), -1, bits), axis=2, bitorder="little")[:, :, 0].astype(np.float32)


def _scaled(values: Floats, scales: Floats, zeros: Floats | None, across: int, group_of: NDArray[Any] | None) -> Floats:
    rows, width = values.shape
    columns: Any
    if group_of is None and width % across == 0:
        grouped, columns = values.reshape(rows, -1, across), np.s_[:, :, None]
    else:
        grouped, columns = values, np.s_[:, np.arange(width) // across if group_of is None else group_of]
    if zeros is not None:
        grouped -= zeros[columns]
    grouped *= scales[columns]
    return grouped.reshape(rows, width)
