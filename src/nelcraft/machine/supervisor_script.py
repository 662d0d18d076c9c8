"""Run a command, and end every process that it started, even if nelcraft is killed first.

nelcraft holds the other end of standard input, so the kernel closes it however nelcraft ends. As a "subreaper", this
process adopts the command's orphans, so a worker that leaves its session or its parent is still found.

Usage: supervisor_script.py STATUS_FILE SCRATCH_FOLDER COMMAND...    (either of the first two may be empty)
The first line of standard input is the command's environment, as JSON.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 3
_STOPPED = 128 + signal.SIGTERM
_NOT_FOUND = 127


def read_status(folder: Path) -> tuple[int, list[int]]:
    """A process's parent as /proc numbers it, and its own id in each PID namespace from that of /proc inwards."""
    lines = (line.partition(b":") for line in (folder / "status").read_bytes().split(b"\n"))
    fields = {name: value for name, _, value in lines}
    return int(fields[b"PPid"]), [int(number) for number in fields.get(b"NSpid", fields[b"Pid"]).split()]


def descendants() -> list[int]:
    """Their ids as `kill` takes them. In a PID namespace that kept the outer /proc, /proc's own ids name others."""
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, KeyError):
            parent, ids = read_status(folder)
            children[parent].append(ids)
    _, own = read_status(Path("/proc/self"))
    found = list(children[own[0]])
    for ids in found:
        found += children[ids[0]]
    # A process that has just ended shows the id 0, which to `kill` means our whole group.
    return [number for ids in found for number in ids[len(own) - 1 : len(own)] if number > 0]


def signal_all(number: int) -> None:
    for process in descendants():
        with contextlib.suppress(OSError):
            os.kill(process, number)


def reap(statuses: dict[int, int]) -> bool:
    """Note the exit status of each child that has ended. Returns whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            statuses[ended[0]] = code if code >= 0 else 128 - code
    except ChildProcessError:
        return False
    return True


def end_all() -> None:
    signal_all(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while reap({}):
        if time.monotonic() > deadline:
            signal_all(signal.SIGKILL)
        time.sleep(0.02)


def run(command: list[str], environment: dict[str, str]) -> int:
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: stop_signals.append(received))
    # The command inherits neither our standard input nor the locks that we hold for nelcraft.
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, descriptor <= 2)
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    program = shutil.which(command[0], path=environment.get("PATH")) or command[0]
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        # A group of its own, so that a command which kills its group leaves us to clean up.
        child = os.posix_spawn(program, command, environment, file_actions=no_input, setsigdef=defaults, setpgroup=0)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND
    statuses: dict[int, int] = {}
    while child not in statuses:
        if stop_signals or select.select([sys.stdin], [], [], 0.1)[0]:
            return _STOPPED
        reap(statuses)
    return statuses[child]


def main(status_file: str, scratch: str, *command: str) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    status = run(list(command), json.loads(sys.stdin.buffer.readline()))
    end_all()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    if status_file:
        Path(status_file).write_text(f"{status}\n")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
