"""Fetching a job's packages and building its sandbox image beforehand, so that it can run with no network."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.machine.environments import cached, python_environment, run_installer

_NAME_AND_VERSION = re.compile(r"[A-Za-z0-9][\w.\[\],-]*(?:[<>=!~]=?[\w.*,<>=!~+-]+)?")
# These decide which files uv takes, and from where.
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_EXCLUDE_NEWER")
# What the sandbox image holds.
_PROGRAMS = ("base64", "bash", "cat", "cp", "dirname", "ls", "mkdir", "mv", "rm", "sh", "stat", "timeout", "touch")
_FOLDERS = ("bin", "dev", "etc", "proc", "root", "sys", "tmp", "var/tmp", "workspace_io", ".singularity.d")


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


def scripted_environment(python: Path, progress: Progress = silent) -> Path:
    """What the scripted policy and judge import."""
    requirements = ["python-docx==1.2.0", "openpyxl==3.1.5", "pypdf>=5"]
    return python_environment("scripted-models", str(python), requirements, progress)


def small_sandbox_image(apptainer: Path, progress: Progress = silent, gym: str = pins.GYM) -> Path:
    """An image of a few megabytes: this machine's bash and the tools that the agent's file handling calls.

    Its label names the Gym version, which the job checks.
    """

    def build(folder: Path) -> None:
        root = folder / "root"
        _copy_programs(root)
        (root / ".singularity.d" / "labels.json").write_text(f'{{"nelcraft.gym": "{gym}"}}')
        run_installer(apptainer, "-q", "build", folder / "sandbox.sif", root)
        shutil.rmtree(root)

    return cached("sandbox-image", [gym, *_PROGRAMS], build, progress) / "sandbox.sif"


def _copy_programs(root: Path) -> None:
    for folder in _FOLDERS:
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    for name in _PROGRAMS:
        program = shutil.which(name, path="/usr/bin:/bin")
        if program is None:
            raise NelcraftError(f"{name} is not in /usr/bin or /bin; install coreutils and bash")
        shutil.copy(program, root / "bin" / name)
        linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", linked):
            copy = root / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
