"""Running the launcher, Gym or Ray without letting them reach an outside host."""

import functools
import shutil
import subprocess

# What each of them would otherwise send or look up by default.
QUIET_ENVIRONMENT = {"NEMO_EVALUATOR_TELEMETRY_LEVEL": "0", "RAY_USAGE_STATS_ENABLED": "0"}

_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child")


@functools.cache
def without_network() -> tuple[str, ...]:
    """A command prefix that cuts a program off from every network; empty where the system has no such means."""
    works = shutil.which("unshare") and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0
    return _UNSHARE if works else ()
