"""Which names, paths and URLs survive the way to the job. `new` refuses the others, and `lint` reports them.

The launcher pastes them unquoted into a batch script, a comma-separated mount list and double-quoted assignments, and
Jinja renders them again. No escaping survives all of these.
"""

import re
import unicodedata
from typing import Literal
from urllib.parse import urlsplit

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import SECRET_SHAPE

# What follows an endpoint's base URL in a chat request.
CHAT_ROUTE = "/chat/completions"

# A word is an account, a partition, a host or a parser. A name is a model's or an image's.
PlainKind = Literal["word", "name", "path", "local path", "url"]
# The account and the partition of a config for this machine. `launch --here` quotes paths, so it allows more in them.
NO_CLUSTER = "unused"
_SITE_NAME = re.compile(r"\w\.\w")

_PUNCTUATION: dict[PlainKind, str] = {
    "word": "._@+-",
    "name": "._@+-/:#=",
    "path": "._@+-/=~",
    "local path": "._@+-/=~ ()&,'",
    "url": "._-/:%@+~",
}
_PLACEHOLDER = re.compile(r"\?\?\?|<[\w -]+>")
_UNQUOTED = "the launcher pastes it unquoted into a shell script"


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


class Inputs:
    """Collects all that is missing or refused for one message.

    Each check returns the value as the config takes it, or a stand-in after noting what is wrong.
    """

    def __init__(self) -> None:
        self._missing: list[str] = []
        self._refused: list[str] = []

    def miss(self, label: str) -> None:
        self._missing.append(label)

    def refuse(self, label: str, reason: str) -> None:
        self._refused.append(f"{label}: {reason}")

    def settle(self, outcome: str = "nothing was written", *, has_site: bool = True) -> None:
        """Raise one error for everything noted so far."""
        sections = [("missing values", self._missing), ("refused values", self._refused)]
        parts = ["\n  ".join([f"{title}:", *dict.fromkeys(lines)]) for title, lines in sections if lines]
        if parts:
            advice = "next: run again with these corrected"
            if has_site and any(_SITE_NAME.search(line) for line in (*self._missing, *self._refused)):
                advice += ". A name with a dot goes in site.yaml, or in --set NAME=VALUE"
            raise NelcraftError("\n".join([outcome, *parts, advice]))

    def word(self, label: str, value: object) -> str:
        """An account, a partition, a host or a parser."""
        return self._admit(label, value, "word", _UNQUOTED)

    def name(self, label: str, value: object) -> str:
        """A model or an image."""
        return self._admit(label, value, "name", f"{_UNQUOTED}; choose a simpler name")

    def path(self, label: str, value: object, *, here: bool = False) -> str:
        """A folder or a file on the machine that runs the job."""
        reason = "it is used in shell commands" if here else _UNQUOTED
        kind: PlainKind = "local path" if here else "path"
        path = self._admit(label, value, kind, f"{reason}; rename it, or make a link with a simpler path")
        if path and not path.startswith("/"):
            self.refuse(label, f"give the absolute path that {path} has on the machine that runs the job")
        return path.rstrip("/") or path

    def url(self, label: str, value: object) -> str:
        url = self._admit(label, value, "url", "a URL may not have a query string; keys go in .env")
        if url and (problem := url_problem(url)):
            self.refuse(label, problem)
        return url.rstrip("/")

    def text(self, label: str, value: str) -> str:
        """Free text that no shell reads."""
        if "${" in value or not value.isprintable():
            self.refuse(label, "may not contain a line break, a control character, or `${`, which the launcher expands")
        return value if self._is_given(label, value) else ""

    def _is_given(self, label: str, value: object) -> bool:
        if value in (None, "") or _PLACEHOLDER.search(str(value)):
            self.miss(label)
        elif SECRET_SHAPE.search(str(value)):
            self.refuse(label, "looks like a key; keys go in .env")
        else:
            return True
        return False

    def _admit(self, label: str, value: object, kind: PlainKind, reason: str) -> str:
        if not self._is_given(label, value):
            return ""
        text = str(value)
        if unfit := unfit_characters(text, kind):
            self.refuse(label, f"contains {', '.join(map(repr, unfit))}, but {reason}")
            return ""
        return text
