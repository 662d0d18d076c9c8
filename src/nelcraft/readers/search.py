"""From a path that the user names to the runs in it."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nelcraft.base.documents import UnknownFormatError
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.problems import warning
from nelcraft.model.run import Run
from nelcraft.readers import TABLE, ReadOptions, reader_named, readers
from nelcraft.readers.job_folder import JobFolder, job_around, job_at, jobs_in
from nelcraft.readers.job_folder.settings import with_job_settings
from nelcraft.readers.job_folder.summary import summary_run, with_summary

_DEEPEST = 5
# A search that has seen this many paths was given the wrong folder.
_MOST_PATHS = 20_000
# What a model or a cache wrote is no result.
_NOT_ENTERED = re.compile(
    r"^\.|^(deliverables_|references_|response_stats_)?cache$|^(node_modules|site-packages|preprocessed_datasets|nemo_gym_logs)$"
)


def read_runs(given: str | Path, options: ReadOptions | None = None) -> list[Run]:
    """The runs in a file, its folder, a launcher job or invocation, or a folder above. There is at least one."""
    options = options or ReadOptions()
    path = locate(given)
    try:
        jobs = jobs_in(path) if path.is_dir() else []
        if len(jobs) > 1:
            runs = [run for job in jobs for run in _one_of_several(job, options)]
        else:
            runs = _read_job(jobs[0], options) if jobs else _outside_a_job(path, options)
    except OSError as error:
        raise NelcraftError(f"cannot read {error.filename or path}: {error.strerror}") from None
    runs = [replace(run, given=str(given)) for run in runs]
    if options.metric:
        return runs

    @functools.cache
    def runs_with(figure: str) -> list[Run]:
        return read_runs(given, replace(options, metric=figure))

    def with_figure(run: Run, figure: str) -> Run | None:
        others = runs_with(figure) if figure in run.metrics else ()
        same = (
            other
            for other in others
            if (other.benchmark, other.job, other.folder or other.path.parent)
            == (run.benchmark, run.job, run.folder or run.path.parent)
        )
        return next((other for other in same if other.metric and other.metric.name == figure), None)

    return [replace(run, with_figure=functools.partial(with_figure, run)) for run in runs]


def locate(given: str | Path) -> Path:
    """A link to a file is followed, since the run's other files are beside its target."""
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise NelcraftError(f"{given} does not exist; name a file of results, or a job or invocation folder")
    return path.resolve() if (path.is_symlink() and path.is_file()) or ".." in path.parts else path


def _read_job(job: JobFolder, options: ReadOptions) -> list[Run]:
    """A job that has written nothing yet gives one unfinished run."""
    start = job.artifacts if job.results.name == "results.yml" else job.results
    found = [with_summary(run, job) for run in _latest(_search(start, options))] if start.exists() else []
    if not found and isinstance(job.document, NelcraftError):
        raise job.document
    return [with_job_settings(run, job) for run in found or [summary_run(job, options.metric)]]


def _one_of_several(job: JobFolder, options: ReadOptions) -> list[Run]:
    """One damaged job does not hide the others."""
    try:
        return _read_job(job, options)
    except UnknownFormatError:
        raise
    except NelcraftError as error:
        unread = Run(benchmark=job.name, harness="evaluator", path=job.results, metric=None, job=job.root)
        return [replace(unread, unfinished=str(error), unreadable=True)]


def _outside_a_job(path: Path, options: ReadOptions) -> list[Run]:
    if path.suffix in (".yml", ".yaml") and path.is_file():
        return _read_job(job_around(path), options)
    found = _latest(_search(path, options)) or _by_name(path, options)
    if found:
        jobs = [job_around(run.path) for run in found]
        return [with_job_settings(with_summary(run, job), job) for run, job in zip(found, jobs, strict=True)]
    if (path / "logs").is_dir():
        return _read_job(job_at(path), options)
    what = "holds no rollouts or other results" if path.is_dir() else "is not in a format"
    formats = "; ".join(reader.FORMAT for reader in (*readers(), reader_named(TABLE)))
    raise NelcraftError(f"{path} {what} that nelcraft can read. It reads: {formats}; a launcher job (results.yml)")


def _search(top: Path, options: ReadOptions) -> Iterator[Run]:
    seen: set[tuple[Path, str]] = set()
    read: set[Path] = set()
    waiting, visited = [(top, 0)], 0
    while waiting:
        path, depth = waiting.pop()
        if (visited := visited + 1) > _MOST_PATHS:
            raise NelcraftError(f"{top} holds over {_MOST_PATHS:,} files; name the folder of one run")
        if path in read:
            continue
        reader = next((each for each in readers() if each.recognises(path)), None)
        for run in reader.read(path, options) if reader else ():
            if (run.path, run.benchmark) not in seen:
                seen.add((run.path, run.benchmark))
                read.add(run.path)
                yield run
        if reader is None and depth < _DEEPEST and path.is_dir():
            # Summaries come before rows, since reading one reads its rows too.
            children = sorted(path.iterdir(), key=lambda child: (child.suffix != ".json", child.name), reverse=True)
            waiting += [(child, depth + 1) for child in children if _is_searched(child)]


def _is_searched(path: Path) -> bool:
    return not _NOT_ENTERED.search(path.name) if path.is_dir() else path.is_file() and not path.name.startswith(".")


def _by_name(path: Path, options: ReadOptions) -> list[Run]:
    """A table is read where it is named, or where it is the only one in the folder that is named."""
    files = [child for child in path.iterdir() if _is_searched(child) and child.is_file()] if path.is_dir() else [path]
    reader = reader_named(TABLE)
    tables = list(filter(reader.recognises, files))
    return list(reader.read(tables[0], options)) if len(tables) == 1 else []


def _latest(runs: Iterable[Run]) -> list[Run]:
    """Of each benchmark in each folder, the newest run that is complete, or else the newest.

    A harness that was started several times leaves several. Pooling them would mix a quick trial with the real run,
    or one setup with another.
    """
    attempts: dict[object, list[Run]] = {}
    for index, run in enumerate(runs):
        folder = run.reruns_in or run.path.parent
        attempts.setdefault((folder, run.benchmark) if run.started else index, []).append(run)
    return [_best_of(same) for same in attempts.values()]


def _best_of(attempts: list[Run]) -> Run:
    if len(attempts) == 1:
        return attempts[0]
    *others, best = sorted(attempts, key=lambda run: (not run.unfinished, not run.limit, run.started))
    models = sorted({run.model for run in attempts if run.model})
    if len(models) > 1:
        folder = best.reruns_in or best.path.parent
        raise NelcraftError(
            f"{folder} has runs of {excerpt(best.benchmark)} on several models ({some_of(models)}); "
            f"name the file of the one you mean, such as {best.path.relative_to(folder)}"
        )
    message = (
        f"the folder has {counted(len(others), 'other run')} of this benchmark, and the newest complete one was "
        "used; to choose another, name its file"
    )
    return replace(best, problems=[*best.problems, warning("several-runs", message, str(best.path))])
