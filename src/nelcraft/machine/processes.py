"""Starting a long-running program so that it, and all that it starts, ends when nelcraft does."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.errors import NelcraftError

_SUPERVISOR = Path(__file__).with_name("supervisor_script.py")

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    # Its whole environment.
    environment: Mapping[str, str]
    # A temporary folder. The command starts in it, and it is deleted when the command ends.
    scratch: Path | None = None


def require_linux() -> None:
    if sys.platform != "linux":
        raise NelcraftError("running a job or a model server on this machine needs Linux; use a Linux machine for it")


@contextmanager
def started(
    command: Command, log: Path, *, status_file: Path | None = None, locks: Sequence[int] = ()
) -> Iterator[Process]:
    """Start a command. Leaving the block ends it and all its descendants, and so does any end of this process.

    When the last of them has ended, `status_file` gets the exit status (143 if the command was stopped) and the
    file descriptors in `locks` are closed.
    """
    require_linux()
    with log.open("wb") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-IS", _SUPERVISOR, status_file or "", command.scratch or "", *command.arguments],
            cwd=command.scratch,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=locks,
            # Ctrl-C then reaches only nelcraft, which stops the job before its server.
            start_new_session=True,
        )
    try:
        # The supervisor keeps our environment, which this Python may need in order to start.
        assert supervisor.stdin
        supervisor.stdin.write(json.dumps(dict(command.environment)).encode() + b"\n")
        supervisor.stdin.flush()
        yield supervisor
    finally:
        supervisor.communicate()
