"""Pinned outside packages, each installed once into a folder of its own in the cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import cache_dir
from nelcraft.base.locks import keep_in_use, locked
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact


def cached(name: str, recipe: Sequence[str], build: Callable[[Path], None], progress: Progress = silent) -> Path:
    """The folder that `build` makes, once for each recipe. An interrupted build is started again."""
    digest = hashlib.sha256("\0".join(recipe).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{digest}"
    ready = folder / ".ready"
    keep_in_use(folder.parent)
    if ready.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(Path(f"{folder}.lock"), f"another nelcraft command that is setting up {name}", progress):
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


def conda_forge_environment(package: str, version: str, progress: Progress = silent) -> Path:
    """A conda-forge package with its dependencies. py-rattler installs it, so the user needs no conda."""

    def build(folder: Path) -> None:
        installer = python_environment("rattler", own_python(), [f"py-rattler=={pins.RATTLER}"], progress)
        script = Path(__file__).with_name("conda_forge_script.py")
        # The folder keeps hard links to what it needs, so the downloads can go.
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="downloads-") as downloads:
            run_installer(installer / "bin" / "python", "-I", script, folder, downloads, package + version)

    return cached(package, [version], build, progress)


def own_python() -> str:
    return str(Path(sys.executable).resolve())


def launcher_environment(progress: Progress = silent) -> Path:
    """The pinned launcher: `bin/nel` and `bin/python` are in the folder returned."""
    requirements = [f"nemo-evaluator-launcher=={pins.LAUNCHER}", f"nemo-evaluator=={pins.EVALUATOR}"]
    python = own_python() if sys.version_info < (3, 14) else pins.LAUNCHER_PYTHON
    return python_environment("launcher", python, requirements, progress)
