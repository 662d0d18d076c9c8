"""The innermost cause of an error that several servers have wrapped, each in a message of its own."""

import functools
import re

from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt, one_line

# Gym puts this before the body of each inner server's reply, and answers 500 whatever that server's status was.
_WRAPPER = re.compile(r"Hit an exception in (\S+) calling an inner server: ")
# So only its wording shows that a reply was a 401.
KEY_REFUSED = (
    r"(?i:invalid[_ ](?:x-)?api[_ -]key|incorrect api key|api key not valid|authentication[_ ]?(?:error|failed)"
    r"""|\bunauthori[sz]ed\b|(?:code|status)\\*["']?(?:: ?|=)\\*["']?401\b)"""
)
_EMPTY_REPLY = "an empty error reply from"
_ONLY_PASSED_ON = re.compile(rf"message=\\*'Internal Server Error|^Internal Server Error$|{_EMPTY_REPLY}")
_ESCAPES = re.compile(r"""\\+(?=["'])""")
_LINE_BREAKS = re.compile(r"(?:\\++[nr])++")
# A quote ends the value only where the next key or the end of the object follows.
_FIELD = re.compile(r"""["'](?:message|msg|detail|error)["']: ?(["'])(?=(.*?)(?:\1\s*(?:,\s*["']\w+["']\s*:|\})|$))""")
_PAGE_TITLE = re.compile(r"(<title>)([^<]+)", re.IGNORECASE)
_STATUS = re.compile(r"""(?:Error code|["'](?:code|status|status_code)["']): ?["']?([45]\d\d)\b""")
_BODY = re.compile(r"""\bb["']|[\[{]+\s*["']|<(?:!doctype|html)""", re.IGNORECASE)
_LONGEST_ERROR = 20_000
# The rest of a quotation's room is for the cause.
_LONGEST_START = 60


def innermost_cause(error: str) -> str:
    """The start of the outermost message, then the innermost one. An error that is not nested stays as it is."""
    text = " ".join(_LINE_BREAKS.sub(" ", _ESCAPES.sub("", error[:_LONGEST_ERROR])).split())
    outermost, *layers = _WRAPPER.split(text)
    body = layers[-1] if layers else text
    messages = [match[2] for pattern in (_PAGE_TITLE, _FIELD) for match in pattern.finditer(body) if match[2]]
    if not layers and not messages:
        return error
    cause = messages[-1].strip() if messages else _unquoted(body) or f"{_EMPTY_REPLY} {layers[-2].split('___')[-1]}"
    start = one_line(_BODY.split(outermost, maxsplit=1)[0].rstrip(" -:=\"'("), _LONGEST_START)
    status = "401" if re.search(KEY_REFUSED, body) else next(reversed(_STATUS.findall(body)), "")
    return ": ".join(filter(None, (start, "" if status in start + cause else f"HTTP {status}", cause)))


@functools.lru_cache(maxsize=256)
def short_cause(error: str) -> str:
    """One line with no key in it. Keys are masked first, while their labels still stand."""
    return excerpt(innermost_cause(redact(error[:_LONGEST_ERROR])))


def hides_cause(message: str) -> bool:
    """Whether it says only that another server failed, whose log may say why."""
    return bool(_ONLY_PASSED_ON.search(message))


def _unquoted(body: str) -> str:
    inside = re.sub(r"""^(?:b?["'])+""", "", body).rstrip("\"' ")
    # The exceptions around it close their brackets here.
    while inside.endswith(")") and inside.count(")") > inside.count("("):
        inside = inside[:-1].rstrip("\"' ")
    return inside
