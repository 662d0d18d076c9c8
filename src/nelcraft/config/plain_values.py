"""Which names, paths and URLs survive the way to the job. `new` refuses the others, and `lint` reports them.

The launcher pastes them unquoted into a batch script, a comma-separated mount list and double-quoted assignments, and
Jinja renders them again. No escaping survives all of these.
"""

import unicodedata
from typing import Literal
from urllib.parse import urlsplit

# What follows an endpoint's base URL in a chat request.
CHAT_ROUTE = "/chat/completions"

# A word is an account, a partition, a host or a parser. A name is a model's or an image's.
PlainKind = Literal["word", "name", "path", "local path", "url"]
# The account and the partition of a config for this machine. `launch --here` quotes paths, so it allows more in them.
NO_CLUSTER = "unused"

_PUNCTUATION: dict[PlainKind, str] = {
    "word": "._@+-",
    "name": "._@+-/:#=",
    "path": "._@+-/=~",
    "local path": "._@+-/=~ ()&,'",
    "url": "._-/:%@+~",
}


def unfit_characters(text: str, kind: PlainKind) -> list[str]:
    # Letters, digits, and the accents that macOS stores apart from their letter.
    unfit = [char for char in text if char not in _PUNCTUATION[kind] and unicodedata.category(char)[0] not in "LMN"]
    return list(dict.fromkeys([text[0], *unfit] if text.startswith(("#", "-")) else unfit))


def url_problem(url: str) -> str | None:
    """For a URL with no unfit characters."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return "must start with http:// or https:// and name a host"
    return None if parts.username is None else "holds a login, which would be saved with the run; keys go in .env"
