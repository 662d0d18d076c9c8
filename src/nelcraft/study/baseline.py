"""A baseline that has run already: a finished run, or the baseline of another study."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nelcraft.errors import NelcraftError
from nelcraft.execute.remote import local_copy
from nelcraft.execute.variables import submit_environment
from nelcraft.harnesses.search import read_runs
from nelcraft.model.run import Run
from nelcraft.progress import Progress
from nelcraft.runner.job import EXACT
from nelcraft.study import is_study
from nelcraft.study.file import Study, beside
from nelcraft.study.workspace import open_study
from nelcraft.wording import some_of


def finished_baseline(study: Study, path: Path, benchmarks: Sequence[str], progress: Progress) -> list[Run]:
    """Its runs of the study's benchmarks. Refuses one that could only give INVALID."""
    given = beside(path, study.baseline.run or "")
    runs = [run for run in read_baseline(given, progress) if run.benchmark in benchmarks]
    if lacking := [name for name in benchmarks if name not in {run.benchmark for run in runs}]:
        raise NelcraftError(
            f"the baseline {given} has no run of {some_of(lacking)}; leave that out, or give the baseline's model"
        )
    if faults := list(dict.fromkeys(fault for run in runs for fault in _faults(run, study))):
        advice = "change the study to match, or give the baseline's model so that it runs again"
        raise NelcraftError("\n  ".join([f"the baseline {given} does not fit this study; {advice}:", *faults]))
    return runs


def read_baseline(given: str, progress: Progress, seen: tuple[Path, ...] = ()) -> list[Run]:
    if not is_study(given):
        return read_runs(local_copy(given, progress))
    if (path := Path(given).resolve()) in seen:
        raise NelcraftError(f"the study {given} takes its baseline from itself; give the baseline's model")
    other = open_study(given, progress)
    if other.study.baseline.run:
        return read_baseline(beside(other.path, other.study.baseline.run), progress, (*seen, path))
    place = other.place(submit_environment, progress)
    found = [place.observe(job) for job in other.jobs if job.is_baseline]
    if not all(each.finished for each in found):
        raise NelcraftError(
            f"the baseline of {given} has not run to its end. Add your candidates to that study, "
            "or set `stop_early: false` there and launch it again"
        )
    return [run for each in found for run in each.read_runs()]


def grader_of(run: Run) -> str | None:
    """None unless one of nelcraft's own graders graded it."""
    named = run.settings.get("benchmark settings", {}).get("verifier.grader")
    return (named.value if named else EXACT) if "grader version" in run.settings else None


def _faults(run: Run, study: Study) -> Iterator[str]:
    """What the study file alone shows. The rest of the setup is compared as soon as a candidate's canary has run."""
    if (run.unfinished or run.counts.missing) and not {"incomplete-run", "unequal-coverage"} & set(study.allow):
        yield f"{run.benchmark} is not finished"
    if study.grader and (grader := grader_of(run)) and grader != study.grader:
        yield f"{run.benchmark} was graded with `{grader}`, and the study's grader is `{study.grader}`"
    if "other-sampling" in study.allow:
        return
    if run.temperature is not None and run.temperature != study.temperature:
        yield f"its temperature is {run.temperature:g}, and the study's is {study.temperature:g}"
    if run.token_limit and study.max_output_tokens and run.token_limit != study.max_output_tokens:
        yield f"its limit on output tokens is {run.token_limit}, and the study's is {study.max_output_tokens}"
