"""What the results of all commands have in common."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Document:
    """A command's result. Its fields are the keys of its JSON form."""

    schema_version: int = 1


@dataclass(frozen=True)
class Problem:
    """Something wrong with a run: a stable code, and a message with the cause and the next step."""

    code: str
    message: str
    file: str | None = None
    line: int | None = None
