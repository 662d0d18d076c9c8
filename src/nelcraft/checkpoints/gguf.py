"""The metadata at the start of a GGUF file. The `gguf` package needs numpy and takes seconds for a vocabulary."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from nelcraft.errors import NelcraftError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
# Far above any real vocabulary or chat template, so that a damaged length is not taken at its word.
_LONGEST = 2**23


def read_metadata(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            magic, version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF" or version < 2:
                raise ValueError(magic)
            return {_value(file, _STRING): _value(file, _number(file, "I")) for _ in range(count)}
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, KeyError, ValueError, RecursionError):
        raise NelcraftError(f"{path} is not a GGUF file, or it is incomplete; download or convert it again") from None


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def _length(file: BinaryIO) -> int:
    length: int = _number(file, "Q")
    if length > _LONGEST:
        raise ValueError(length)
    return length


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(_length(file)).decode(errors="backslashreplace")
    if kind == _ARRAY:
        item = _number(file, "I")
        return [_value(file, item) for _ in range(_length(file))]
    return _number(file, _NUMBERS[kind])
