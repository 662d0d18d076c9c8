"""A sandbox image of a few megabytes: this machine's bash and the tools that the agent's file handling calls."""

import re
import shutil
import subprocess
from pathlib import Path

from nelcraft import pins
from nelcraft.errors import NelcraftError
from nelcraft.execute.environments import cached, run_installer
from nelcraft.progress import Progress, silent

_PROGRAMS = ("base64", "bash", "cat", "cp", "dirname", "ls", "mkdir", "mv", "rm", "sh", "stat", "timeout", "touch")
_FOLDERS = ("bin", "dev", "etc", "proc", "root", "sys", "tmp", "var/tmp", "workspace_io", ".singularity.d")


def small_sandbox_image(apptainer: Path, progress: Progress = silent, gym: str = pins.GYM) -> Path:
    """Its label names the Gym version, which the job checks."""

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
