"""A checkpoint's tensors as they are stored. They are read a few rows at a time, so memory stays small."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nelcraft.base.wording import excerpt
from nelcraft.checkpoints.gguf import read_header
from nelcraft.checkpoints.model_files import DamagedFileError, gguf_parts, weight_files

Floats = NDArray[np.float32]
# The format's own limit.
_LARGEST_HEADER = 100_000_000
_AGAIN = "copy, download or export it again"
# Those that numpy lacks, as ml-dtypes names them.
_ML_TYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}
_NUMPY_TYPES = {
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    "BOOL": "u1",
}
_TYPES = {*_NUMPY_TYPES, *_ML_TYPES}
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**60)]


class _Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=16)]
    data_offsets: tuple[_Size, _Size]


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    # As safetensors or GGUF names it, such as BF16 or Q4_K.
    type: str
    shape: tuple[int, ...]
    file: Path
    start: int
    size: int

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def is_numeric(self) -> bool:
        """Whether numpy has its type."""
        return self.type in _TYPES

    def bytes(self, first: int = 0, last: int | None = None) -> NDArray[np.uint8]:
        """The rows from `first` up to `last`."""
        count, width = (self.rows if last is None else last) - first, self.size // max(self.rows, 1)
        data = np.empty((count, width), np.uint8)
        with self.file.open("rb", buffering=0) as file:
            file.seek(self.start + first * width)
            if file.readinto(data.data) != data.size:
                raise DamagedFileError(f"{self.file} ends inside {excerpt(self.name)}; {_AGAIN}")
        return data

    def values(self, first: int = 0, last: int | None = None) -> NDArray[Any]:
        values: NDArray[Any] = self.bytes(first, last).view(_dtype(self.type))
        return values

    def floats(self, first: int = 0, last: int | None = None) -> Floats:
        if self.type.startswith("F8"):
            return as_floats(self.bytes(first, last), self.type)
        return self.values(first, last).astype(np.float32, copy=False)


@functools.cache
def _dtype(kind: str) -> np.dtype[Any]:
    if kind in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[kind])
    # It can take a second to load, which a study of endpoints or GGUF files need not pay.
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_TYPES[kind]))
    return found


def as_floats(data: NDArray[np.uint8], kind: str) -> Floats:
    """A table is several times faster than a cast."""
    return _table(kind).take(data, mode="wrap")


@functools.cache
def _table(kind: str) -> Floats:
    return np.frombuffer(bytes(range(256)), _dtype(kind)).astype(np.float32)


def read_tensors(place: Path) -> dict[str, Tensor]:
    """Reads only the headers. Empty if no weights are in safetensors or GGUF. Raises DamagedFileError."""
    tensors: dict[str, Tensor] = {}
    files = [file for file in weight_files(place) if file.suffix != ".bin"] if place.is_dir() else gguf_parts(place)
    for file in files:
        if not file.is_file():
            raise DamagedFileError(f"{file} is missing, although it is part of the model; {_AGAIN}")
        found, size = list((_of_safetensors if place.is_dir() else _of_gguf)(file)), file.stat().st_size
        if (needed := max((tensor.start + tensor.size for tensor in found), default=0)) > size:
            raise DamagedFileError(f"{file} is cut short: it has {size:,} of its {needed:,} bytes; {_AGAIN}")
        tensors |= {tensor.name: tensor for tensor in found if tensor.size}
    return tensors


def _of_safetensors(file: Path) -> Iterator[Tensor]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = stream.read(length) if length <= _LARGEST_HEADER else b""
    try:
        listed = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
        decode = msgspec.json.Decoder(_Entry).decode
        entries = {name: decode(entry) for name, entry in listed.items() if name != "__metadata__"}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise DamagedFileError(f"{file} does not start with a safetensors header; {_AGAIN}") from None
    position = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, end = entry.data_offsets
        size = math.prod(entry.shape) * _dtype(entry.dtype).itemsize if entry.dtype in _TYPES else end - start
        if start != position or end - start != size or size < 0:
            raise DamagedFileError(f"the header of {file} gives {excerpt(name)} a wrong size or place; {_AGAIN}")
        yield Tensor(name, entry.dtype, entry.shape, file, 8 + length + start, size)
        position = end


def _of_gguf(file: Path) -> Iterator[Tensor]:
    from gguf.constants import GGML_QUANT_SIZES

    known = {int(kind): (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    for entry in read_header(file)[1]:
        # Of a newer type, only the start is known.
        name, block, size = known.get(entry.type_number, (f"type {entry.type_number}", 1, None))
        if entry.shape and entry.shape[-1] % block:
            raise DamagedFileError(f"the header of {file} gives {excerpt(entry.name)} a wrong shape; {_AGAIN}")
        yield Tensor(
            entry.name, name, entry.shape, file, entry.start, math.prod(entry.shape) // block * size if size else 1
        )
