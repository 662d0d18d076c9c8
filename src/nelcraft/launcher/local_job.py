"""One attempt at a config's job on this machine, in a container or directly."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uv import find_uv_bin

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Count, Progress
from nelcraft.config.launcher import RESULTS_DIR
from nelcraft.launcher.nel import JobDescription
from nelcraft.machine.container import Mount
from nelcraft.machine.isolation import RAY_ON_LOOPBACK, make_quiet_home
from nelcraft.machine.processes import Command, started
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.readers.gym.manifest import read_manifest

TASKS_VARIABLE = "GDPVAL_TASKS_FILE"
# Without a container, the launcher's command finds the artifacts through this link in its working folder.
RESULTS_LINK = "results"
_TICK_SECONDS = 0.25
_CHUNK_BYTES = 1 << 20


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


class JobProgress:
    """How far a job has come, read from its artifacts folder while it runs."""

    def __init__(self, artifacts: Path) -> None:
        self._artifacts = artifacts
        # For each file: its inode, how many bytes have been read, and how many lines they held.
        self._counted: dict[Path, tuple[int, int, int]] = {}
        self._listed: list[Path] = []

    def message(self) -> str:
        files = self._rollouts_files()
        if not files:
            return "the job is starting (on first use it installs Gym and downloads the tasks)"
        planned = sum(self._lines(file.with_name(f"{file.stem}_materialized_inputs.jsonl")) for file in files)
        done = sum(map(self._lines, files))
        # GDPVal in stages saves its rows only when a stage ends.
        written = len(list(self._artifacts.glob("gdpval/deliverables_cache/task_*/repeat_*/finish_params.json")))
        deliverables = f"deliverables written: {written:,}"
        if not planned or done > planned:
            return f"Gym is running; {deliverables}" if written else "the job is preparing the tasks"
        text = f"{done:,} of {planned:,} rows done"
        return Count.of(done, planned, f"{text}; {deliverables}" if written else text)

    def _rollouts_files(self) -> list[Path]:
        if not self._listed:
            try:
                manifest = read_manifest(self._artifacts)
            except NelcraftError:
                return []  # `check` reports it when the job has ended
            self._listed = [self._artifacts / benchmark.rollouts for benchmark in manifest.benchmarks]
        return self._listed

    def _lines(self, path: Path) -> int:
        """Reads only what was added since the last call."""
        try:
            status = path.stat()
            inode, offset, lines = self._counted.get(path, (0, 0, 0))
            if inode != status.st_ino or status.st_size < offset:
                offset = lines = 0
            with path.open("rb") as file:
                file.seek(offset)
                while chunk := file.read(_CHUNK_BYTES):
                    offset, lines = offset + len(chunk), lines + chunk.count(b"\n")
        except FileNotFoundError:
            return 0
        self._counted[path] = (status.st_ino, offset, lines)
        return lines
