"""Starting programs so that they end when nelcraft does, and contact no host that the user did not name."""

import functools
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.errors import NelcraftError

_SUPERVISOR = Path(__file__).with_name("supervisor_script.py")

Process = subprocess.Popen[bytes]

# Turns off the telemetry that the launcher, Gym, Ray and model servers send by default.
QUIET_ENVIRONMENT = {
    "NEMO_EVALUATOR_TELEMETRY_LEVEL": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
RAY_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child")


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


@functools.cache
def without_network() -> tuple[str, ...]:
    """A command prefix that cuts a program off from every network; empty where the system has no such means."""
    works = shutil.which("unshare") and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0
    return _UNSHARE if works else ()


def make_quiet_home(folder: Path) -> Path:
    """A home folder for a job. Without this file in it, Ray probes cloud metadata addresses even with telemetry off."""
    folder.mkdir(exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("min_workers: 0\n")
    return folder
