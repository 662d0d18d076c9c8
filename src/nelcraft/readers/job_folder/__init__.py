"""The folder that the launcher and the evaluator write around any harness, and finding the jobs of an invocation.

The other modules of this package read the folder's configs, summaries and logs.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.catalog.benchmarks import Benchmark, benchmark_of
from nelcraft.model.fields import field_at
from nelcraft.model.manifest import JOB_LOCK
from nelcraft.readers.job_folder.figures import Figure, benchmark_among, figures_in

_JOB_FOLDER = re.compile(r"(.+)\.(\d{1,4})")
_INVOCATION_FOLDER = re.compile(r"\d{8}_\d{6}-([0-9a-f]{16})")
# No harness puts its rows deeper below the job's artifacts than this.
_DEEPEST = 4


@dataclass(frozen=True)
class JobFolder:
    """Its files need not exist: a job may have failed, be waiting, or be missing from a copy."""

    artifacts: Path
    results: Path

    @property
    def root(self) -> Path:
        """The folder with logs/ in it, where the job has one."""
        return self.artifacts.parent if self.artifacts.name == "artifacts" else self.artifacts

    @property
    def document(self) -> Any:
        """results.yml, or the error from reading it. None if there is none."""
        return read_yaml(self.results)

    @property
    def evaluator_config(self) -> Any:
        """results.yml repeats run_config.yml, which is written first."""
        return read_yaml(self.artifacts / "run_config.yml") or self.document

    @property
    def launcher_config(self) -> Any:
        """Only this one has the server and the environment."""
        metadata = read_yaml(self.artifacts / "metadata.yaml")
        config = read_yaml(self.artifacts / "config.yml")
        return field_at(metadata, "launcher_resolved_config") or config or metadata

    @cached_property
    def figures(self) -> list[Figure]:
        return figures_in(field_at(self.document, "results"))

    @cached_property
    def task(self) -> str | None:
        """The launcher's name for what the job runs."""
        named = _JOB_FOLDER.fullmatch(self.root.name)
        task = field_at(self.document, "config.type") or field_at(self.evaluator_config, "config.type")
        return str(task) if task else named[1] if named else None

    @cached_property
    def benchmark(self) -> Benchmark | None:
        return benchmark_of(self.task) if self.task else benchmark_among(self.figures)

    @property
    def name(self) -> str:
        return self.benchmark.name if self.benchmark else excerpt(self.task or "unnamed task", 80)

    @property
    def invocation_id(self) -> str | None:
        """None for a copy under another name, and for a job on this machine, which the launcher does not know."""
        named = _INVOCATION_FOLDER.fullmatch(self.root.resolve().parent.name)
        return named[1] if named and not (self.root / JOB_LOCK).exists() else None

    @property
    def how_to_resume(self) -> str:
        if (self.root / JOB_LOCK).exists():
            return "resume the run by repeating its `nelcraft launch` command"
        if self.invocation_id:
            return f"resume the run with `nel resume {self.invocation_id}`"
        return (
            "resume the run with `nel resume ID` (`nelcraft launch` printed the ID, and `nel ls runs` lists it), or "
            "repeat the `nelcraft launch` command if it ran with --here"
        )

    def param(self, key: str) -> Any:
        return field_at(self.evaluator_config, f"config.params.{key}")


def read_yaml(path: Path) -> Any:
    """The file's content, or the error from reading it. None if there is no such file."""
    if not path.is_file():
        return None
    status = path.stat()
    return _read_once(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@functools.lru_cache(maxsize=8)
def _read_once(path: Path, _version: object) -> Any:
    from nelcraft.config.yaml_file import load_yaml

    try:
        return load_yaml(path)
    except NelcraftError as error:
        return error


def job_at(folder: Path) -> JobFolder:
    has_artifacts = (folder / "artifacts").is_dir() or not (folder / "results.yml").exists()
    artifacts = folder / "artifacts" if has_artifacts and folder.name != "artifacts" else folder
    return JobFolder(artifacts, artifacts / "results.yml")


def job_around(path: Path) -> JobFolder:
    """The job that wrote a file or folder. For one that no job wrote, its own folder stands in."""
    if path.suffix in (".yml", ".yaml") and not path.is_dir():
        return JobFolder(path.parent, path)
    folder = path if path.is_dir() else path.parent
    artifacts = next((each for each in [folder, *folder.parents][:_DEEPEST] if each.name == "artifacts"), folder)
    return JobFolder(artifacts, artifacts / "results.yml")


def jobs_in(folder: Path) -> list[JobFolder]:
    """The jobs of a job folder, an invocation, or an output folder with one invocation. Any other folder has none."""
    if folder.name == "artifacts" or _is_job(folder):
        return [job_at(folder)]
    if any(folder.glob("*.jsonl*")):
        return []
    invocations = [folder] if _job_folders(folder) else [child for child in folder.iterdir() if _job_folders(child)]
    if len(invocations) > 1:
        names = some_of(sorted(each.name for each in invocations))
        raise NelcraftError(f"{folder} holds {len(invocations)} invocations ({names}); name one of them")
    jobs = [job_at(each) for invocation in invocations for each in _job_folders(invocation)]
    return jobs + _missing(invocations[0], jobs) if jobs else []


def _is_job(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in ("artifacts", "results.yml", "run.sub", "logs/client-*.log"))


def _job_folders(invocation: Path) -> list[Path]:
    """In the order of the config."""
    folders = sorted(filter(_is_job, invocation.glob("*/")))
    return sorted(folders, key=lambda folder: int(named[2]) if (named := _JOB_FOLDER.fullmatch(folder.name)) else 0)


def _missing(invocation: Path, jobs: Sequence[JobFolder]) -> list[JobFolder]:
    """The jobs that the launcher's config has, and this copy of the invocation lacks."""
    if not all(_JOB_FOLDER.fullmatch(job.root.name) for job in jobs):
        return []
    listed = (field_at(job.launcher_config, "evaluation.tasks") for job in jobs)
    tasks = next((each for each in listed if isinstance(each, list)), [])
    present = {job.root.name.rpartition(".")[2] for job in jobs}
    names = [f"{field_at(task, 'name')}.{index}" for index, task in enumerate(tasks) if str(index) not in present]
    return [job_at(invocation / name) for name in names if "/" not in name]
