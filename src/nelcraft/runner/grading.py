"""A reply is right when it, or its marked final answer, equals the answer. A nearby number is wrong."""

import re
import unicodedata

_MARK = re.compile(
    r"(\\boxed\s*\{)|(<answer>)|^####(?!\s*(?:final\s+)?answer\b)"
    r"|\banswer(?:\*\*|__)?\s*(?::|\uff1a|is\b:?)|^[#* ]*(?:final )?answer[* ]*$",
    re.IGNORECASE | re.MULTILINE,
)
# Formatting around a marked answer, and the full stop of its sentence.
_WRAPPED = re.compile(
    r"\*\*(.+)\*\*|\*\*(.+)|(.+)\*\*|\*(.+)\*|`(.+)`|\$(.+)\$|\\\((.+)\\\)|\\text(?:bf)?\{(.+)\}|\"(.+)\"|(.+)\."
)
_LONGEST_UNWRAPPING = 8


def grade(reply: str, accepted: list[str], *, case_sensitive: bool) -> tuple[bool, str | None]:
    """Whether the reply is right, and the answer that it gives."""

    def normal(text: str) -> str:
        text = unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))
        return text if case_sensitive else text.casefold()

    # Reasoning is not the reply, and reasoning that was cut off has no reply.
    reply = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
    readings = [reply, *_marked(reply)]
    wanted = set(map(normal, accepted))
    right = next((reading for reading in readings if normal(reading) in wanted), None)
    return right is not None, right or readings[-1] or None


def names_all_of(answer: str, letters: list[str], choices: list[str]) -> bool:
    """Whether an answer names each right choice and no other, in any order. A choice's text may follow its letter."""
    for index, text in sorted(enumerate(choices), key=lambda each: -len(each[1])):
        letter = chr(ord("A") + index)
        answer = re.sub(rf"(?i)\b{letter}[.):]\s*{re.escape(text.rstrip('.'))}", f"{letter} ", answer)
    return set(re.sub(r"\band\b|[\W_]", "", answer).upper()) == set(letters)


def _marked(reply: str) -> list[str]:
    """The last marked answer: as written, and then with each layer of formatting taken off."""
    marks = list(_MARK.finditer(reply))
    if not marks:
        return []
    is_box, is_tag = marks[-1].groups()
    rest = reply[marks[-1].end() :]
    if is_box:
        answer = _up_to_closing_brace(rest)
    elif is_tag:
        answer = re.split("(?i)</answer>", rest)[0]
    else:
        answer = next((line for line in rest.splitlines() if line.strip("* \t")), "")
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
