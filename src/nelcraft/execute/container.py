"""This machine in the place of the task's container: bubblewrap gives a job its mounts and ends all that it starts."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from nelcraft.errors import NelcraftError

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/sys", "/var/cache", "/var/lib")
_UV = "/tools/uv"
_SYSTEM_PATH = ("/tools", "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
_HOME = "/home/job"
# Never root, so that the job behaves the same whoever starts it.
_USER_ID = "1000"
_NAMESPACES = ("--unshare-user", "--uid", _USER_ID, "--gid", _USER_ID, "--unshare-pid", "--unshare-ipc")

OFFICE_PACKAGES = "libreoffice-writer libreoffice-calc libreoffice-impress libreoffice-java-common default-jre-headless"
_DEBIAN_PACKAGES = {"bwrap": "bubblewrap", "libreoffice": OFFICE_PACKAGES, "java": OFFICE_PACKAGES, "ps": "procps"}


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Container:
    """The system's folders read-only, the given mounts, and nothing else of this machine: no home folder, no socket."""

    scratch: Path
    mounts: Sequence[Mount]
    # Each is put on PATH, and the folder above its bin/ is visible.
    programs: Sequence[Path]
    environment: Mapping[str, str]
    network: bool


def require_system_programs() -> None:
    """Name all that is missing at once, with the way to get it."""
    if sys.platform != "linux":
        raise NelcraftError("running a job on this machine needs Linux; use a Linux workstation or login node")
    if missing := [program for program in _DEBIAN_PACKAGES if not shutil.which(program)]:
        packages = " ".join(dict.fromkeys(_DEBIAN_PACKAGES[program] for program in missing))
        raise NelcraftError(
            f"missing programs: {', '.join(missing)}\n"
            f"  on Debian or Ubuntu: sudo apt-get install --no-install-recommends {packages}"
        )
    trial = subprocess.run(["bwrap", *_NAMESPACES, "--ro-bind", "/", "/", "true"], capture_output=True, text=True)
    if trial.returncode:
        raise NelcraftError(
            f"bubblewrap cannot start a sandbox here: {trial.stderr.strip()}\n"
            "  it needs unprivileged user namespaces: see the sysctl settings user.max_user_namespaces and, "
            "on Ubuntu, kernel.apparmor_restrict_unprivileged_userns"
        )


@contextmanager
def started(container: Container, command: Sequence[str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command. Leaving the block ends its PID namespace, and with it every process that it started."""
    environment = {
        "PATH": os.pathsep.join([*(str(program.parent) for program in container.programs), *_SYSTEM_PATH]),
        "HOME": _HOME,
        "USER": "job",
        "LANG": "C.UTF-8",
        # Keeps Ray on 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        **container.environment,
    }
    with log.open("wb") as output:
        # Variables go through the environment: as bubblewrap's arguments they would show in `ps`.
        process = subprocess.Popen(
            [*_bubblewrap(), *_arguments(container), *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _bubblewrap() -> list[str]:
    bwrap = shutil.which("bwrap") or "bwrap"
    if os.geteuid() != 0:
        return [bwrap]
    # For root, bubblewrap covers parts of /proc. The kernel then lets Apptainer mount its own only if a whole one is
    # in sight, so it gets that of a PID namespace which holds nothing else.
    private_proc = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["setpriv", "--pdeathsig", "KILL", *private_proc, bwrap, "--bind", "/proc", "/.proc"]


def _arguments(container: Container) -> list[str]:
    arguments = [*_NAMESPACES, "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--dir", "/var/tmp"]
    for folder in _SYSTEM_FOLDERS:
        arguments += ["--ro-bind-try", folder, folder]
    if container.network:
        resolver = str(Path("/etc/resolv.conf").resolve())
        arguments += ["--ro-bind-try", resolver, resolver, "--dev-bind-try", "/dev/fuse", "/dev/fuse"]
    else:
        arguments.append("--unshare-net")
    programs = [Mount(program.parents[1], str(program.parents[1])) for program in container.programs]
    for mount in [*_private_files(container.scratch), Mount(Path(find_uv_bin()), _UV), *programs, *container.mounts]:
        arguments += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    return [*arguments, "--chdir", _HOME]


def _private_files(scratch: Path) -> list[Mount]:
    for name in ("home", "tmp"):
        (scratch / name).mkdir(exist_ok=True)
    # Without this file Ray asks cloud metadata addresses where it runs.
    (scratch / "home" / "ray_bootstrap_config.yaml").write_text("min_workers: 0\n")
    (scratch / "passwd").write_text(f"root:x:0:0::/root:/bin/bash\njob:x:{_USER_ID}:{_USER_ID}::{_HOME}:/bin/bash\n")
    (scratch / "group").write_text(f"root:x:0:\njob:x:{_USER_ID}:\n")
    return [
        Mount(scratch / "home", _HOME, writable=True),
        Mount(scratch / "tmp", "/tmp", writable=True),
        Mount(scratch / "passwd", "/etc/passwd"),
        Mount(scratch / "group", "/etc/group"),
    ]
