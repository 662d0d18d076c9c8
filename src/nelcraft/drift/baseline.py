"""The baseline's side of a measurement, and the file in which it can be saved."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.files import read_bytes, write_atomically
from nelcraft.formats import require_known
from nelcraft.wording import excerpt

FORMAT = 1
_LARGEST_FILE = 500_000_000

_NOT_EMPTY = msgspec.Meta(min_length=1)
_LogProbability = Annotated[float, msgspec.Meta(le=0)]
_Prediction = Annotated[dict[int, _LogProbability], _NOT_EMPTY]


class Passage(msgspec.Struct, frozen=True):
    tokens: list[int]
    # For the last tokens, in order: the baseline's most likely tokens in that place, with their log-probabilities.
    predictions: Annotated[list[_Prediction], _NOT_EMPTY]

    def __post_init__(self) -> None:
        if self.first < 1:
            raise ValueError("a passage must have more tokens than predictions")

    @property
    def first(self) -> int:
        return len(self.tokens) - len(self.predictions)


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["nelcraft-drift-baseline"] = "nelcraft-drift-baseline"
    format: int = FORMAT
    name: str
    text: str
    # Of the tokens that it makes of the text. A candidate's must be the same.
    tokenizer_digest: str
    passages: Annotated[list[Passage], _NOT_EMPTY]
    # Its first passages, scored a second time.
    repeated: Annotated[list[Passage], _NOT_EMPTY]


class _Header(msgspec.Struct):
    format: object = None


def save(baseline: Baseline, path: Path) -> None:
    write_atomically(path, msgspec.json.encode(baseline).decode() + "\n")


def load(path: Path) -> Baseline:
    data = read_bytes(path, _LARGEST_FILE)
    try:
        require_known(msgspec.json.decode(data, type=_Header).format, FORMAT, path)
        return msgspec.json.decode(data, type=Baseline)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NelcraftError(
            f"{path} is neither a .gguf model nor a complete saved baseline ({excerpt(error)}); "
            "write one with `nelcraft drift BASELINE --save FILE`"
        ) from None
