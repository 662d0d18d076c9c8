"""What every rehearsal has: its job's packages, fetched beforehand, and stand-ins for the user's folders and keys."""

import base64
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import is_secret_name
from nelcraft.launcher.nel import JobDescription
from nelcraft.machine.container import BindMount
from nelcraft.machine.environments import cached, run_installer

LOWEST_LEVEL, HIGHEST_LEVEL = 0.2, 0.8

PORT = 8999
POLICY_URL, JUDGE_URL = f"http://127.0.0.1:{PORT}/v1", f"http://127.0.0.1:{PORT}/judge/v1"
# Where the job sees the made-up tasks, and the artifact in which the scripted models log their requests.
DATA = "/rehearsal/data"
REQUESTS_LOG = "scripted_requests.jsonl"

_NAME_AND_VERSION = re.compile(r"[A-Za-z0-9][\w.\[\],-]*(?:[<>=!~]=?[\w.*,<>=!~+-]+)?")
# These decide which files uv takes, and from where.
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_EXCLUDE_NEWER")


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
class Rehearsal:
    """The job sees `scratch/data` at DATA."""

    config: Path
    job: JobDescription
    pins: JobPins
    python: Path
    cache: Path
    scratch: Path
    variables: Mapping[str, str]
    level: float


@dataclass(frozen=True, kw_only=True)
class StandIns:
    """What one kind of config adds to a rehearsal."""

    mounts: Sequence[BindMount]
    variables: Mapping[str, str]
    # The interpreter of the scripted server, and its further options.
    server_python: Path
    server_options: Sequence[str] = ()
    programs: Sequence[Path] = ()
    # The benchmarks that cannot be rehearsed, each with the reason.
    skipped: Mapping[str, str] = field(default_factory=dict)


def empty_stand_in(mount: BindMount, rehearsal: Rehearsal) -> BindMount:
    """A new folder in place of one on the cluster. The cache is the one that holds the job's packages."""
    if mount.target == "/cache":
        return BindMount(rehearsal.cache, mount.target, mount.writable)
    folder = rehearsal.scratch / "mounts" / mount.target.replace("/", "_")
    folder.mkdir(parents=True, exist_ok=True)
    return BindMount(folder, mount.target, mount.writable)


def job_cache(packages: str, python: Path, progress: Progress = silent) -> Path:
    """A folder to mount at /cache, in which uv finds every package."""
    requirements = packages.split()
    for requirement in requirements:
        if not _NAME_AND_VERSION.fullmatch(requirement):
            raise NelcraftError(
                f"a rehearsal installs packages only by name and version, so it cannot use {requirement!r}"
            )

    def build(folder: Path) -> None:
        uv: list[str | Path] = [find_uv_bin(), "--no-config", "--cache-dir", folder / "uv"]
        run_installer(*uv, "venv", "--python", python, folder / "trial")
        run_installer(*uv, "pip", "install", "--python", folder / "trial", *requirements)
        shutil.rmtree(folder / "trial")

    recipe = [str(python), *requirements, *offline_variables().values()]
    return cached("job-packages", recipe, build, progress)


def offline_variables() -> dict[str, str]:
    """uv files what it has fetched under the index's address, so the job must name the same one, less any login."""
    indexes = {name: re.sub(r"//[^/@\s]*@", "//", os.environ[name]) for name in _INDEX_VARIABLES if name in os.environ}
    return {"UV_OFFLINE": "1", **indexes}


class MadeUpKeys:
    """Stand-ins for the user's keys, and the search for them in files and in processes' arguments."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._in_arguments: dict[str, str] = {}

    def value(self, variable: str) -> str:
        """What the job gets in place of the host's variable. Only those named like secrets are searched for."""
        if not is_secret_name(variable):
            return "made-up"
        return self._values.setdefault(variable, f"rehearsal{secrets.token_hex(12)}")

    def look_at_processes(self) -> None:
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            # A process may end between the listing and the reading.
            with suppress(OSError):
                arguments = command_line.read_bytes()
                for variable, _ in self._found_in(arguments):
                    program = Path(arguments.split(b"\0")[0].decode(errors="replace")).name
                    self._in_arguments.setdefault(variable, program)

    def problems(self, folder: Path) -> list[Problem]:
        """Each key's first sighting among processes, and its first in the folder's files."""
        problems = [
            Problem(
                "key-in-arguments",
                f"{variable} was an argument of `{program}`, which every user of the node can read with ps; "
                "let the program read it from the environment",
            )
            for variable, program in self._in_arguments.items()
        ]
        in_files: dict[str, Problem] = {}
        for path in sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()):
            for variable, line in self._found_in(path.read_bytes()):
                message = f"{variable} was written to a file of the job; `nelcraft lint` shows the usual causes"
                in_files.setdefault(variable, Problem("key-in-file", message, str(path), line))
        return [*problems, *in_files.values()]

    def _found_in(self, content: bytes) -> Iterator[tuple[str, int]]:
        for variable, value in self._values.items():
            offsets = [content.find(form) for form in _forms(value.encode())]
            if found := [offset for offset in offsets if offset >= 0]:
                yield variable, content.count(b"\n", 0, min(found)) + 1


def _forms(key: bytes) -> list[bytes]:
    """The key itself, and its core in base64 at each alignment: the launcher passes configs that way."""
    return [key, *(base64.b64encode(key[shift : shift + 30]) for shift in range(3))]
