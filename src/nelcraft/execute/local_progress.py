"""How far a job on this machine has come, read from its artifacts folder while it runs."""

from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.harnesses.gym.manifest import read_manifest
from nelcraft.progress import Count

_CHUNK_BYTES = 1 << 20


class JobProgress:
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
