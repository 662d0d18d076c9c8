"""Made-up keys, and the search for them in files and in processes' arguments."""

import base64
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nelcraft.base.documents import Problem
from nelcraft.base.redaction import is_secret_name


class MadeUpKeys:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._in_arguments: dict[str, str] = {}

    def value(self, variable: str) -> str:
        """What the job gets in place of the host's variable. Only those named like secrets are searched for."""
        if not is_secret_name(variable):
            return "made-up"
        return self._values.setdefault(variable, f"rehearsal{secrets.token_hex(12)}")

    def look_at_processes(self) -> None:
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            # A process may end between the listing and the reading.
            with suppress(OSError):
                arguments = command_line.read_bytes()
                for variable, _ in self._found_in(arguments):
                    program = Path(arguments.split(b"\0")[0].decode(errors="replace")).name
                    self._in_arguments.setdefault(variable, program)

    def problems(self, folder: Path) -> list[Problem]:
        """Each key's first sighting among processes, and its first in the folder's files."""
        problems = [
            Problem(
                "key-in-arguments",
                f"{variable} was an argument of `{program}`, which every user of the node can read with ps; "
                "let the program read it from the environment",
            )
            for variable, program in self._in_arguments.items()
        ]
        in_files: dict[str, Problem] = {}
        for path in sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()):
            for variable, line in self._found_in(path.read_bytes()):
                message = f"{variable} was written to a file of the job; `nelcraft lint` shows the usual causes"
                in_files.setdefault(variable, Problem("key-in-file", message, str(path), line))
        return [*problems, *in_files.values()]

    def _found_in(self, content: bytes) -> Iterator[tuple[str, int]]:
        for variable, value in self._values.items():
            offsets = [content.find(form) for form in _forms(value.encode())]
            if found := [offset for offset in offsets if offset >= 0]:
                yield variable, content.count(b"\n", 0, min(found)) + 1


def _forms(key: bytes) -> list[bytes]:
    """The key itself, and its core in base64 at each alignment: the launcher passes configs that way."""
    return [key, *(base64.b64encode(key[shift : shift + 30]) for shift in range(3))]
