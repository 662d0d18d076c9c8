"""One probe's result, and what every probe is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from nelcraft.config.launcher import JobConfig, LauncherConfig, Server
from nelcraft.launcher.ssh import Login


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
class Setting(Host):
    config: LauncherConfig

    def variable(self, owner: JobConfig | Server, name: str) -> str | None:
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
