"""The tasks of a config that are known benchmarks."""

from collections.abc import Iterator

from nelcraft.catalog.benchmarks import Benchmark, benchmark_of
from nelcraft.config.launcher import Task
from nelcraft.config.text import Position
from nelcraft.config.tree import Node
from nelcraft.lint.subject import Subject


def benchmark_tasks(subject: Subject) -> Iterator[tuple[Benchmark, Task]]:
    return ((benchmark, task) for task in subject.config.tasks if (benchmark := benchmark_of(task.name)))


def own_params(task: Task) -> Node:
    """Without those that all tasks share, which may be meant for another."""
    return task.node.get("nemo_evaluator_config", "config", "params")


def place(task: Task, setting: Node | None = None) -> Position:
    """Where the setting stands or, if there is none, the task that lacks it."""
    return setting.at if setting and setting.present else task.node.get("name").at


def whole_number(setting: Node) -> int | None:
    return setting.value if type(setting.value) is int else None
