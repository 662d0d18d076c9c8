"""Reading the .env file in which users keep their keys."""

import io
import re
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text

_NAME = re.compile(r"[A-Za-z_][\w.-]*")


def read_variables(path: Path) -> dict[str, str]:
    """The file's variables as the launcher reads them. A line that it would skip is an error."""
    bindings = _bindings(path)
    for binding in bindings:
        if not _is_readable(binding):
            raise NelcraftError(f"{path}:{_line(binding)}: write this line as NAME=value, with its quotes closed")
    values = resolve_variables(((line.key, line.value) for line in bindings if line.key), override=False)
    return {name: value for name, value in values.items() if value is not None}


def written_values(path: Path) -> list[tuple[str, str]]:
    """Every name and value that can be made out, also in a file with a faulty line or a name that is set twice."""
    return [(line.key, line.value) for line in _bindings(path) if line.key and line.value]


def _bindings(path: Path) -> list[Binding]:
    return list(parse_stream(io.StringIO(read_text(path))))


def _is_readable(binding: Binding) -> bool:
    if binding.key is None:
        return not binding.error
    # A word alone is most often the rest of a key that was pasted across two lines.
    return bool(_NAME.fullmatch(binding.key)) and binding.value is not None and "\0" not in binding.value


def _line(binding: Binding) -> int:
    """python-dotenv counts from the blank lines before a statement."""
    text = binding.original.string
    return binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
