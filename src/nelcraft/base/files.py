"""Reading and writing users' text files."""

import io
import os
import stat
from pathlib import Path

from nelcraft.base.errors import NelcraftError

MAX_TEXT_BYTES = 1_000_000


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """A small file. It may be a pipe, which has no size, so at most one byte past the limit is read."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise NelcraftError(f"{path} is larger than {limit / 1e6:g} MB; check that it is the file you meant")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A small text file, without its BOM and with its line ends as `\\n`."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise NelcraftError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def write_atomically(path: Path, text: str | bytes, *, like: os.stat_result | None = None) -> None:
    """Readers see the old file or the whole new one, even after an interrupt.

    The file gets the permissions and the group in `like`, before it holds any text.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if like:
                partial.touch(0o600)
                # Only root may give a file away, but a member of the file's group can still keep that group.
                os.chown(partial, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
                partial.chmod(stat.S_IMODE(like.st_mode))
            partial.write_bytes(text if isinstance(text, bytes) else text.encode(errors="backslashreplace"))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise NelcraftError(f"cannot write {path}: {error.strerror}") from None
