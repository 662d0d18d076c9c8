"""One probe's result, and the host that every probe is given, with its variables."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from nelcraft.base.redaction import is_secret_name
from nelcraft.config.launcher import Deployment, JobConfig, LauncherConfig
from nelcraft.config.variables import is_sendable
from nelcraft.launcher.ssh import Login

# The launcher writes each value between double quotes in a file that bash reads, and escapes nothing.
_CORRUPTED = re.compile(r'[$"\\`]')


@dataclass(frozen=True)
class Probe:
    """`name` is the kind of probe, and `target` what it looked at. A failure's message gives cause and fix."""

    name: str
    target: str
    status: Literal["passed", "failed", "skipped"]
    message: str


@dataclass(frozen=True)
class Subject:
    """What a probe looks at."""

    name: str
    target: str

    def passed(self, message: str) -> Probe:
        return Probe(self.name, self.target, "passed", message)

    def failed(self, message: str) -> Probe:
        return Probe(self.name, self.target, "failed", message)

    def skipped(self, reason: str) -> Probe:
        return Probe(self.name, self.target, "skipped", reason)


@dataclass(frozen=True)
class Step:
    """Work that waits on a host, and gives one probe for each of its subjects."""

    subjects: list[Subject]
    run: Callable[[], list[Probe]]
    # Any that it contacts besides the job's own.
    hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Host:
    """Where a job will run."""

    environment: Mapping[str, str]
    # The job runs on this machine, as with `launch --here`.
    here: bool
    # Where the job's files are. None: on this machine.
    login: Login | None
    timeout: float


@dataclass(frozen=True)
class ConfigOnHost(Host):
    config: LauncherConfig

    def variable(self, owner: JobConfig | Deployment, name: str) -> str | None:
        """Its value in the owner's container. None if it has none, or only the running job knows it."""
        declared = owner.env_vars.get(name)
        if declared is None or declared.prefix not in ("host", "lit"):
            return None
        return str(declared.value) if declared.prefix == "lit" else self.environment.get(declared.value)


def host_path(job: JobConfig, path: str) -> str | None:
    """Where a path of the job's container is outside it. None if no mount holds it."""
    inside = PurePosixPath(path)
    holders = [mount for mount in job.mounts if inside.is_relative_to(mount.container)]
    mount = max(holders, key=lambda mount: len(mount.container), default=None)
    return str(PurePosixPath(mount.host, inside.relative_to(mount.container))) if mount else None


def probe_variables(names: Iterable[str], host: Host) -> list[Probe]:
    """Whether the variables that a job takes from the submitting shell will reach it intact."""
    probes = []
    for name in names:
        subject = Subject("variable", name)
        fault = _variable_fault(name, host)
        probes.append(subject.failed(fault) if fault else subject.passed("set"))
    return probes


def _variable_fault(name: str, host: Host) -> str | None:
    value = host.environment.get(name)
    if value is None:
        return "is not set; put it in .env, or export it"
    if not value.strip():
        shadows = " (the shell's value goes before that of .env, so unset it there)" if name in os.environ else ""
        return f"is empty; give it a value{shadows}"
    if not host.here and _CORRUPTED.search(value):
        return 'holds one of $ " \\ `, which the launcher corrupts; use a value without them'
    if is_secret_name(name) and not is_sendable(value.replace(", ", ",")):
        return "holds a space, a line break, quotes or a character outside ASCII; paste the key again"
    return None
