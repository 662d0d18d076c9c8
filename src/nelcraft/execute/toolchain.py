"""The programs that a job expects of its image, found or installed on this machine."""

import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from nelcraft import pins
from nelcraft.errors import NelcraftError
from nelcraft.execute.environments import cached, run_installer
from nelcraft.progress import Progress, silent

_GET_MICROMAMBA = "or put micromamba, mamba or conda on PATH, and nelcraft installs it from conda-forge"


def job_python(progress: Progress = silent) -> Path:
    """An interpreter that both Gym and the evaluator accept."""
    search = [find_uv_bin(), "python", "find", "--no-project", "--system", pins.JOB_PYTHON]
    if found := subprocess.run(search, capture_output=True, text=True).stdout.strip():
        return Path(found).resolve()
    remedy = f"Python {pins.JOB_PYTHON} is missing: run `uv python install 3.13`, {_GET_MICROMAMBA}"
    return _from_conda_forge("python", pins.JOB_PYTHON, remedy, progress).resolve()


def apptainer(progress: Progress = silent) -> Path:
    if found := shutil.which("apptainer"):
        return Path(found).resolve()
    remedy = f"Apptainer is missing: install your system's apptainer package, {_GET_MICROMAMBA}"
    return _from_conda_forge("apptainer", f"={pins.APPTAINER}", remedy, progress)


def _from_conda_forge(program: str, version: str, remedy: str, progress: Progress) -> Path:
    def build(folder: Path) -> None:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise NelcraftError(remedy)
        run_installer(
            conda, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", program + version
        )

    return cached(program, [version], build, progress) / "bin" / program
