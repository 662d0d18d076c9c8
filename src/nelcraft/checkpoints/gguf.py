"""The header of a GGUF file. The `gguf` package's own reader needs numpy and takes seconds for a vocabulary."""

import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from nelcraft.base.errors import NelcraftError
from nelcraft.checkpoints.model_files import DamagedFileError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
# Far above any real vocabulary, chat template or model, so that a damaged length is not taken at its word.
_LONGEST, _MOST_ENTRIES, _LARGEST_HEADER = 2**21, 2**16, 100_000_000
_MOST_DIMENSIONS, _USUAL_ALIGNMENT = 4, 32


class TensorEntry(NamedTuple):
    name: str
    # With the fastest dimension last, as in numpy.
    shape: tuple[int, ...]
    type_number: int
    # From the start of the file.
    start: int


def read_metadata(path: Path) -> dict[str, Any]:
    return read_header(path)[0]


def read_header(path: Path) -> tuple[dict[str, Any], list[TensorEntry]]:
    try:
        with path.open("rb") as file:
            magic, version, tensors, keys = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF" or version < 2 or max(tensors, keys) > _MOST_ENTRIES:
                raise ValueError(magic)
            metadata = {_value(file, _STRING): _value(file, _number(file, "I")) for _ in range(keys)}
            entries = [_tensor(file) for _ in range(tensors)]
            data = file.tell() + -file.tell() % int(metadata.get("general.alignment", _USUAL_ALIGNMENT))
            return metadata, [entry._replace(start=data + entry.start) for entry in entries]
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, KeyError, ValueError, TypeError, ArithmeticError):
        raise DamagedFileError(
            f"{path} is not a GGUF file, or it is incomplete; download or convert it again"
        ) from None


def _tensor(file: BinaryIO) -> TensorEntry:
    name, dimensions = _value(file, _STRING), _number(file, "I")
    if dimensions > _MOST_DIMENSIONS:
        raise ValueError(dimensions)
    *shape, kind, start = struct.unpack(f"<{dimensions}QIQ", file.read(8 * dimensions + 12))
    return TensorEntry(name, tuple(reversed(shape)), kind, start)


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def _length(file: BinaryIO) -> int:
    length = int.from_bytes(data := file.read(8), "little")
    if length > _LONGEST or len(data) < 8:
        raise ValueError(length)
    return length


def _value(file: BinaryIO, kind: int) -> Any:
    if file.tell() > _LARGEST_HEADER:
        raise ValueError(kind)
    if kind == _STRING:
        return file.read(_length(file)).decode(errors="backslashreplace")
    if kind != _ARRAY:
        return _number(file, _NUMBERS[kind])
    item, length = _number(file, "I"), _length(file)
    if item == _STRING:
        return [_value(file, item) for _ in range(length)]
    layout = f"<{length}{_NUMBERS[item]}"
    return list(struct.unpack(layout, file.read(struct.calcsize(layout))))
