"""The jobs of a config that run known benchmarks."""

from collections.abc import Iterator

from nelcraft.catalog.benchmarks import Benchmark, benchmark_of, on_gym
from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import Position
from nelcraft.config.tree import Node
from nelcraft.lint.subject import Subject


def benchmark_jobs(subject: Subject) -> Iterator[tuple[Benchmark, JobConfig]]:
    return ((benchmark, job) for job in subject.config.jobs if (benchmark := benchmark_of(job.name)))


def served_benchmarks(subject: Subject) -> list[Benchmark]:
    """The known benchmarks that the model must answer, whether the suite or Gym runs them."""
    entries = subject.root.get("gym", "benchmarks").items
    of_gym = (on_gym(entry.get("config").text) for entry in entries if entry.get("config").text)
    return [*(benchmark for benchmark, _ in benchmark_jobs(subject)), *filter(None, of_gym)]


def own_params(job: JobConfig) -> Node:
    """Without those that all jobs share, which may be meant for another."""
    return job.node.get("nemo_evaluator_config", "config", "params")


def place(job: JobConfig, setting: Node | None = None) -> Position:
    """The position of the setting or, if it is missing, of the job that lacks it."""
    return setting.at if setting and setting.present else job.node.get("name").at


def whole_number(setting: Node) -> int | None:
    return setting.value if type(setting.value) is int else None
