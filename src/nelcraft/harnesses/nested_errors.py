"""The innermost cause of an error that several servers have wrapped, each in a message of its own."""

import re

# Gym puts this before the body of each inner server's reply.
_WRAPPER = re.compile(r"Hit an exception in \S+ calling an inner server: ")
_ESCAPES = re.compile(r"""\\+(?=["'])""")
# A quote ends the value only where the next key or the end of the object follows.
_FIELD = re.compile(r"""["'](?:message|detail|error)["']: ?(["'])(?=(.*?)(?:\1\s*(?:,\s*["']\w+["']\s*:|\})|$))""")
_BODY = re.compile(r"""\bb["']|\{\s*["']""")
_LONGEST_ERROR = 20_000


def innermost_cause(error: str) -> str:
    """The start of the outermost message, then the innermost one. An error that is not nested stays as it is."""
    text = _ESCAPES.sub("", " ".join(error[:_LONGEST_ERROR].split()))
    outermost, *inner = _WRAPPER.split(text)
    messages = [match[2] for match in _FIELD.finditer(inner[-1] if inner else text) if match[2]]
    if not inner and not messages:
        return error
    cause = messages[-1] if messages else re.sub(r"""^(?:b?["'])+|["']+$""", "", inner[-1])
    start = _BODY.split(outermost, maxsplit=1)[0].rstrip(" -:=\"'")
    return f"{start}: {cause}" if start else cause
