"""One argument of a Hydra program, read by Hydra's own parser."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

MAX_OVERRIDE_LENGTH = 20_000


class Override(NamedTuple):
    key: str
    value: Any
    is_deletion: bool = False


class OverrideError(Exception):
    """The message never repeats the override, which may hold a secret."""


@cache
def _parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


@lru_cache(maxsize=4096)
def parse_override(word: str) -> Override:
    from hydra.errors import HydraException

    if len(word) > MAX_OVERRIDE_LENGTH:
        raise OverrideError(f"is longer than {MAX_OVERRIDE_LENGTH:,} characters, too long to check")
    try:
        override = _parser().parse_overrides([word])[0]
    except HydraException:
        raise OverrideError(_why_unparsable(word)) from None
    if override.is_sweep_override():
        raise OverrideError("has an unquoted comma, which Hydra reads as a list of values to run in turn")
    return Override(override.key_or_group, override.value(), override.is_delete())


def _why_unparsable(word: str) -> str:
    if "=" not in word:
        return "is not of the form `key=value`, so Hydra refuses it"
    if word.count("[") > word.count("]") or word.count("{") > word.count("}"):
        return "ends inside a bracket, because the shell splits an unquoted value at its spaces"
    return "has a value that Hydra cannot parse after the shell has removed its quotes"
