"""The variables that a submit sees."""

import getpass
import io
import os
import re
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from nelcraft.errors import NelcraftError
from nelcraft.files import read_text

_NAME = re.compile(r"[A-Za-z_][\w.-]*")


def submit_environment(env_file: str | Path | None = None) -> dict[str, str]:
    """The process environment over the .env file, as the launcher reads them. The default, ./.env, may be absent."""
    environment = _read_env_file(env_file) | dict(os.environ)
    # The launcher needs USER, which not every shell sets.
    return environment if "USER" in environment else environment | {"USER": getpass.getuser()}


def _read_env_file(env_file: str | Path | None) -> dict[str, str]:
    path = Path(".env") if env_file is None else Path(env_file).expanduser()
    if env_file is None and not path.is_file():
        return {}
    bindings = list(parse_stream(io.StringIO(read_text(path))))
    for binding in bindings:
        if not _is_readable(binding):
            raise NelcraftError(f"{path}:{_line(binding)}: write this line as NAME=value, with its quotes closed")
    values = resolve_variables(((line.key, line.value) for line in bindings if line.key), override=False)
    return {name: value for name, value in values.items() if value is not None}


def _is_readable(binding: Binding) -> bool:
    if binding.key is None:
        return not binding.error
    # A word alone is most often the rest of a key that was pasted across two lines.
    return bool(_NAME.fullmatch(binding.key)) and binding.value is not None and "\0" not in binding.value


def _line(binding: Binding) -> int:
    """python-dotenv counts from the blank lines before a statement."""
    text = binding.original.string
    return binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
