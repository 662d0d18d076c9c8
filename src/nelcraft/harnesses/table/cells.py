"""What the cells of a table mean, whether a program or a spreadsheet wrote them."""

import re
import unicodedata

from nelcraft.harnesses.figures import as_number

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "pass", "passed", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed", "falsch", "faux", "falso"), 0.0),
}
_BLANK = ("", "-", "nan", "na", "n/a", "none", "null", "#n/a")
# In 1,234 the comma could also separate thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:0,\d+|\d+,(?!\d{3}$)\d+)(?:e[-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]00?")
_COUNT = re.compile(r"\d{1,12}|\d{1,3}(?:[,. ']\d{3}){1,3}")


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


def as_text(cell: object) -> str:
    """The same for 7, 7.0 and " 7 ", so that a JSON file pairs with a spreadsheet."""
    text = " ".join(unicodedata.normalize("NFC", "" if cell is None else str(cell)).split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def as_count(text: str) -> int | None:
    """A count is whole, so 1,200 and 1.200 are both 1200."""
    return int(re.sub(r"\D", "", text)) if _COUNT.fullmatch(text) else None
