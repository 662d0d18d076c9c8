"""Running a script on a cluster's login host, and copying files to or from it."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact

# Batch mode: a password or host key question fails at once, where it would hang an agent.
_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15")
# Whatever the login shell's start-up files print comes before this line.
_START = "nelcraft: the script starts here"
_SECONDS_OF_SILENCE = 120


class Unreachable(NelcraftError):
    """The host could not be reached, or did not answer in time."""


@dataclass(frozen=True)
class Login:
    """Where the launcher connects: `execution.username` and `execution.hostname`."""

    user: str
    host: str

    def __post_init__(self) -> None:
        if any(not name or name.startswith("-") or name.split() != [name] for name in (self.user, self.host)):
            raise NelcraftError(
                f"{str(self)!r} is not a valid ssh login; check execution.username and execution.hostname"
            )

    def __str__(self) -> str:
        return f"{self.user}@{self.host}"


def run_script(
    login: Login | None, script: str, *arguments: str, timeout: float = 60
) -> subprocess.CompletedProcess[str]:
    """Run a bash script on the login host, or on this machine for None. The script may exit with any status.

    The arguments arrive as `$1`, `$2`, ... They travel on stdin with the script, so that neither the
    login shell nor `ps` sees them. The script's own stdin is empty.
    """
    text = f"echo {_START}; echo {_START} >&2; set -- {shlex.join(arguments)}\n{{\n{script}\n}} </dev/null\n"
    command = [*_SSH, "--", str(login), "bash -s"] if login else ["bash", "-s"]
    try:
        done = _run_program(command, text, timeout)
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{login or 'this machine'} did not answer within {timeout:g} s; try again") from None
    _, started, done.stdout = done.stdout.partition(f"{_START}\n")
    if not started or (login and done.returncode == 255):
        raise Unreachable(
            f"cannot run a command on {login}: {last_words(done.stderr)}\n"
            f"  make {shlex.join(['ssh', str(login), 'true'])!r} work without a prompt: load the key into "
            "ssh-agent, accept the host key, or keep a ControlMaster connection open"
        )
    done.stderr = done.stderr.partition(f"{_START}\n")[2]
    return done


def rsync(remote_folder: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """In `arguments`, `LOGIN:./` stands for `remote_folder`."""
    options = ["--compress", f"--timeout={_SECONDS_OF_SILENCE}", f"--rsh={shlex.join(_SSH)}"]
    # Versions of rsync disagree on how a remote path is quoted; all pass this option on as it is.
    options.append(f"--rsync-path=cd {shlex.quote(remote_folder)} && rsync")
    return _run_program(["rsync", *options, *arguments], "", timeout=None)


def _run_program(command: Sequence[str], stdin: str, timeout: float | None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", errors="surrogateescape", timeout=timeout
        )
    except FileNotFoundError:
        raise Unreachable(f"{command[0]} is not installed on this machine; install it") from None


def last_words(stderr: str) -> str:
    """The end of a program's error output, on one line and safe to print."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip() and line != _START]
    return redact("; ".join(lines[-3:])) or "no message"
