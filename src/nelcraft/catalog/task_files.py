"""The names that question files give their columns. `task_files.toml` explains them."""

from pathlib import Path

import msgspec


class ColumnNames(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ids: tuple[str, ...]
    questions: tuple[str, ...]
    contexts: tuple[str, ...]
    systems: tuple[str, ...]
    request_options: tuple[str, ...]
    request_wrappers: tuple[str, ...]
    choices: tuple[str, ...]
    scored_choices: tuple[str, ...]
    one_choice: str
    distractor: str
    answers: tuple[str, ...]
    tool_calls: tuple[str, ...]
    answer_beside: dict[str, str]
    replies: tuple[str, ...]
    like_an_answer: str
    categories: tuple[str, ...]
    incidental: str
    media: str


COLUMN_NAMES = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=ColumnNames)
