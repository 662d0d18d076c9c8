"""Finding a known key in text that has escaped it, cut it or masked a part of it."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

# A part of a key counts from this length on. Any such part holds a whole anchor.
_SHORTEST_PART = 12
_ANCHOR = 6
# Servers show a key's first or last characters beside such marks: `sk-ab****wxyz`.
_VISIBLE_END = 4
_MARKS = ("***", "...", "…", "•••", "xxx", "XXX")
# A part without these may be ordinary words, as in a key that someone made up.
_GENERATED = re.compile(r"\d|[a-z][A-Z]|[A-Z]{2}[a-z]")

Span = tuple[int, int]


class KeyFinder:
    def __init__(self, keys: Iterable[str]) -> None:
        # A short piece of a form, with each form that has it and its place there.
        self._anchors: dict[str, list[tuple[str, int]]] = {}
        for form in {form for key in keys for form in _forms(key)}:
            pieces = [(at, _ANCHOR) for at in range(_ANCHOR, len(form) - _ANCHOR + 1, _ANCHOR)]
            for at, length in [(0, _VISIBLE_END), *pieces, (len(form) - _VISIBLE_END, _VISIBLE_END)]:
                self._anchors.setdefault(form[at : at + length], []).append((form, at))

    def spans(self, text: str) -> list[Span]:
        """Where keys and parts of keys stand, in order and without overlap."""
        return merged(span for anchor in self._anchors if anchor in text for span in self._around(anchor, text))

    def _around(self, anchor: str, text: str) -> Iterator[Span]:
        at = text.find(anchor)
        while at >= 0:
            for form, place in self._anchors[anchor]:
                if span := _part_at(text, at, form, place):
                    yield span
            at = text.find(anchor, at + 1)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order and without overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    return joined


def _part_at(text: str, at: int, form: str, place: int) -> Span | None:
    """The longest stretch in which `text` around `at` equals `form` around `place`, if it gives the key away."""
    origin = at - place
    start = end = at
    while start > max(origin, 0) and text[start - 1] == form[start - 1 - origin]:
        start -= 1
    while end < min(origin + len(form), len(text)) and text[end] == form[end - origin]:
        end += 1
    length = end - start
    is_long = length >= _SHORTEST_PART and (4 * length >= 3 * len(form) or _GENERATED.search(text, start, end))
    is_shown_start = start == origin and text.startswith(_MARKS, end)
    is_shown_end = end == origin + len(form) and text.endswith(_MARKS, 0, start)
    return (start, end) if length == len(form) or is_long or is_shown_start or is_shown_end else None


def _forms(key: str) -> set[str]:
    raw = key.encode(errors="surrogateescape")
    in_json = json.dumps(key)[1:-1]
    with_slashes = in_json.replace("/", "\\/")
    in_url = quote(raw, safe="")
    return {
        key,
        in_json,
        with_slashes,
        json.dumps(in_json)[1:-1],
        json.dumps(with_slashes)[1:-1],
        re.sub(r"[^\w-]", lambda match: f"\\u{ord(match[0]):04x}", key),
        repr(key)[1:-1],
        html.escape(key),
        in_url,
        re.sub(r"%..", lambda match: match[0].lower(), in_url),
        quote(raw),
        quote_plus(raw),
        # In base64 a key reads differently for each of the three places at which it can start.
        *(base64.b64encode(raw[skip:]).decode().rstrip("=") for skip in range(3)),
    }
