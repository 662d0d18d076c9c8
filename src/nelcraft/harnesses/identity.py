"""Naming a task by its content, so that two runs pair whatever order their data was in."""

import hashlib
import zlib
from collections import Counter


def content_id(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()


def text_hash(text: str) -> int:
    """Enough to tell whether two texts of the same task differ."""
    return zlib.crc32(text.encode(errors="replace"))


class Duplicates:
    """Keeps equal questions apart, as the harnesses count each of them. Give it the ids in the data set's order."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def distinct(self, task: str) -> str:
        self._seen[task] += 1
        return task if self._seen[task] == 1 else f"{task}#{self._seen[task]}"
