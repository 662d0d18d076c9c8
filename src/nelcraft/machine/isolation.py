"""Keeping the launcher, Gym, Ray and model servers from contacting hosts that the user did not name."""

import functools
import shutil
import subprocess
from pathlib import Path

# Turns off the telemetry that each of them sends by default.
QUIET_ENVIRONMENT = {
    "NEMO_EVALUATOR_TELEMETRY_LEVEL": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
RAY_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child")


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
