"""What commands' results and stored files have in common: a version, and the shape of a problem."""

from dataclasses import dataclass

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt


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


class UnknownFormatError(NelcraftError):
    """A file's `format` is not one that this release can read."""


def require_known(found: object, latest: int, source: object) -> None:
    """Refuse a file that a later release wrote. `found` is the value of its `format`; None means the first."""
    if found is None:
        return
    if isinstance(found, bool) or not isinstance(found, int) or found < 1:
        raise UnknownFormatError(
            f"{source}: its format must be a whole number such as {latest}, not {excerpt(found)!r}"
        )
    if found > latest:
        raise UnknownFormatError(
            f"{source} has format {found}, but this nelcraft reads only up to format {latest}. "
            "It needs a later nelcraft, so upgrade."
        )
