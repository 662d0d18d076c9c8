"""A task's choices and its key, from the many ways in which files write them."""

import json
import math
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields, field_at
from nelcraft.readers.content import content_id
from nelcraft.tasks.requests import structured

AS_WRITTEN, ANY_OF = "answer-as-written", "answer-any-of"
FIRST_INDEX = {"index-from-0": 0, "index-from-1": 1}
# The ways to read an answer column that a user can ask for.
READINGS = (AS_WRITTEN, ANY_OF, *FIRST_INDEX)
_LETTERS = string.ascii_uppercase
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|VALUE!|REF!|DIV/0!|N/A|NUM!|#+)")
_LAST_LINE = re.compile(
    r"(?:^|\s)####[ \t]*(\S[^\n]*)\Z"
    r"|[.\n]\s*(?:(?:so|thus|therefore),? )?(?:the )?(?:final )?answer(?: is:?|:) +(.+?)\.?\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Choices:
    by_letter: dict[str, str]
    # The right letters, where the file marks them among the choices.
    right: list[str] = field(default_factory=list)
    # From the file's own labels, such as 1 to 4, to ours.
    letters: dict[str, str] = field(default_factory=dict)


def is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


def text_of(value: object, name: str) -> str:
    if is_blank(value):
        raise ValueError(f"the task has no `{name}`; fill it in or remove the task")
    if isinstance(value, dict | list | bytes):
        raise ValueError(f"`{name}` must be text or a number")
    text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
    # A spreadsheet keeps leading zeros with ="007".
    text = quoted[1] if (quoted := re.fullmatch(r'="([^"]+)"', text)) else text
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise ValueError(f"`{name}` is the spreadsheet error {text}; format the cell as text and type it again")
    return text


def whole_number(value: object) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"(-?\d{1,9})(?:\.0+)?", str(value).strip())) else None


def final_answer(text: str) -> str | None:
    """The result that a worked solution marks."""
    if (start := text.rfind("\\boxed")) >= 0:
        rest, depth = text[start:].removeprefix("\\boxed").lstrip(), 0
        if not rest.startswith("{"):
            return re.split(r"[$\s]", rest)[0] or None
        for brace in re.finditer(r"\\.|[{}]", rest):
            if not (depth := depth + (brace[0] == "{") - (brace[0] == "}")):
                return rest[1 : brace.start()].strip() or None
    if not (found := _LAST_LINE.search(text.strip())):
        return None
    result = found[1] or found[2]
    return result.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", result) else result


def listed_answers(value: Any, name: str, *, is_cell: bool, as_written: bool) -> list[str]:
    """All that one value of an answer column lists. A table has no lists, so it holds them as text."""
    if is_cell and not as_written:
        found = structured(value)
        # [1, 2] is as likely to be an interval or a sorted list.
        is_list = isinstance(found, list) and found and all(isinstance(each, str) for each in found)
        value = found if is_list or _spans(found) is not None else value
    if not as_written and (spans := _spans(value)) is not None:
        value = spans
    if isinstance(value, str) and name == "correct_answers" and not as_written:
        value = value.split(";")
    items = value if isinstance(value, list) else [value]
    if not is_blank(value) and any(isinstance(each, dict | list) for each in ([value] if as_written else items)):
        return [json.dumps(value, ensure_ascii=False, default=str)]
    texts = [text_of(each, name) for each in items if not is_blank(each)]
    return texts if as_written else [final_answer(text) or text for text in texts]


def _spans(value: Any) -> list[Any] | None:
    """The accepted answers, in the shapes of SQuAD and TriviaQA."""
    if isinstance(value, dict) and {"text", "answer_start"} <= value.keys():
        return value["text"] if isinstance(value["text"], list) else [value["text"]]
    if isinstance(value, dict) and {"value", "aliases"} <= value.keys():
        return [value["value"], *(value["aliases"] or ())]
    if isinstance(value, list) and value and all(field_at(each, "answer_start") is not None for each in value):
        return [each.get("text") for each in value]
    return None


def read_choices(fields: Fields, names: Sequence[str]) -> Choices:
    """They are a list, a map, one cell with `|` or line breaks, or a column each."""
    given: Any = [fields.get(name) for name in names]
    while given and is_blank(given[-1]):
        given.pop()
    if len(names) == 1 and given:
        given = _split(given[0].strip()) if isinstance(given[0], str) else given[0]
    labels: Any = ()
    if isinstance(given, list) and given and all(field_at(each, "text") is not None for each in given):
        given = {"text": [each["text"] for each in given], "label": [each.get("label") for each in given]}
    if isinstance(given, dict):
        if isinstance(given.get("labels"), list) and isinstance(given.get("choices"), list):
            return mixed(dict(zip(given["choices"], given["labels"], strict=True)))
        if names[0] == "target_scores":
            return mixed(given)
        if isinstance(given.get("text"), list):
            given, labels = given["text"], given.get("label") or ()
        elif [str(key).upper() for key in given] == list(_LETTERS[: len(given)]):
            given = list(given.values())
        else:
            raise ValueError(f"`{names[0]}` must be a list, or a map from the letters A, B and so on")
    return Choices(_lettered(given), letters=dict(zip(map(str, labels), _LETTERS, strict=False)))


def mixed(scores: dict[Any, Any]) -> Choices:
    """Such files put the right choice first, so a model that always says A would be right. The order is repeatable."""
    order = sorted(scores, key=lambda text: content_id(text, *scores))
    return Choices(
        _lettered(order), [letter for letter, text in zip(_LETTERS, order, strict=False) if scores[text] == 1]
    )


def _lettered(given: Any) -> dict[str, str]:
    if not isinstance(given, list) or (given and not 2 <= len(given) <= len(_LETTERS)):
        raise ValueError("`choices` must list 2 to 26 choices; in one cell, separate them with |")
    choices = {letter: text_of(item, "choice") for letter, item in zip(_LETTERS, given, strict=False)}
    unlabelled = {letter: re.sub(rf"(?i)^\(?{letter}[.):]\s+", "", text) for letter, text in choices.items()}
    return unlabelled if all(unlabelled[letter] != text for letter, text in choices.items()) else choices


def _split(cell: str) -> Any:
    if cell.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell, parse_float=str)
        if not isinstance(found := structured(cell), str):
            return found
        if "|" not in cell:
            raise ValueError("`choices` is not a JSON list; use double quotes, or separate them with |")
    return [choice for choice in cell.split("\n" if "\n" in cell else "|") if choice.strip()]


def readings_of_numbers(keys: Sequence[tuple[str, Choices]]) -> list[str]:
    """The readings that fit all of a file's keys, if those are numbers. One row alone seldom shows which is meant."""
    numbers = [whole_number(answer) for answer, _ in keys]
    if not keys or None in numbers or all(answer in choices.letters for answer, choices in keys):
        return []
    fitting: dict[tuple[str, ...], str] = {}
    for reading in (AS_WRITTEN, *FIRST_INDEX):
        with suppress(ValueError):
            fitting.setdefault(tuple(_letter(answer, choices, reading) for answer, choices in keys), reading)
    # If none fits, the likeliest one finds the row to blame.
    return list(fitting.values()) or ["index-from-0"] * (0 in numbers)


def right_letters(answers: Sequence[str], choices: Choices, reading: str | None) -> list[str]:
    try:
        letters = [_letter(answer, choices, reading) for answer in answers]
    except ValueError:
        # Several letters in one cell: AC, or A, C.
        if len(answers) > 1 or not re.fullmatch(r"[A-Z](?:(?:[ ,;|&]|and)*[A-Z])+", answers[0]):
            raise
        letters = re.findall("[A-Z]", answers[0])
        if (letters != sorted(set(letters)) and answers[0].isalpha()) or not set(letters) <= choices.by_letter.keys():
            raise
    if reading in FIRST_INDEX and len(set(letters)) < len(letters):
        raise ValueError("the answer lists a position twice; list the letters of the right choices")
    return list(dict.fromkeys(letters))


def _letter(answer: str, choices: Choices, reading: str | None) -> str:
    texts, number = choices.by_letter, whole_number(answer)
    if reading in FIRST_INDEX:
        if number is None or not 0 <= number - FIRST_INDEX[reading] < len(texts):
            raise ValueError(f"the answer `{excerpt(answer, 40)}` is not a choice's {reading.replace('-', ' ')}")
        return _LETTERS[number - FIRST_INDEX[reading]]
    if choices.letters.get(answer) in texts:
        return choices.letters[answer]
    by_text = [letter for letter, text in texts.items() if text == answer]
    by_text = by_text or [letter for letter, text in texts.items() if text.casefold() == answer.casefold()]
    by_text = by_text or [
        letter for letter, text in texts.items() if number is not None and whole_number(text) == number
    ]
    by_letter = [
        letter
        for letter, text in texts.items()
        if re.match(rf"\(?{letter}(?:[.):]|$)", answer, re.IGNORECASE)
        and answer.lstrip("(")[2:].strip().casefold() in ("", text.casefold())
    ]
    letters = sorted({*by_text, *by_letter})
    if len(letters) != 1:
        problem = f"could mean choice {' or '.join(letters)}" if letters else "is none of the choices"
        example = f"{(letters or ['A'])[0]}. {excerpt(texts[(letters or ['A'])[0]], 30)}"
        raise ValueError(f"the answer `{excerpt(answer, 40)}` {problem}; write it like `{example}`")
    return letters[0]


def forms_of_choice(letter: str, choices: dict[str, str]) -> list[str]:
    """The ways to write a choice, with its letter first."""
    text, labels = choices[letter], [f"{letter}.", f"{letter})", f"({letter})"]
    others = [other.casefold() for key, other in choices.items() if key != letter]
    is_distinct = text.upper() not in choices and text.casefold() not in others
    return [letter, *labels, *(f"{label} {text}" for label in labels), *[text] * is_distinct]
