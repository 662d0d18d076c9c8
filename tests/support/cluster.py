"""A one-node cluster of real sshd, munge, Slurm and slurmdbd, in namespaces that have loopback only."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from nelcraft.base.locations import cache_dir
from nelcraft.machine import toolchain
from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT
from tests.support.command import PROGRAM
from tests.support.loopback import OWN_SESSION

FILES = Path(__file__).with_name("cluster_files")
SYSTEM_PATH = "/usr/sbin:/usr/bin"
NAMESPACES = ("net", "pid", "uts", "ipc", "mount")


class Cluster:
    """The login host is `login`, the account `research`, the partitions `batch` and `cpu`.

    Runs belong to root, who owns the installed packages. `neighbour` is an ordinary user.
    """

    def __init__(self, root, holder, environment):
        self.root = root
        self.home = root / "home"
        self.environment = environment
        self._holder = holder

    def inside(self, *command, user=None, cwd=None):
        """The command line that runs a command on the cluster."""
        handles = Path(f"/proc/{self._holder}/ns")
        files = {"pid": "pid_for_children", "mount": "mnt"}
        enter = [f"--{kind}={handles / files.get(kind, kind)}" for kind in NAMESPACES]
        switch = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        return [*OWN_SESSION, "nsenter", *enter, f"--wdns={cwd or self.root}", *switch, *map(str, command)]

    def run(self, *command, env=None, stdin="", user=None, cwd=None, timeout=900):
        return subprocess.run(
            self.inside(*command, user=user, cwd=cwd),
            env=self.environment | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )

    @contextlib.contextmanager
    def started(self, *command, env=None, user=None):
        """A program that runs on the cluster for as long as the block."""
        environment = self.environment | (env or {})
        process = subprocess.Popen(self.inside(*command, user=user), env=environment)
        try:
            yield
        finally:
            # Until it is waited for, no other process can get its id. It may not have made its group yet.
            os.kill(process.pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def program(self, name, code):
        """Put a bash script first on the cluster's PATH."""
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/bash\n{code}\n")
        path.chmod(0o755)
        return path

    def output(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def nelcraft(self, *words, **options):
        return self.run(PROGRAM, *words, **options)

    def nelcraft_json(self, *words, **options):
        done = self.nelcraft(*words, "--format", "json", **options)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def queue(self):
        """The state of each job that is queued or running, by its id."""
        return dict(line.split() for line in self.output("squeue", "--noheader", "--format=%i %T").splitlines())

    def history(self, slurm_id):
        return self.output("sacct", "-nPX", "--format=State", "--jobs", slurm_id).strip().partition(" ")[0]

    def use_up_walltime(self, *slurm_ids):
        """Bring the limit forward to now. Slurm looks at limits twice a minute, and ends the job as usual."""
        for slurm_id in slurm_ids:
            self.output("scontrol", "update", f"JobId={slurm_id}", "EndTime=now+1")
        wait_until(lambda: all(self.history(slurm_id) == "TIMEOUT" for slurm_id in slurm_ids))

    def image(self, name, *arguments):
        """A container image for the pyxis stand-in, from bubblewrap arguments."""
        path = self.root / "images" / name
        path.write_text("".join(f"{argument}\n" for argument in arguments))
        return path


def wait_until(condition, seconds=600, pause=0.5):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return value


@contextlib.contextmanager
def running_cluster():
    """Needs root. The host's /etc, users and services are left alone, and no process outlives the block."""
    # Nothing can be installed from inside, and its cache links only to what is installed by now.
    launcher_environment()
    toolchain.gym()
    toolchain.lm_eval()
    # Not pytest's temporary folder: that is closed to other users, which would hide any leak.
    root = Path(tempfile.mkdtemp(prefix="nelcraft-cluster-", dir="/tmp"))
    root.chmod(0o755)
    for folder in ("bin", "home", "images", "logs", "tmp"):
        (root / folder).mkdir()
    shutil.copy(FILES / "srun", root / "bin")
    environment = QUIET_ENVIRONMENT | {
        "HOME": str(root / "home"),
        "LANG": "C.UTF-8",
        "NELCRAFT_CACHE": str(_own_cache(root)),
        "PATH": f"{root / 'bin'}:{SYSTEM_PATH}",
        "TMPDIR": str(root / "tmp"),
        "USER": "root",
    }
    unshare = ["unshare", *(f"--{kind}" for kind in NAMESPACES), "--mount-proc", "--fork", "--kill-child"]
    try:
        with subprocess.Popen(
            [*OWN_SESSION, *unshare, "bash", FILES / "boot.sh", root],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as holder:
            if (line := holder.stdout.readline()) != "ready\n":
                raise RuntimeError(f"no cluster; run .ci/install-system-packages as root\n{line}{holder.stdout.read()}")
            yield Cluster(root, holder.pid, environment)
    finally:
        if not os.environ.get("KEEP_TEST_CLUSTER"):
            shutil.rmtree(root)


def _own_cache(root):
    """Links to what is installed, so that copies of the cluster's runs stay out of the user's cache."""
    cache = root / "cache"
    cache.mkdir()
    for ready in cache_dir().glob("*/.ready"):
        (cache / ready.parent.name).symlink_to(ready.parent)
    return cache
