"""Which column of a table holds what, and what its cells mean, whether a program or a spreadsheet wrote them."""

import ast
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

from nelcraft.base.errors import NelcraftError
from nelcraft.base.spreadsheet import Column, field_name
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.fields import Fields, leaves
from nelcraft.model.settings import TOKEN_LIMITS, Kind
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import CATEGORIES, names_a_passage
from nelcraft.readers.figures import as_number

QUESTIONS = ("question", "problem", "prompt", "input", "query")
KEYS = ("item_id", "question_id", "task_id", "sample_id", "problem_id", "example_id", "doc_id", "id", *QUESTIONS)
SCORES = ("correct", "is_correct", "score", "reward", "acc", "accuracy", "exact_match", "passed", "pass", "success")
_ROLES = {
    "question": QUESTIONS,
    "expected": ("expected", "expected_answer", "gold", "gold_answer", "target", "reference", "ground_truth", "label"),
    "response": ("response", "raw_output", "output", "model_output", "completion", "generation"),
    "answer": ("prediction", "predicted", "predicted_answer", "pred", "extracted_answer", "model_answer"),
    "tokens": ("output_tokens", "completion_tokens", "usage_completion_tokens", "num_generated_tokens"),
    "ending": ("finish_reason", "stop_reason"),
    "truncated": ("truncated", "is_truncated", "cut_off"),
    "limit": TOKEN_LIMITS,
    "error": ("error", "error_message", "exception", "status"),
    "choices": ("choices", "options"),
    "likelihood": ("loglikelihood", "log_likelihood", "logprob", "log_prob", "logprobs", "loglikelihoods", "nll"),
    "prompt": ("prompt_hash", *QUESTIONS),
    "model": ("model", "model_id", "model_name"),
    "benchmark": ("benchmark", "task", "task_name", "dataset", "subject"),
}
# Questions with the same words are different ones if they differ in these.
_PARTS_OF_QUESTION = (
    *QUESTIONS,
    *("text", "sentence", "instruction"),
    *("choices", "options", "a", "b", "choice_a", "choice_b", "option_a", "option_b"),
    *("image", "image_id", "image_path", "image_url", "audio", "audio_path", "video", "file", "file_name", "path"),
)
# These columns are settings if they have one value throughout.
SETTINGS: dict[str, Kind] = {
    **dict.fromkeys(("temperature", "top_p", "top_k", *TOKEN_LIMITS), "sampling"),
    **dict.fromkeys(("system_prompt", "num_fewshot"), "prompt"),
    **dict.fromkeys(("judge", "judge_model"), "judge"),
    **dict.fromkeys(("quantization", "method", "dtype", "precision", "engine"), "server"),
}
# A JSON row may hold the task's own fields in one of these.
_NESTS = re.compile(r"^(?:doc|item|meta|metadata|sample)_")
_field_name = lru_cache(maxsize=1024)(field_name)

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "pass", "passed", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed", "falsch", "faux", "falso"), 0.0),
}
_BLANK = ("", "-", "nan", "na", "n/a", "none", "null", "#n/a")
# In 1,234 the comma could also separate thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:0,\d+|\d+,(?!\d{3}$)\d+)(?:e[-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"(\0-?\d+)[.,]00?(?=\0)")
_ZERO_DECIMALS = re.compile(r"[.,]00?(?:\0|$)")
_COUNT = re.compile(r"\d{1,12}|\d{1,3}(?:[,. ']\d{3}){1,3}")


@dataclass(frozen=True)
class ResultColumns:
    keys: tuple[str, ...]
    score: str
    # The other columns that could be the score.
    scores: tuple[str, ...]
    # By role.
    others: dict[str, str]
    # Those that together say what was asked, and the one that holds the passage.
    asked: tuple[str, ...]
    passage: str | None
    categories: tuple[str, ...]


def flattened(row: Fields) -> Fields:
    """`{"Scores": {"acc": 1}}` has the column `scores_acc`, which `--metric scores.acc` names as well."""
    return {_field_name(path): value for path, value in leaves(row)}


def _wanted_keys(options: ReadOptions) -> list[str]:
    return [field_name(name) for name in options.key.split(",")] if options.key else []


def needed_columns(options: ReadOptions) -> list[Column]:
    keys: Sequence[Column] = _wanted_keys(options) or [KEYS]
    return [*keys, field_name(options.metric) if options.metric else SCORES]


def choose_columns(path: Path, names: Collection[str], options: ReadOptions) -> ResultColumns:
    keys = _wanted_keys(options) or _present(KEYS, names)[:1]
    scores = _present(SCORES, names)
    score = field_name(options.metric) if options.metric else next(iter(scores), None)
    for option, typed, chosen in (("--key", options.key, keys), ("--metric", options.metric, [score])):
        if typed and not all(name in names for name in chosen):
            raise NelcraftError(f"{path} has no column `{excerpt(typed, 60)}` for {option}; {_listed(names)}")
    if not keys or not score:
        raise NelcraftError(f"{path}: {how_to_name(options)}; {_listed(names)}")
    others = {role: found[0] for role, usual in _ROLES.items() if (found := _present(usual, set(names) - {score}))}
    own_names = {name: _NESTS.sub("", name) for name in names}
    has_question = "prompt" in others or any(name in QUESTIONS for name in own_names.values())
    asked = tuple(name for name in names if has_question and own_names[name] in (*_PARTS_OF_QUESTION, "prompt_hash"))
    passage = next((name for name in names if names_a_passage(own_names[name])), None)
    categories = tuple(name for name in names if own_names[name] in CATEGORIES)
    other_scores = tuple(name for name in scores if name != score)
    return ResultColumns(tuple(keys), score, other_scores, others, asked, passage, categories)


def how_to_name(options: ReadOptions) -> str:
    needed = [
        *(["the question with --key"] if not options.key else []),
        *(["its score with --metric"] if not options.metric else []),
    ]
    return f"to read it as a table of results, name the column of {' and of '.join(needed)}"


def _present(usual: Sequence[str], names: Collection[str]) -> list[str]:
    return [name for name in usual if name in names]


def _listed(names: Collection[str]) -> str:
    return f"its columns are {some_of(names, 20, 40)}"


def as_score(cell: object) -> float | None:
    """None for an empty cell. Raises ValueError for one that is no score."""
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if cell is None or isinstance(cell, int | float):
        return as_number(cell)
    text = str(cell).strip().lstrip("'").lower().replace("\u2212", "-")
    if text in _BLANK:
        return None
    if text in _WORDS:
        return _WORDS[text]
    number = text.removesuffix("%").strip()
    value = float(number.replace(",", ".") if _DECIMAL_COMMA.fullmatch(number) else number)
    return as_number(value / 100 if text.endswith("%") else value)


def says_nan(text: str) -> bool:
    return text.lower().lstrip("+-") in ("nan", "inf", "infinity")


def as_texts(cells: Sequence[object]) -> list[str]:
    """The same for 7, 7.0 and " 7 ", so that a JSON file pairs with a spreadsheet.

    The cells are cleaned as one text, which is many times faster than one by one.
    """
    if set(map(type, cells)) != {str}:
        cells = ["" if cell is None else str(cell) for cell in cells]
    texts = cast(Sequence[str], cells)
    bare = "".join(texts)
    joined = "\0".join([text.replace("\0", " ") for text in texts] if "\0" in bare else texts)
    clean = unicodedata.normalize("NFC", joined)
    if "  " in bare or not bare.isprintable():
        clean = " ".join(clean.split())
    if " " in clean:
        clean = clean.replace(" \0", "\0").replace("\0 ", "\0").strip(" ")
    if _ZERO_DECIMALS.search(clean):
        clean = _WHOLE_NUMBER.sub(r"\1", f"\0{clean}\0")[1:-1]
    return list(texts) if clean == joined and "\0" not in bare else clean.split("\0")


def count_choices(cell: object) -> int:
    """In a list, in a list that was saved as text, or in a text with `|` between them."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, RecursionError):
            cell = ast.literal_eval(cell)
    return len(cell) if isinstance(cell, list) else str(cell).count("|") + 1


def as_count(text: str) -> int | None:
    """A count is whole, so 1,200 and 1.200 are both 1200."""
    return int(re.sub(r"\D", "", text)) if _COUNT.fullmatch(text) else None
