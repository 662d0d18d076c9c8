"""What the cells of a table mean, whether a program or a spreadsheet wrote them."""

import ast
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from nelcraft.readers.figures import as_number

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
