"""The sandbox image script, and a definition small enough to build in a second."""

import re
import shutil
import subprocess

from nelcraft.base import pins
from nelcraft.base.locations import AGENTS

SCRIPT = AGENTS / "scripts" / "gdpval-sif.sh"
NAME = f"gdpval-{pins.GYM}.sif"


def small_definition(folder, post=None):
    """This machine's bash and sleep, and a file that lies beside the definition."""
    programs = {shutil.which(name): f"/bin/{name}" for name in ("bash", "sh", "sleep")}
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    files = [*programs.items(), *((library, library) for library in sorted(libraries)), ("note.txt", "/note.txt")]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "note.txt").write_text("first\n")
    path = folder / "small.def"
    copied = "".join(f"    {source} {target}\n" for source, target in files)
    commands = f"\n%post\n    {post}\n" if post else ""
    path.write_text(f"Bootstrap: scratch\n\n%labels\n    Purpose test\n\n%files\n{copied}{commands}")
    return path
