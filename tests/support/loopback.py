"""Running a job with real networking, where only loopback exists."""

import sys
from pathlib import Path

from nelcraft.machine.processes import without_network

# A signal to a process group crosses PID namespaces, so without a session of its own `kill 0` would reach pytest.
# Ctrl-C then misses the command, which instead ends with its parent.
OWN_SESSION = ("setsid", "--wait", "setpriv", "--pdeathsig", "KILL")


def on_loopback(*command):
    """The command, in a session and in network and PID namespaces of its own, which end with it."""
    assert without_network(), "these tests need unshare and user namespaces"
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]
    return [*OWN_SESSION, *without_network(), "--mount-proc", *inside]


def observed_on_loopback(report, *command):
    """The same, and afterwards the JSON file `report` lists under "outside" every other address that it tried."""
    return on_loopback(sys.executable, Path(__file__).with_name("connections.py"), report, *command)
