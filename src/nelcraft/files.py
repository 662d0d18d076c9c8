"""Reading and writing users' text files."""

import os
from pathlib import Path

from nelcraft.errors import NelcraftError

MAX_TEXT_BYTES = 1_000_000


def read_text(path: Path) -> str:
    """A small text file, without its BOM and with its line ends as `\\n`."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise NelcraftError(f"{path} is larger than 1 MB; check that it is the file you meant")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NelcraftError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the whole new one, even after an interrupt."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NelcraftError(f"cannot write {path}: {error.strerror}") from None
