"""Pinned outside packages, each installed once into a folder of its own in the cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from nelcraft import pins
from nelcraft.errors import NelcraftError
from nelcraft.locations import cache_dir
from nelcraft.progress import Progress, silent
from nelcraft.redaction import redact


def cached(name: str, recipe: Sequence[str], build: Callable[[Path], None], progress: Progress = silent) -> Path:
    """The folder that `build` makes, once for each recipe. An interrupted build is started again."""
    digest = hashlib.sha256("\0".join(recipe).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{digest}"
    ready = folder / ".ready"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not ready.exists():
            progress(f"setting up {name} in {folder} (first use only)")
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            ready.touch()
    return folder


def run_installer(*command: str | Path) -> None:
    # A program from conda-forge finds its helpers beside itself.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(command[0]).parent)])
    done = subprocess.run(
        command, env=os.environ | {"PATH": path}, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        tail = "\n".join(done.stderr.strip().splitlines()[-12:])
        raise NelcraftError(f"{Path(command[0]).name} could not set up what nelcraft needs:\n{redact(tail)}")


def python_environment(name: str, python: str, requirements: Sequence[str], progress: Progress = silent) -> Path:
    """A virtual environment. `python` is an interpreter's path, or a range of versions for uv to find."""

    def build(folder: Path) -> None:
        run_installer(find_uv_bin(), "venv", "--no-project", "--python", python, folder)
        run_installer(find_uv_bin(), "pip", "install", "--python", folder, *requirements)

    return cached(name, [python, *requirements], build, progress)


def launcher_environment(progress: Progress = silent) -> Path:
    """The pinned launcher: `bin/nel` and `bin/python` are in the folder returned."""
    requirements = [f"nemo-evaluator-launcher=={pins.LAUNCHER}", f"nemo-evaluator=={pins.EVALUATOR}"]
    own_python = str(Path(sys.executable).resolve())
    python = own_python if sys.version_info < (3, 14) else pins.LAUNCHER_PYTHON
    return python_environment("launcher", python, requirements, progress)
