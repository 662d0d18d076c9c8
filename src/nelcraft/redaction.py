"""Telling secrets by their name or shape, and keeping them out of what nelcraft prints."""

import re
from collections.abc import Iterable

MASK = "[redacted]"
# A shorter value ("dummy", "EMPTY") is a placeholder, and masking it would garble ordinary words.
MIN_SECRET_LENGTH = 8

SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|(?:sk-|nvapi-|tvly-|glpat-)[\w-]{20,}|AKIA[A-Z0-9]{16})"
)
_SECRET_NAME = re.compile(r"(?:^|[_.-])(?:key|apikey|token|secret|password|passwd|credentials?)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)")


def is_secret_name(name: str) -> bool:
    """Whether a variable or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name))


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given values, and whatever has the shape of a key or of a URL's password."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}", SECRET_SHAPE.sub(MASK, text))
