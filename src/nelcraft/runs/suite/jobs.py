"""The jobs in what the user names, and the task that each ran."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nelcraft.catalog.benchmarks import Benchmark, benchmark_of
from nelcraft.errors import NelcraftError
from nelcraft.model.fields import field_at
from nelcraft.runs.locate import RunFiles
from nelcraft.runs.suite.figures import Figure, benchmark_among, figures_in
from nelcraft.wording import excerpt

_JOB_FOLDER = re.compile(r"(.+)\.(\d{1,4})")
_GYM_TASK = re.compile("gym|gdpval", re.IGNORECASE)
_GYM_METRIC = re.compile(r"mean/reward|comparison/")
_GYM_FILES = ("*rollouts*.jsonl*", "*_aggregate_metrics.json", "*_materialized_inputs.jsonl*")


@dataclass(frozen=True)
class Job:
    """Its files need not exist: a job may have failed, be waiting, or be missing from a copy."""

    artifacts: Path
    results: Path

    @property
    def files(self) -> RunFiles:
        return RunFiles(artifacts=self.artifacts, results=self.results if self.results.is_file() else None)

    @property
    def folder(self) -> Path:
        return self.files.root

    @cached_property
    def document(self) -> Any:
        """results.yml, or why it cannot be read; None if there is none."""
        return _read(self.results)

    @cached_property
    def figures(self) -> list[Figure]:
        return figures_in(field_at(self.document, "results"))

    @cached_property
    def task(self) -> str | None:
        named = _JOB_FOLDER.fullmatch(self.folder.name)
        task = field_at(self.document, "config.type") or field_at(
            _read(self.artifacts / "run_config.yml"), "config.type"
        )
        return str(task) if task else named[1] if named else None

    @cached_property
    def benchmark(self) -> Benchmark | None:
        return benchmark_of(self.task) if self.task else benchmark_among(self.figures)

    @property
    def name(self) -> str:
        return self.benchmark.name if self.benchmark else excerpt(self.task or "unnamed task", 80)

    @cached_property
    def is_gym(self) -> bool:
        """Also when nothing says what it is."""
        if any(any(self.artifacts.glob(pattern)) for pattern in _GYM_FILES):
            return True
        if self.figures:
            return any(_GYM_METRIC.search(figure.key) for figure in self.figures) or self._is_named_gym
        return not self.benchmark and (not self.task or self._is_named_gym or any(self.artifacts.glob("*.jsonl*")))

    @property
    def _is_named_gym(self) -> bool:
        return bool(_GYM_TASK.search(self.task or ""))

    def param(self, key: str) -> Any:
        return field_at(self.document, f"config.params.{key}")


def _read(path: Path) -> Any:
    if not path.is_file():
        return None
    from nelcraft.config.yaml_file import load_yaml

    try:
        return load_yaml(path)
    except NelcraftError as error:
        return error


def _job_at(folder: Path) -> Job:
    artifacts = folder if (folder / "results.yml").exists() or folder.name == "artifacts" else folder / "artifacts"
    return Job(artifacts, artifacts / "results.yml")


def jobs_in(run: str | Path) -> list[Job]:
    """Of a results.yml, a job, an invocation, or an output folder with one invocation. Anything else has none."""
    path = Path(run).expanduser().absolute()
    if not path.is_dir():
        return [Job(path.parent, path)] if path.suffix in (".yml", ".yaml") and path.exists() else []
    if path.name == "artifacts" or _is_job(path):
        return [_job_at(path)]
    if any(path.glob("*.jsonl*")):
        return []
    invocations = [path] if _job_folders(path) else [child for child in path.iterdir() if _job_folders(child)]
    if len(invocations) != 1:
        return []
    jobs = [_job_at(folder) for folder in _job_folders(invocations[0])]
    return jobs + _missing(invocations[0], jobs)


def _is_job(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in ("artifacts", "results.yml", "run.sub", "logs/client-*.log"))


def _job_folders(invocation: Path) -> list[Path]:
    """In the order of the config's tasks."""
    folders = sorted(filter(_is_job, invocation.glob("*/")))
    return sorted(folders, key=lambda folder: int(named[2]) if (named := _JOB_FOLDER.fullmatch(folder.name)) else 0)


def _missing(invocation: Path, jobs: Sequence[Job]) -> list[Job]:
    """The jobs that the launcher's config has, and this copy of the invocation lacks."""
    if not is_suite(jobs) or not all(_JOB_FOLDER.fullmatch(job.folder.name) for job in jobs):
        return []
    listed = (field_at(_read(job.artifacts / "config.yml"), "evaluation.tasks") for job in jobs)
    tasks = next((each for each in listed if isinstance(each, list)), [])
    names = [f"{field_at(task, 'name')}.{index}" for index, task in enumerate(tasks)]
    present = {job.folder.name for job in jobs}
    return [_job_at(invocation / name) for name in names if name not in present and "/" not in name]


def is_suite(jobs: Iterable[Job]) -> bool:
    return not all(job.is_gym for job in jobs)


def by_benchmark(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """Without Gym's jobs."""
    grouped: dict[str, list[Job]] = {}
    for job in jobs:
        if not job.is_gym:
            grouped.setdefault(job.name, []).append(job)
    return grouped
