"""What one model makes of a text, and the file in which a baseline's can be saved."""

import hashlib
import shutil
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes, write_atomically
from nelcraft.base.wording import excerpt
from nelcraft.runner.routes import are_log_probabilities

FORMAT = 2
# As in llama-perplexity, only the second half of a passage is scored, so that every prediction has some context.
PASSAGE_TOKENS = 128
SCORED_TOKENS = PASSAGE_TOKENS // 2
TOP_TOKENS = 100
# An interval needs two.
LEAST_PASSAGES = 2
_LARGEST_FILE = 500_000_000

_NOT_EMPTY = msgspec.Meta(min_length=1)
_LogProbability = Annotated[float, msgspec.Meta(le=0)]
_Prediction = Annotated[dict[int, _LogProbability], _NOT_EMPTY]


class NotANumber(NelcraftError):
    """The model's probabilities are NaN, as after an overflow."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} gives probabilities that are not numbers; its weights or scales are broken")


class Passage(msgspec.Struct, frozen=True):
    tokens: list[int]
    # For the last tokens, in order: the model's most likely tokens in that place, with their log-probabilities.
    predictions: Annotated[list[_Prediction], _NOT_EMPTY]
    # The mean negative log-probability of those last tokens themselves. Format 1 did not have it.
    loss: float | None = None

    def __post_init__(self) -> None:
        if self.first < 1:
            raise ValueError("a passage must have more tokens than predictions")

    @property
    def first(self) -> int:
        return len(self.tokens) - len(self.predictions)


class TextScores(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["nelcraft-drift-baseline"] = "nelcraft-drift-baseline"
    format: int = FORMAT
    name: str
    text: str
    # Of the tokens that it makes of the text. A candidate's must be the same.
    tokenizer_digest: str
    # From llama-perplexity, the digest is only of this many first tokens.
    digested_tokens: int | None = None
    passages: Annotated[list[Passage], _NOT_EMPTY]
    # Its first passages, scored a second time by the same server.
    repeated: list[Passage] = []
    # llama-perplexity's file of whole distributions. A saved baseline holds its hash instead, and it lies beside it.
    logits: str | None = None


class _Header(msgspec.Struct):
    format: object = None


def token_digest(tokens: list[int]) -> str:
    return hashlib.sha256(repr(tokens).encode()).hexdigest()[:16]


def logits_beside(path: Path) -> Path:
    return Path(f"{path}.logits")


def save(baseline: TextScores, path: Path) -> None:
    logits = baseline.logits and _file_digest(Path(baseline.logits))
    write_atomically(path, msgspec.json.encode(msgspec.structs.replace(baseline, logits=logits)).decode() + "\n")
    beside = logits_beside(path)
    try:
        if baseline.logits and not (beside.exists() and beside.samefile(baseline.logits)):
            shutil.copyfile(baseline.logits, beside)
    except OSError as error:
        raise NelcraftError(f"cannot write {beside}: {error.strerror}") from None


def load(path: Path) -> TextScores:
    """Without its own file of whole distributions, it serves as if it came from a server."""
    data = read_bytes(path, _LARGEST_FILE)
    try:
        require_known(msgspec.json.decode(data, type=_Header).format, FORMAT, path)
        loaded = msgspec.json.decode(data, type=TextScores)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NelcraftError(
            f"{path} is neither a .gguf model nor a complete saved baseline ({excerpt(error)}); "
            "write one with `nelcraft drift BASELINE --save FILE`"
        ) from None
    if not all(are_log_probabilities([*top.values()]) for passage in loaded.passages for top in passage.predictions):
        raise NelcraftError(f"{path} holds logits and not log-probabilities; delete it, and save the baseline again")
    beside = logits_beside(path)
    is_whole = loaded.logits and beside.is_file() and _file_digest(beside) == loaded.logits
    return msgspec.structs.replace(loaded, format=FORMAT, logits=str(beside) if is_whole else None)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
