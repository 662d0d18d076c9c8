"""The tasks of a config that are known benchmarks."""

from collections.abc import Iterator

from nelcraft.catalog.benchmarks import Benchmark, benchmark_of
from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import Position
from nelcraft.config.tree import Node
from nelcraft.lint.subject import Subject


def benchmark_jobs(subject: Subject) -> Iterator[tuple[Benchmark, JobConfig]]:
    return ((benchmark, job) for job in subject.config.jobs if (benchmark := benchmark_of(job.name)))


def own_params(job: JobConfig) -> Node:
    """Without those that all tasks share, which may be meant for another."""
    return job.node.get("nemo_evaluator_config", "config", "params")


def place(job: JobConfig, setting: Node | None = None) -> Position:
    """Where the setting stands or, if there is none, the task that lacks it."""
    return setting.at if setting and setting.present else job.node.get("name").at


def whole_number(setting: Node) -> int | None:
    return setting.value if type(setting.value) is int else None
