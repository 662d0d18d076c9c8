"""Text from a config or a run, made harmless for a terminal."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control characters as escapes, so that they cannot move the cursor or reorder a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
