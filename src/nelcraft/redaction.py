"""Telling secrets by their name or shape, and keeping them out of what nelcraft prints."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.key_forms import KeyFinder

DEFAULT_ENV_FILE = Path(".env")
MASK = "[redacted]"
# A shorter value ("dummy", "EMPTY") is a placeholder, and masking it would garble ordinary words.
MIN_SECRET_LENGTH = 8

SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|AKIA[A-Z0-9]{16}|eyJ[\w-]{10,}\.eyJ[\w.-]{20,}"
    r"|(?:sk-|nvapi-|tvly-|glpat-|github_pat_|wandb_v1_|xox[bp]-|AIza)[\w-]{20,})"
)
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s@]+)(?=@)")
# A key of no known shape, given away by what stands before it.
LABELLED_KEY = re.compile(
    r"""((?:Bearer |(?:api_key|API_KEY|_TOKEN|_PASSWORD|_SECRET)(?:=|['"]?: )['"]?))"""
    r"(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{20,}"
)
_LIST_MEMBER = re.compile(r"""[^\s,;'"\[\]]+""")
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


_remembered: set[str] = set()


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_A_SECRET.search(name)


def secret_values(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if is_secret_name(name)]


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_secret_name(name)}


def keys_in(value: str) -> set[str]:
    """The keys in a secret variable's value: the value itself and, if it is a list, each member."""
    candidates = {value, *_LIST_MEMBER.findall(value)}
    # SSH_KEY and its kin name a file.
    return {key for key in candidates if len(key) >= MIN_SECRET_LENGTH and not (key[0] == "/" and os.path.lexists(key))}


def remember(secrets: Iterable[str]) -> None:
    """Mask these from now on. The keys in the environment and in ./.env are known without it."""
    _remembered.update(secrets)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask every known key in any form, and whatever looks like a key or a URL's password. Call it before cutting."""
    known = frozenset([*secrets, *_remembered, *_in_environment(), *_in_env_file()])
    pieces, done = [], 0
    for start, end in _finder(known).spans(text):
        pieces += [text[done:start], MASK]
        done = end
    text = SECRET_SHAPE.sub(MASK, "".join(pieces) + text[done:])
    return URL_PASSWORD.sub(rf"\1{MASK}", LABELLED_KEY.sub(rf"\1{MASK}", text))


@functools.lru_cache(maxsize=16)
def _finder(values: frozenset[str]) -> KeyFinder:
    return KeyFinder(key for value in values for key in keys_in(value))


def _in_environment() -> list[str]:
    return [os.environ[name] for name in os.environ if is_secret_name(name)]


def _in_env_file() -> list[str]:
    try:
        status = DEFAULT_ENV_FILE.stat()
    except OSError:
        return []
    return _read_env_file((status.st_ino, status.st_size, status.st_mtime_ns)) if DEFAULT_ENV_FILE.is_file() else []


@functools.lru_cache(maxsize=1)
def _read_env_file(_version: tuple[int, int, int]) -> list[str]:
    from nelcraft.env_file import written_values

    try:
        return [value for name, value in written_values(DEFAULT_ENV_FILE) if is_secret_name(name)]
    except NelcraftError:
        # No job gets its keys from such a file, and a launch says what is wrong with it.
        return []
