"""Fetching a job's packages beforehand, so that its own install step can run with no network."""

import os
import re
import shutil
from pathlib import Path

from uv import find_uv_bin

from nelcraft.errors import NelcraftError
from nelcraft.execute.environments import cached, python_environment, run_installer
from nelcraft.progress import Progress, silent

_NAME_AND_VERSION = re.compile(r"[A-Za-z0-9][\w.\[\],-]*(?:[<>=!~]=?[\w.*,<>=!~+-]+)?")
# These decide which files uv takes, and from where.
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_EXCLUDE_NEWER")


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
