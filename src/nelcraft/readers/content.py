"""What a sample keeps in place of its text: ids and hashes of the content, its categories, and how the response went.

A task is named by its content, so that two runs pair whatever order their data was in.
"""

import functools
import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence

from nelcraft.base.wording import excerpt
from nelcraft.model.sample import Categories, Sample
from nelcraft.readers.loops import has_loop
from nelcraft.runner.lm_eval.figures import NO_ANSWER

_PASSAGES = ("passage", "context", "paragraph", "article", "document", "story", "premise", "support", "flores_passage")
_PASSAGE_FIELDS = frozenset((*_PASSAGES, *(f"{name}_{end}" for name in _PASSAGES for end in ("id", "text"))))
CATEGORIES = frozenset(
    ("subject", "category", "language", "lang", "topic", "domain", "level", "difficulty", "type", "sector")
)
_PLACEHOLDERS = ("", "-", "n/a", "na", "nan", "none", "null")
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


@functools.lru_cache(maxsize=1024)
def names_a_passage(field: str) -> bool:
    return field.lower() in _PASSAGE_FIELDS


def is_passage(field: str, value: object) -> bool:
    """A placeholder is none, and neither is a context length."""
    text = str(value).strip().lower() if isinstance(value, str | int) else "some" if value else ""
    return text not in _PLACEHOLDERS and not (field.lower().endswith("context") and text.isdecimal())


def passage_hash(*holders: object) -> int | None:
    """Of the text that a question is about, from the first of these mappings that has one."""
    for fields in holders:
        if isinstance(fields, dict):
            for name in filter(names_a_passage, fields):
                if is_passage(name, fields[name]):
                    return _content_hash(fields[name])
    return None


def categories_of(*holders: object) -> Categories | None:
    """From those of these that are mappings. The first that has a field gives its value."""
    found = {
        name.lower(): value
        for fields in reversed(holders)
        if isinstance(fields, dict)
        for name, value in fields.items()
        if name.lower() in CATEGORIES and isinstance(value, str | int)
    }
    return _shared(tuple(found.items())) if found else None


@functools.lru_cache(maxsize=4096)
def _shared(fields: tuple[tuple[str, str | int], ...]) -> Categories | None:
    """Many samples then hold one object."""
    return tuple((name, text) for name, value in fields if (text := excerpt(value, 80))) or None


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


def name_tasks(samples: Sequence[Sample]) -> None:
    """For samples in the data set's order, whose `task` is their content and whose repeats share a `label`."""
    tasks: dict[object, tuple[str, int]] = {}
    duplicates = Duplicates()
    for sample in samples:
        if sample.label not in tasks:
            tasks[sample.label] = duplicates.distinct(str(sample.task)), _content_hash(sample.task)
        sample.task, sample.question_hash = tasks[sample.label]


def note_response(sample: Sample, response: str, *earlier: str, answer: object = None) -> None:
    """`earlier` is the reasoning and the messages before the final response. Set `sample.cut_off` first."""
    sample.empty, sample.response_length = is_empty(response), len(response)
    sample.loop = has_loop((*earlier, response), sample.cut_off)
    sample.response_hash = text_hash(response)
    if answer is not None:
        note_answer(sample, str(answer))


def note_answer(sample: Sample, answer: str) -> None:
    """`answer` is what the harness extracted, which is empty if it found nothing."""
    sample.answer_hash, sample.not_extracted = text_hash(answer), is_no_answer(answer) and not sample.empty


def is_empty(response: str) -> bool:
    """Reasoning is no answer, whether or not it ended."""
    visible = response.rpartition("</think>")[2].partition("<think>")[0]
    return not visible or visible.isspace()


def is_no_answer(answer: str) -> bool:
    return answer.strip() in NO_ANSWER


def with_reasoning(response: str, reasoning: str) -> str:
    """A response as the report shows it."""
    return f"<think>{reasoning}</think>\n{response}" if reasoning else response
