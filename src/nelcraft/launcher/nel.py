"""Calling the pinned launcher."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import redact, secret_values
from nelcraft.machine.container import BindMount
from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT, without_network

_SCRIPT = Path(__file__).with_name("nel_script.py")
# The user has chosen this config and nelcraft has linted it, which is what these two switches ask about.
_TRUST = {"NEMO_EVALUATOR_TRUST_PRE_CMD": "1", "NEMO_EVALUATOR_TRUST_UNLISTED_TASKS": "1"}
_PLAIN = {"NEMO_EVALUATOR_DISABLE_COLOR": "1"}
_INVOCATION_ID = re.compile(r"Invocation ID: ([0-9a-f]+)")
_FINAL_ERROR = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE | re.DOTALL)
_MOST_ERROR_LINES = 12


class LauncherRefusal(NelcraftError):
    """The launcher turned the config down, or could not submit it."""


@dataclass(frozen=True)
class JobDescription:
    """What the launcher would start for the config's first job."""

    task: str
    model: str
    command: str
    # Each value keeps its prefix: host:, lit: or runtime:.
    variables: Mapping[str, str]
    server_variables: Mapping[str, str]
    config: Mapping[str, Any]

    @property
    def mounts(self) -> list[BindMount]:
        mounts = []
        for source, setting in (self.config["execution"].get("mounts", {}).get("evaluation") or {}).items():
            target, _, flags = setting.partition(":")
            mounts.append(BindMount(Path(source).absolute(), target, writable="ro" not in flags.split("+")))
        return mounts


def dry_run(config: Path, overrides: Sequence[str], environment: Mapping[str, str], progress: Progress) -> None:
    _run(config, overrides, environment, progress, dry=True)


def submit(
    config: Path,
    overrides: Sequence[str],
    environment: Mapping[str, str],
    progress: Progress,
    locks: Sequence[int] = (),
) -> str:
    """The invocation id of the submitted run. The launcher holds the file descriptors in `locks` until it ends."""
    printed = _run(config, overrides, environment, progress, dry=False, locks=locks)
    found = _INVOCATION_ID.search(printed)
    if found is None:
        raise LauncherRefusal("the launcher printed no invocation id; look for the job with `squeue` before you retry")
    return found[1]


def describe_job(
    config: Path,
    overrides: Sequence[str],
    environment: Mapping[str, str],
    progress: Progress,
    *,
    results: str = "/results",
    port: int = 0,
) -> JobDescription:
    """`results` is where the job finds its artifacts folder. A `port` other than 0 replaces the model server's."""
    arguments = ["describe", str(config.absolute()), results, str(port), *overrides]
    printed = _call(arguments, environment, progress, offline=True)
    return JobDescription(**json.loads(printed.splitlines()[-1]))


def _run(
    config: Path,
    overrides: Sequence[str],
    environment: Mapping[str, str],
    progress: Progress,
    *,
    dry: bool,
    locks: Sequence[int] = (),
) -> str:
    options = [word for override in overrides for word in ("-o", override)] + ["--dry-run"] * dry
    # Left to read a .env itself, the launcher logs the last characters of each key.
    with tempfile.NamedTemporaryFile(suffix=".env") as no_variables:
        arguments = ["run", "--config", str(config.absolute()), "--env-file", no_variables.name, *options]
        return _call(arguments, environment, progress, offline=dry, locks=locks)


def _call(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    progress: Progress,
    *,
    offline: bool,
    locks: Sequence[int] = (),
) -> str:
    python = launcher_environment(progress) / "bin" / "python"
    done = subprocess.run(
        [*(without_network() if offline else ()), python, "-I", "-X", "utf8", _SCRIPT, *arguments],
        env={**QUIET_ENVIRONMENT, **environment, **_TRUST, **_PLAIN},
        stdin=subprocess.DEVNULL,
        pass_fds=locks,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        # The launcher's .secrets.env takes its mode from here, on the cluster too.
        umask=0o077,
    )
    if done.returncode:
        secrets = secret_values(environment)
        raise LauncherRefusal(f"the launcher failed: {_cause(done.stderr, secrets)}")
    return done.stdout


def _cause(stderr: str, secrets: Iterable[str]) -> str:
    last_traceback = stderr.rpartition("Traceback (most recent call last)")[2]
    error = _FINAL_ERROR.search(last_traceback)
    lines = error[0].splitlines()[:_MOST_ERROR_LINES] if error else stderr.splitlines()[-_MOST_ERROR_LINES:]
    return redact("\n  ".join(lines).strip(), secrets)


def variable_values(variables: Mapping[str, str], from_host: Callable[[str], str]) -> dict[str, str]:
    """Of a JobDescription's variables."""
    values = {}
    for name, setting in variables.items():
        prefix, _, value = setting.partition(":")
        values[name] = value if prefix == "lit" else from_host(value)
    return values
