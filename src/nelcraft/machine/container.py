"""A stand-in for the job's container on this machine: bubblewrap gives the job its mounts and hides the rest."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base.errors import NelcraftError
from nelcraft.machine.processes import RAY_ON_LOOPBACK, Command, make_quiet_home, require_linux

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
class BindMount:
    source: Path
    target: str
    writable: bool = False


def require_system_programs(*, office: bool = True) -> None:
    """List all the missing programs at once, with the command that installs them."""
    require_linux()
    if missing := [program for program in (_DEBIAN_PACKAGES if office else ["bwrap"]) if not shutil.which(program)]:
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


def in_container(
    command: Sequence[str],
    scratch: Path,
    mounts: Sequence[BindMount],
    programs: Sequence[Path],
    variables: Mapping[str, str],
    *,
    network: bool,
) -> Command:
    """The system's folders read-only, the given mounts, and nothing else of this machine: no home folder, no socket.

    Each of `programs` is put on PATH, and the folder above its bin/ is visible.
    """
    arguments = [*_NAMESPACES, "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--dir", "/var/tmp"]
    for folder in _SYSTEM_FOLDERS:
        arguments += ["--ro-bind-try", folder, folder]
    if network:
        resolver = str(Path("/etc/resolv.conf").resolve())
        arguments += ["--ro-bind-try", resolver, resolver, "--dev-bind-try", "/dev/fuse", "/dev/fuse"]
    else:
        arguments.append("--unshare-net")
    installations = [BindMount(program.parents[1], str(program.parents[1])) for program in programs]
    for mount in [*_private_files(scratch), BindMount(Path(find_uv_bin()), _UV), *installations, *mounts]:
        arguments += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    path = os.pathsep.join([*(str(program.parent) for program in programs), *_SYSTEM_PATH])
    # Variables go through the environment: as bubblewrap's arguments they would show in `ps`.
    environment = {"PATH": path, "HOME": _HOME, "USER": "job", "LANG": "C.UTF-8", **RAY_ON_LOOPBACK, **variables}
    return Command([*_bubblewrap(), *arguments, "--chdir", _HOME, *command], environment)


def _bubblewrap() -> list[str]:
    bwrap = shutil.which("bwrap") or "bwrap"
    if os.geteuid() != 0:
        return [bwrap]
    # For root, bubblewrap covers parts of /proc. The kernel then lets Apptainer mount its own only if a whole one is
    # in sight, so it gets that of a PID namespace which holds nothing else.
    private_proc = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["setpriv", "--pdeathsig", "KILL", *private_proc, bwrap, "--bind", "/proc", "/.proc"]


def _private_files(scratch: Path) -> list[BindMount]:
    make_quiet_home(scratch / "home")
    (scratch / "tmp").mkdir(exist_ok=True)
    (scratch / "passwd").write_text(f"root:x:0:0::/root:/bin/bash\njob:x:{_USER_ID}:{_USER_ID}::{_HOME}:/bin/bash\n")
    (scratch / "group").write_text(f"root:x:0:\njob:x:{_USER_ID}:\n")
    return [
        BindMount(scratch / "home", _HOME, writable=True),
        BindMount(scratch / "tmp", "/tmp", writable=True),
        BindMount(scratch / "passwd", "/etc/passwd"),
        BindMount(scratch / "group", "/etc/group"),
    ]
