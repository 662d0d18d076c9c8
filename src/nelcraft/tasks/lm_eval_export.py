"""Having lm-eval write a task's prompts into a file, on this machine. Every job of a study then gets that file."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import msgspec

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress
from nelcraft.catalog.lm_eval import PREFIX, Recipe, folders_by_name
from nelcraft.machine import toolchain
from nelcraft.machine.variables import submit_environment
from nelcraft.runner.job import LM_EVAL, Benchmark, digest
from nelcraft.runner.lm_eval.figures import Header, read_header
from nelcraft.runner.lm_eval.process import LmEvalError, LmEvalProcess


@dataclass(frozen=True)
class TaskFile:
    header: Header
    text: str
    # The user's own files that it was made from.
    sources: Sequence[str]


class Exporter:
    """lm-eval starts with the first task, and ends with the block. It gets the user's keys, for gated data."""

    def __init__(self, progress: Progress, env_file: str | Path | None = None, *, run_model_code: bool = False) -> None:
        self._progress, self._env_file, self._run_model_code = progress, env_file, run_model_code
        self._stack = ExitStack()

    def __enter__(self) -> "Exporter":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def _lm_eval(self) -> LmEvalProcess:
        python, environment = partial(toolchain.lm_eval, self._progress), submit_environment(self._env_file)
        return self._stack.enter_context(LmEvalProcess(python, environment, run_model_code=self._run_model_code))

    def files(self, recipe: Recipe, include: Path | None = None, homes: Sequence[Path] = ()) -> list[TaskFile]:
        """One for each benchmark that the task stands for. Relative paths in a user's YAML start in one of `homes`."""
        self._progress(f"{PREFIX}{recipe.task}: loading its data and writing its prompts")
        with tempfile.TemporaryDirectory(prefix="nelcraft-") as output:
            try:
                written = self._lm_eval.ask(
                    "export",
                    None,
                    recipe=recipe,
                    folders_by_name=folders_by_name(),
                    include=include and str(include),
                    homes=[str(folder) for folder in (*homes, Path.cwd())],
                    output=output,
                    run_model_code=self._run_model_code,
                )
            except LmEvalError as error:
                raise NelcraftError(f"{PREFIX}{recipe.task}: {error}") from None
            texts = [Path(file).read_text(encoding="utf-8") for file in written["files"]]
        headers = [read_header(msgspec.json.decode(text[: text.index("\n")]), recipe.task) for text in texts]
        return [TaskFile(header, text, written["sources"]) for header, text in zip(headers, texts, strict=True)]


def name_of_later_file(benchmark: str, recipe: Recipe) -> str:
    """For a task in the catalog, whose file is written only when a job needs it."""
    return f"{benchmark}-{digest(recipe, pins.LM_EVAL)[:12]}.jsonl"


def write_missing_files(
    benchmarks: Iterable[Benchmark], folder: Path, progress: Progress, env_file: str | Path | None = None
) -> None:
    with Exporter(progress, env_file) as exporter:
        for benchmark in (each for each in benchmarks if each.server == LM_EVAL and "task" in each.verifier):
            recipe = msgspec.convert(benchmark.verifier, Recipe)
            file = folder / name_of_later_file(benchmark.name, recipe)
            if file.name == benchmark.tasks_file and not file.exists():
                write_atomically(file, exporter.files(recipe)[0].text)
