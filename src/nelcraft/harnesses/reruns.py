"""Choosing among the runs that a harness left in one folder when it was started several times."""

from collections.abc import Iterable
from dataclasses import replace

from nelcraft.errors import NelcraftError
from nelcraft.model.problems import warning
from nelcraft.model.run import Run
from nelcraft.wording import counted, excerpt, some_of


def latest(runs: Iterable[Run]) -> list[Run]:
    """Of each benchmark in each folder, the newest run that is complete, or else the newest.

    Pooling them would mix a quick trial with the real run, or one setup with another.
    """
    attempts: dict[object, list[Run]] = {}
    for index, run in enumerate(runs):
        attempts.setdefault((run.path.parent, run.benchmark) if run.started else index, []).append(run)
    return [_best_of(same) for same in attempts.values()]


def _best_of(attempts: list[Run]) -> Run:
    if len(attempts) == 1:
        return attempts[0]
    *others, best = sorted(attempts, key=lambda run: (not run.unfinished, not run.limit, run.started))
    models = sorted({run.model for run in attempts if run.model})
    if len(models) > 1:
        raise NelcraftError(
            f"{best.path.parent} has runs of {excerpt(best.benchmark)} on several models ({some_of(models)}); "
            f"name the file of the one you mean, such as {best.path.name}"
        )
    message = (
        f"the folder has {counted(len(others), 'other run')} of this benchmark, and the newest complete one was "
        "used; to choose another, name its file"
    )
    return replace(best, problems=[*best.problems, warning("several-runs", message, str(best.path))])
