"""What a reply says: its final answer, its number, its JSON. Nothing here knows the right answer."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

MARK = re.compile(
    r"(\\boxed\s*\{)|(<answer>)|^####(?!\s*(?:final\s+)?answer\b)"
    r"|\banswer(?:\*\*|__)?\s*(?::|\uff1a|is\b:?)|^[#* ]*(?:final )?answer[* ]*$",
    re.IGNORECASE | re.MULTILINE,
)
# Formatting around a marked answer, and the full stop of its sentence.
_WRAPPED = re.compile(
    r"\*\*(.+)\*\*|\*\*(.+)|(.+)\*\*|\*(.+)\*|`(.+)`|\$(.+)\$|\\\((.+)\\\)|\\text(?:bf)?\{(.+)\}|\"(.+)\"|(.+)\."
)
_LONGEST_UNWRAPPING = 8
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>[-+]?)[$€£¥]?(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?)"
    r"(?:/(?P<divisor>[1-9]\d{0,99}))?(?:\s?%)?(?:\s(?P<scale>thousand|million|billion)\b)?",
    re.IGNORECASE,
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_LATEX_LAYOUT = re.compile(r"\\(?:text\w*|mathrm|mathbf|[,!()\[\]]|(?=[$%]))|\^\{?\\circ\}?|\{(?=,\})|(?<=,)\}|\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
# A number is not the answer if it is denied, or is only a part of an expression.
_NOT_THE_VALUE = re.compile(r"(?:\bnot|n't|\bthan)\s+(?:be\s+)?\$?-?\d|\\[a-z]|[√π²³]|\d\s*\^|\^\W*\d.*\d")
_JSON_START = re.compile(r"[{\[]")
# Each number is wrapped, because Python takes true for 1.
_JSON = json.JSONDecoder(parse_int=lambda text: (Decimal(text),), parse_float=lambda text: (Decimal(text),))
_MOST_JSON_STARTS = 200


def visible(reply: str) -> str:
    """Reasoning is not the reply, and reasoning that was cut off has no reply."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()


def normal(text: str, case_sensitive: bool = False) -> str:
    text = unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))
    return text if case_sensitive else text.casefold()


def words(text: str) -> list[str]:
    return re.findall(r"\w+", normal(text))


def marked(reply: str) -> list[str]:
    """The last marked answer: as written, and then with each layer of formatting taken off."""
    marks = list(MARK.finditer(reply))
    if not marks:
        return []
    is_box, is_tag = marks[-1].groups()
    rest = reply[marks[-1].end() :]
    if is_box:
        return unwrapped(_up_to_closing_brace(rest))
    if is_tag:
        return unwrapped(re.split("(?i)</answer>", rest)[0])
    return unwrapped(next((line for line in rest.splitlines() if line.strip("* \t")), ""))


def unwrapped(answer: str) -> list[str]:
    readings = [answer.strip()]
    while len(readings) < _LONGEST_UNWRAPPING and (wrapped := _WRAPPED.fullmatch(readings[-1])):
        readings.append(wrapped[wrapped.lastindex or 0].strip())
    return readings


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for index, char in enumerate(text):
        depth += (char == "{") - (char == "}")
        if depth == 0:
            return text[:index]
    return ""


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    found = _NUMBER.fullmatch(_without_layout(text).strip())
    return _value(found, "") if found else None


def final_number(reply: str, question: str) -> Fraction | None:
    """The number in the marked answer, or else in the last sentence that has one. None if it offers several."""
    answer = _without_layout(next(iter(marked(reply)), ""))
    sentences = [answer] if _NUMBER.search(answer) else _SENTENCE_END.split(_without_layout(reply))
    *earlier, last = [each for each in sentences if _NUMBER.search(each)] or [""]
    if earlier and earlier[-1] != last and _is_listed_after(earlier[-1], last):
        return None
    if len(_values(last, question)) > 1 and re.search(r"(?i)\b(?:or|maybe|perhaps|possibly|between)\b", last):
        return None
    conclusion = re.split(r"(?:=|\bis\b|\bequals\b)(?=\W*\d)", last)[-1]
    if _NOT_THE_VALUE.search(conclusion):
        return None
    if len(values := _values(conclusion, question)) > 1:
        # Working in brackets, and numbers that only repeat the question, are not part of the answer.
        values = _values(re.sub(r"\([^()]*\)", "", conclusion), question)
    if len(values) > 1 and not _is_bare(conclusion):
        values -= _values(question, question)
    return values.pop() if len(values) == 1 else None


def _is_listed_after(before: str, sentence: str) -> bool:
    """Whether the two differ only in their one number, or its label."""
    first, second = ([word for word in words(_NUMBER.sub("", each)) if len(word) > 1] for each in (before, sentence))
    return first == second and "=" not in before + sentence


def _is_bare(text: str) -> bool:
    return set(words(_NUMBER.sub("", text))) <= {"and"}


def _without_layout(text: str) -> str:
    return _LATEX_LAYOUT.sub("", _LATEX_FRACTION.sub(r"\1/\2", text.replace("\u2212", "-")))


def _values(text: str, question: str) -> set[Fraction]:
    return {_value(found, question) for found in _NUMBER.finditer(text)}


def _value(found: re.Match[str], question: str) -> Fraction:
    value = Fraction(Decimal(found["sign"] + found["digits"].replace(",", ""))) / int(found["divisor"] or 1)
    scale = (found["scale"] or "").lower()
    is_the_unit = scale and re.search(rf"(?i)\b(?:in|many) {scale}", question)
    return value * (1 if is_the_unit else _SCALES.get(scale, 1))


def as_json(text: str) -> object:
    """In a form that is equal where the JSON means the same. None for null, and for what is not JSON."""
    try:
        return _JSON.decode(text)
    except (ValueError, RecursionError, ArithmeticError):
        return None


def json_in(text: str) -> Iterator[tuple[object, str]]:
    """The outermost objects and arrays, each with its text. A part of JSON that is broken does not count."""
    at = 0
    for _ in range(_MOST_JSON_STARTS):
        if not (start := _JSON_START.search(text, at)):
            return
        at = start.end()
        with suppress(RecursionError, ArithmeticError):
            try:
                value, at = _JSON.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                at = max(at, error.pos)
            else:
                yield value, text[start.start() : at]
