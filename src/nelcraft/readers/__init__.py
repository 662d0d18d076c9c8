"""Reading the files of evaluation programs into runs. To support another program, add its module to `_MODULES`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from nelcraft.model.run import Run

Kept = TypeVar("Kept")

# The first that recognises a path reads it. They are imported only when their turn comes.
_MODULES: tuple[str, ...] = (
    *("nemo_evaluator", "gym", "inspect_ai", "lm_eval", "tau2", "simple_evals", "nemo_skills"),
    *("evalscope", "evalplus"),
)
# This format is so general that it is tried only on a file that the user names, after all the others.
TABLE = "table"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user chose. A reader ignores what does not apply to it."""

    # A run that lacks this figure keeps its default. It is an error only if no run has it.
    metric: str | None = None
    # The field that identifies a task.
    key: str | None = None
    agent: str | None = None
    # Where else a verifier's logs may be, and how many of their last lines are wanted.
    logs_roots: tuple[Path, ...] = ()
    tail: int = 0
    # False when the run is only scored, so a reader may skip the work that only a comparison needs.
    pairing: bool = True
    # For a caller that reads a growing run again and again. A reader keeps here what it made of files that stay.
    memo: dict[object, Any] | None = field(default=None, compare=False)

    def remembered(self, path: Path, work: Callable[[], Kept], purpose: str) -> Kept:
        if self.memo is None:
            return work()
        status = path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns
        if self.memo.get((path, purpose), (None,))[0] != version:
            self.memo[path, purpose] = version, work()
        kept: Kept = self.memo[path, purpose][1]
        return kept


class Reader(Protocol):
    """What the module of a result format defines."""

    # For the list of supported formats, such as "lm-evaluation-harness (results_*.json)".
    FORMAT: str

    def recognises(self, path: Path) -> bool:
        """Whether runs can be read from this file or folder. It is asked of every path, so look at the name first.

        The search does not enter a folder that was recognised. Several files may lead to the same run, as a summary
        and its rows do: runs with the same `path` and `benchmark` count once.
        """

    def read(self, path: Path, options: ReadOptions) -> Iterable[Run]:
        """The runs at a path that was recognised. Raises NelcraftError if they cannot be read."""


def reader_named(name: str) -> Reader:
    return cast(Reader, import_module(f"{__name__}.{name}"))


def readers() -> Iterator[Reader]:
    return map(reader_named, _MODULES)
