"""What identifies a model's weights: a hash of its files, or its revision on Hugging Face."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import Progress
from nelcraft.checkpoints.model_files import ModelSource, find_file, gguf_parts

WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin", ".pt")
_SETTINGS = (
    "config.",
    "generation_config.",
    "tokenizer",
    "chat_template",
    "hf_quant",
    "quant",
    "vocab.",
    "merges.",
    "special_tokens",
    "added_tokens",
    "modeling_",
    "configuration_",
    "tokenization_",
)
# A file that was written this recently may change again within one tick of the file system's clock.
_SECONDS_TO_SETTLE = 2
_BYTES_WORTH_A_MESSAGE = 2e9


def content_hash(source: ModelSource, progress: Progress) -> str:
    """Of every byte that a server reads. Empty if this machine has no weights there."""
    place = Path(source.location)
    try:
        files = model_files(place)
        if not any(file.suffix.lower() in WEIGHT_SUFFIXES for file in files):
            return ""
        if (size := sum(file.stat().st_size for file in files if not _memo(file).exists())) > _BYTES_WORTH_A_MESSAGE:
            progress(f"hashing {size / 1e9:,.0f} GB of {source.name} to notice when it changes (once only)")
        with ThreadPoolExecutor(4) as pool:
            hashes = list(pool.map(_hash_of, files))
    except OSError:
        return ""
    names = [file.name for file in files] if place.is_dir() else []
    return hashlib.sha256("\0".join([*names, *hashes]).encode(errors="replace")).hexdigest()[:16]


def model_files(place: Path) -> list[Path]:
    if place.is_dir():
        files = (
            file
            for file in place.iterdir()
            if file.suffix.lower() in WEIGHT_SUFFIXES or file.name.startswith(_SETTINGS)
        )
        return sorted(file for file in files if file.is_file())
    return gguf_parts(place)


def hub_revision(source: ModelSource) -> str:
    """The commit that the id leads to now, or did when it was last reached. Empty if that is unknown."""
    with suppress(NelcraftError):
        if file := find_file(source, "config.json") or find_file(source, ".gitattributes"):
            return file.parent.name
    return ""


def _memo(file: Path) -> Path:
    """No program can write a file and keep its ctime, and moving its folder changes none of these."""
    status = file.stat()
    name = f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return cache_dir() / "hashes" / name


def _hash_of(file: Path) -> str:
    memo, is_settled = _memo(file), time.time() - file.stat().st_ctime > _SECONDS_TO_SETTLE
    if memo.exists():
        return memo.read_text()
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, "sha256").hexdigest()
    if is_settled:
        with suppress(NelcraftError):
            write_atomically(memo, found)
    return found
