"""One attempt at a config's job on this machine, in a container or directly."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uv import find_uv_bin

from nelcraft.config.launcher import RESULTS_DIR
from nelcraft.execute.container import Mount
from nelcraft.execute.isolation import RAY_ON_LOOPBACK, make_quiet_home
from nelcraft.execute.launcher import JobDescription
from nelcraft.execute.local_progress import JobProgress
from nelcraft.execute.processes import Command, started
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.progress import Progress

TASKS_VARIABLE = "GDPVAL_TASKS_FILE"
# Without a container, the launcher's command finds the artifacts through this link in its working folder.
RESULTS_LINK = "results"
_TICK_SECONDS = 0.25


def configured_mounts(job: JobDescription) -> list[Mount]:
    mounts = []
    for source, setting in (job.config["execution"].get("mounts", {}).get("evaluation") or {}).items():
        target, _, flags = setting.partition(":")
        mounts.append(Mount(Path(source).absolute(), target, writable="ro" not in flags.split("+")))
    return mounts


def results_mount(folder: Path) -> Mount:
    return Mount(folder / "artifacts", RESULTS_DIR, writable=True)


def variable_values(variables: Mapping[str, str], from_host: Callable[[str], str]) -> dict[str, str]:
    values = {}
    for name, setting in variables.items():
        prefix, _, value = setting.partition(":")
        values[name] = value if prefix == "lit" else from_host(value)
    return values


def with_host_paths(values: Mapping[str, str], mounts: Sequence[Mount]) -> dict[str, str]:
    """Without a container nothing is mounted, so a variable that names a path in a mount gets the path on the host."""

    def on_host(value: str) -> str:
        for mount in sorted(mounts, key=lambda mount: len(mount.target), reverse=True):
            if PurePosixPath(value).is_relative_to(mount.target):
                return str(mount.source / PurePosixPath(value).relative_to(mount.target))
        return value

    return {name: on_host(value) for name, value in values.items()}


def without_container(
    job: JobDescription, folder: Path, scratch: Path, python: Path, variables: Mapping[str, str]
) -> Command:
    """The job as an ordinary process with a home folder of its own. Describe it with `results=RESULTS_LINK`."""
    (scratch / RESULTS_LINK).symlink_to(folder / "artifacts")
    # A file, because the command holds the whole config twice and could exceed the limit for one argument.
    (scratch / "job.sh").write_text(job.command + "\n", encoding="utf-8")
    own = with_host_paths(variables, [*configured_mounts(job), results_mount(folder)])
    return Command(["bash", "job.sh"], private_environment(scratch, python) | own, scratch)


def private_environment(scratch: Path, python: Path) -> dict[str, str]:
    (scratch / "bin").mkdir()
    (scratch / "bin" / "uv").symlink_to(find_uv_bin())
    return {
        "PATH": os.pathsep.join([str(scratch / "bin"), str(python.parent), *os.get_exec_path()]),
        "HOME": str(make_quiet_home(scratch / "home")),
        "TMPDIR": str(scratch),
        "LANG": "C.UTF-8",
        **RAY_ON_LOOPBACK,
    }


def next_attempt(folder: Path) -> int:
    """The number in the names of an attempt's logs. One whose server never started has no log of the job."""
    numbers = [log.stem.partition("-")[2] for log in (folder / "logs").glob("*-*.log")]
    return max((int(number) for number in numbers if number.isdecimal()), default=0) + 1


def run_job(
    folder: Path,
    command: Command,
    progress: Progress,
    watch: Callable[[], object] = lambda: None,
    *,
    attempt: int = 1,
    locks: Sequence[int] = (),
) -> int:
    """Run one attempt and return its exit status. `watch` is called a few times a second, and raises to stop it."""
    counter, shown = JobProgress(folder / "artifacts"), None
    log = folder / "logs" / f"client-{attempt}.log"
    with started(command, log, status_file=folder / EXIT_STATUS, locks=locks) as process:
        while True:
            if (message := counter.message()) != shown:
                progress(shown := message)
            if process.returncode is not None:
                return process.returncode
            watch()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_SECONDS)
