"""Naming a task by its content, so that two runs pair whatever order their data was in."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping

_PASSAGES = ("passage", "context", "paragraph", "article", "story", "premise", "support", "flores_passage")
_PASSAGE_FIELDS = frozenset((*_PASSAGES, *(f"{name}_{end}" for name in _PASSAGES for end in ("id", "text"))))
# Copies of a question differ in these.
_IDS = frozenset(
    (
        *("id", "_id", "idx", "ind", "index", "uid", "uuid", "qid", "key", "row", "source_id", "unique_id"),
        *("question_id", "task_id", "sample_id", "example_id", "item_id", "problem_id", "doc_id", "query_id"),
    )
)


def content_id(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()


def text_hash(text: str) -> int:
    """Enough to tell whether two texts of the same task differ."""
    return zlib.crc32(text.encode(errors="replace"))


def is_passage(field: str) -> bool:
    return field.lower() in _PASSAGE_FIELDS


def passage_hash(*holders: object) -> int | None:
    """Of the text that a question is about, from the first of these mappings that has one."""
    for fields in holders:
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if value and is_passage(name):
                return _content_hash(value)
    return None


def question_hash(fields: Mapping[str, object]) -> int | None:
    """Equal for copies of a question, whatever their ids."""
    content = {name: value for name, value in fields.items() if name.lower() not in _IDS}
    return _content_hash(content) if content else None


def _content_hash(value: object) -> int:
    text = value if isinstance(value, str) else repr(value)
    return hash(text.strip())


class Duplicates:
    """Keeps equal questions apart, as the harnesses count each of them. Give it the ids in the data set's order."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def distinct(self, task: str) -> str:
        self._seen[task] += 1
        return task if self._seen[task] == 1 else f"{task}#{self._seen[task]}"
