"""Guessing which name was meant."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


def nearest(name: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower()[:200], by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """A known name that differs only in case, punctuation or a letter or two, so that it is surely the one meant."""
    by_letters = {letters_of(candidate): candidate for candidate in sorted(known)}
    letters = letters_of(name)
    meant = nearest(letters, by_letters, 0.6)
    if meant is None:
        return None
    matching = sum(block.size for block in SequenceMatcher(None, letters, meant).get_matching_blocks())
    changed = max(len(letters), len(meant)) - matching
    return by_letters[meant] if changed <= (len(meant) > 2) + (len(meant) > 11) else None


def letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()[:200])


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message, or an empty string."""
    meant = nearest(name, known)
    return f"; did you mean `{meant}`?" if meant else ""
