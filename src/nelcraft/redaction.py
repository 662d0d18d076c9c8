"""Telling secrets by their name or shape, and keeping them out of what nelcraft prints."""

import os
import re
from collections.abc import Iterable, Mapping

MASK = "[redacted]"
# A shorter value ("dummy", "EMPTY") is a placeholder, and masking it would garble ordinary words.
MIN_SECRET_LENGTH = 8

SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|AKIA[A-Z0-9]{16}|eyJ[\w-]{10,}\.eyJ[\w.-]{20,}"
    r"|(?:sk-|nvapi-|tvly-|glpat-|github_pat_|wandb_v1_|xox[bp]-|AIza)[\w-]{20,})"
)
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s@]+)(?=@)")
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:key|apikey|api_keys|token|secret|password|passwd|pass|pat|credentials?|auth|authorization)"
    r"(?:_?\d+|_for_\w+|_read|_write)?$",
    re.IGNORECASE,
)
# A tokenizer's token, a table's key.
_NOT_A_SECRET = re.compile(
    r"(?:reasoning|think|eos|bos|pad|stop|start|end|per|max|first|use)[_-]token$"
    r"|(?:cache|sort|metric|score|input|output|answer|question|prompt|generation|label|public|task|id|data)[_-]key$"
    r"|(?:first|second|single|one|two|multi)[_-]pass$|^pass(?:_?\d+)?$|application_credentials$",
    re.IGNORECASE,
)


def is_secret_name(name: str) -> bool:
    """Whether a variable or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_A_SECRET.search(name)


def secret_values(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if is_secret_name(name)]


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_secret_name(name)}


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given values, and whatever has the shape of a key or of a URL's password."""
    for secret in sorted([*secrets, *secret_values(os.environ)], key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK)
    return URL_PASSWORD.sub(rf"\1{MASK}", SECRET_SHAPE.sub(MASK, text))
