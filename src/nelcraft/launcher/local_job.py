"""One attempt at any job on this machine: its environment, its logs, its progress and how it ended."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from uv import find_uv_bin

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Count, Progress
from nelcraft.config.launcher import RESULTS_DIR
from nelcraft.launcher.local_folder import stop_requested
from nelcraft.machine.container import BindMount
from nelcraft.machine.processes import RAY_ON_LOOPBACK, Command, make_quiet_home, started
from nelcraft.model.manifest import EXIT_STATUS
from nelcraft.readers.gym.manifest import read_manifest
from nelcraft.serving import local_server

_TICK_SECONDS = 0.25
_CHUNK_BYTES = 1 << 20

# Called a few times a second with the job's folder, from the server's start to the job's end. True stops the job.
Watch = Callable[[Path], bool | None]
# Called before the job gets its server. The second argument raises when the job should not go on.
OnLoaded = Callable[[local_server.RunningServer, Callable[[], None]], None]
# How this machine reaches package indexes and endpoints; a cluster's image would hold the same.
_INHERITED_PREFIXES = ("UV_", "SSL_CERT_", "REQUESTS_CA_", "HF_HUB_", "HF_ENDPOINT", "APPTAINER_")
_INHERITED_SUFFIX = "_proxy"
_FAILED, _STOPPED = 1, 143


class _Stop(Exception):
    """The job is to be stopped before its end."""


class JobAttempt:
    """`locks` are file descriptors that the job's processes hold until the last of them has ended."""

    def __init__(self, folder: Path, watch: Watch, locks: Sequence[int] = ()) -> None:
        self.folder, self.locks, self._watch = folder, locks, watch
        self.server: local_server.RunningServer | None = None
        # An attempt whose server never started has no log of the job.
        numbers = [log.stem.partition("-")[2] for log in (folder / "logs").glob("*-*.log")]
        self._number = max((int(number) for number in numbers if number.isdecimal()), default=0) + 1

    def log(self, program: Literal["server", "client"]) -> Path:
        return self.folder / "logs" / f"{program}-{self._number}.log"

    def look(self) -> None:
        """Raises when the job should not go on."""
        if self.server:
            self.server.require_alive()
        if stop_requested(self.folder) or self._watch(self.folder):
            raise _Stop

    def run(self, command: Command, progress: Progress) -> int:
        """The exit status of the job's command."""
        counter, shown = JobProgress(self.folder / "artifacts"), None
        with started(command, self.log("client"), status_file=self.folder / EXIT_STATUS, locks=self.locks) as process:
            while True:
                if (message := counter.message()) != shown:
                    progress(shown := message)
                if process.returncode is not None:
                    return process.returncode
                self.look()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)


@contextmanager
def attempting(folder: Path, watch: Watch, lock: int, *, resumable: bool) -> Iterator[JobAttempt]:
    """An early end is recorded, so that `check` can tell a stopped job from a failed or a running one."""
    status = folder / EXIT_STATUS
    status.unlink(missing_ok=True)
    try:
        yield JobAttempt(folder, watch, [lock])
    except local_server.ServerFailure:
        status.write_text(f"{_FAILED}\n")
        raise
    except BaseException as reason:
        if not status.exists():
            status.write_text(f"{_STOPPED}\n")
        if isinstance(reason, KeyboardInterrupt) and resumable:
            reason.add_note(f"stopped; the same command resumes {folder}")
        if not isinstance(reason, _Stop):
            raise


def results_mount(folder: Path) -> BindMount:
    return BindMount(folder / "artifacts", RESULTS_DIR, writable=True)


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


def inherited_variables(environment: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in environment.items()
        if name.startswith(_INHERITED_PREFIXES) or name.lower().endswith(_INHERITED_SUFFIX)
    }
    # A proxy cannot reach the servers on this machine.
    direct = [inherited.get("no_proxy") or inherited.get("NO_PROXY"), local_server.HOST, "localhost"]
    return inherited | dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, direct)))
