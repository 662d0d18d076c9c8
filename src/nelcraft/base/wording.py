"""Putting names, counts and a run's own text into a message."""

from collections.abc import Iterable

from nelcraft.base.redaction import redact

# Enough for the longest key to be whole when it is masked, without searching a megabyte of text.
_KEY_ROOM = 4000


def one_line(text: str, length: int = 60) -> str:
    """A name from a run cannot start a line of its own."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def excerpt(text: object, length: int = 160) -> str:
    """Text from a run as part of a message: one short line with no key in it."""
    return one_line(redact(str(text)[: length + _KEY_ROOM]), length)


def shortened(text: str, length: int) -> str:
    """The start and the end of a run's text, with its line breaks and with no key in it."""
    half = length // 2
    if len(text) <= length + 2 * _KEY_ROOM and len(text := redact(text)) <= length:
        return text
    start, end = redact(text[: half + _KEY_ROOM])[:half], redact(text[-half - _KEY_ROOM :])[-half:]
    return f"{start}\n[... {len(text) - 2 * half:,} characters left out ...]\n{end}"


def some_of(names: Iterable[object], shown: int = 3, length: int = 80) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - shown:,} more" if len(distinct) > shown else ""
    return ", ".join(excerpt(name, length) for name in distinct[:shown]) + rest


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min" if seconds >= 100 else f"{seconds:.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: int) -> str:
    unit, name = next((each for each in ((1e9, "GB"), (1e6, "MB")) if count >= each[0]), (1e3, "kB"))
    return f"{count / unit:,.1f} {name}"
