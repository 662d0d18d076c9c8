"""A study: one baseline, its candidates, the benchmarks and the rule for passing, with a record of the jobs so far."""

import re
from pathlib import Path

_STUDY_KEY = re.compile(rb"""^(?:\xef\xbb\xbf)?["']?(?:baseline|candidates)["']?\s*:""", re.MULTILINE)
_CONFIG_KEY = re.compile(rb"^(?:evaluation|defaults)\s*:", re.MULTILINE)
_BYTES_SEARCHED = 200_000


def is_study(given: str | Path) -> bool:
    """Whether this is a study file. Every command asks, so it parses nothing and imports nothing."""
    path = Path(given)
    if path.suffix not in (".yaml", ".yml"):
        return False
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            text = file.read(_BYTES_SEARCHED)
    except OSError:
        return False
    return bool(_STUDY_KEY.search(text)) and not _CONFIG_KEY.search(text)
