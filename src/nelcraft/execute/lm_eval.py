"""Having lm-eval write a task's prompts into a file, on this machine. Every job of a study then gets that file."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from nelcraft import pins
from nelcraft.catalog.lm_eval import PREFIX, Recipe, folders_by_name
from nelcraft.errors import NelcraftError
from nelcraft.execute import toolchain
from nelcraft.execute.variables import submit_environment
from nelcraft.files import write_atomically
from nelcraft.progress import Progress
from nelcraft.runner.job import LM_EVAL, Benchmark, digest
from nelcraft.runner.lm_eval.figures import Header, read_header
from nelcraft.runner.lm_eval.process import LmEvalError, LmEvalProcess


@dataclass(frozen=True)
class TaskFile:
    header: Header
    text: str
    # The user's own files that it was made from.
    sources: Sequence[str]


def exported(
    recipe: Recipe,
    progress: Progress,
    *,
    include: Path | None = None,
    homes: Sequence[Path] = (),
    run_model_code: bool = False,
    env_file: str | Path | None = None,
) -> list[TaskFile]:
    """One for each benchmark that the task stands for. The relative paths in a user's YAML start in one of `homes`."""
    lm_eval = LmEvalProcess(
        partial(toolchain.lm_eval, progress), submit_environment(env_file), run_model_code=run_model_code
    )
    progress(f"{PREFIX}{recipe.task}: loading its data and writing its prompts")
    with lm_eval, tempfile.TemporaryDirectory(prefix="nelcraft-") as output:
        try:
            written = lm_eval.ask(
                "export",
                None,
                recipe=recipe,
                folders_by_name=folders_by_name(),
                include=include and str(include),
                homes=[str(folder) for folder in (*homes, Path.cwd())],
                output=output,
                run_model_code=run_model_code,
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
    for benchmark in (each for each in benchmarks if each.server == LM_EVAL and "task" in each.verifier):
        recipe = msgspec.convert(benchmark.verifier, Recipe)
        file = folder / name_of_later_file(benchmark.name, recipe)
        if file.name == benchmark.tasks_file and not file.exists():
            write_atomically(file, exported(recipe, progress, env_file=env_file)[0].text)
