"""How a long-running function tells its caller what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(message: str) -> None:
    """The default for callers that want no progress."""
