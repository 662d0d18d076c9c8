"""What each kind of config contributes to a rehearsal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.base import pins
from nelcraft.launcher.nel import JobDescription
from nelcraft.machine.container import Mount

PORT = 8999
POLICY_URL, JUDGE_URL = f"http://127.0.0.1:{PORT}/v1", f"http://127.0.0.1:{PORT}/judge/v1"
# Where the job sees the made-up tasks, and the artifact in which the scripted models log their requests.
DATA = "/rehearsal/data"
REQUESTS_LOG = "scripted_requests.jsonl"


@dataclass(frozen=True)
class JobPins:
    """The versions that a config's own job asks for. An old config keeps its pins when nelcraft moves on."""

    packages: str
    gym: str
    python: str
    apptainer: str

    @classmethod
    def of(cls, packages: str, setup_script: str) -> "JobPins":
        def pinned(pattern: str, text: str, ours: str) -> str:
            found = re.search(pattern, text)
            return found[1] if found else ours

        return cls(
            packages,
            pinned(r"\bnemo-gym==(\S+)", packages, pins.GYM),
            pinned(r"\bpython_range='([^']+)'", setup_script, pins.JOB_PYTHON),
            pinned(r"\bapptainer=([\d.]+)", setup_script, pins.APPTAINER),
        )


@dataclass(frozen=True, kw_only=True)
class Venue:
    """What every rehearsal has. The job sees `scratch/data` at DATA."""

    config: Path
    job: JobDescription
    pins: JobPins
    python: Path
    cache: Path
    scratch: Path
    variables: Mapping[str, str]
    level: float


@dataclass(frozen=True, kw_only=True)
class Stage:
    mounts: Sequence[Mount]
    variables: Mapping[str, str]
    # The interpreter of the scripted server, and its further options.
    server_python: Path
    server_options: Sequence[str] = ()
    programs: Sequence[Path] = ()
    # The benchmarks that cannot be rehearsed, each with the reason.
    skipped: Mapping[str, str] = field(default_factory=dict)


def empty_stand_in(mount: Mount, venue: Venue) -> Mount:
    """A new folder in place of one on the cluster. The cache is the one that holds the job's packages."""
    if mount.target == "/cache":
        return Mount(venue.cache, mount.target, mount.writable)
    folder = venue.scratch / "mounts" / mount.target.replace("/", "_")
    folder.mkdir(parents=True, exist_ok=True)
    return Mount(folder, mount.target, mount.writable)
