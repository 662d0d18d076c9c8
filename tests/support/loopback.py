"""Running a job with real networking, where only loopback exists."""

from nelcraft.execute.isolation import without_network


def on_loopback(*command):
    """The command, in network and PID namespaces of its own that end with it."""
    assert without_network(), "these tests need unshare and user namespaces"
    return [*without_network(), "--mount-proc", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]
