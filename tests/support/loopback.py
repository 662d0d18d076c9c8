"""Running a job with real networking, where only loopback exists."""

import sys
from pathlib import Path

from nelcraft.execute.isolation import without_network


def on_loopback(*command):
    """The command, in network and PID namespaces of its own that end with it."""
    assert without_network(), "these tests need unshare and user namespaces"
    return [*without_network(), "--mount-proc", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]


def observed_on_loopback(report, *command):
    """The same, and afterwards the JSON file `report` lists under "outside" every other address that it tried."""
    return on_loopback(sys.executable, Path(__file__).with_name("connections.py"), report, *command)
