"""How a long-running function tells its caller what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]


class Count(str):
    """A progress message that also says how much is done, so that a terminal can draw it as a bar."""

    done: int
    total: int

    @classmethod
    def of(cls, done: int, total: int, text: str) -> "Count":
        count = cls(text)
        count.done, count.total = done, total
        return count


class Notice(str):
    """A progress message that the user must not miss. It is shown once, and stays on the screen."""


def silent(message: str) -> None:
    """The default for callers that want no progress."""
