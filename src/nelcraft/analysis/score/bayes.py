"""Bayes@N, for a run of N independent trials of each task that score 0 or 1."""

from collections.abc import Iterator

from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.stats.bayes import Posterior, bayes_at_n
from nelcraft.wording import counted, some_of

_DAMAGE = {"duplicate-rows": "duplicate rows", "unplanned-rows": "unplanned rows", "broken-line": "a broken line"}


def posterior(run: Run) -> tuple[Posterior | None, list[RunProblem]]:
    """Bayes@N, or the reasons to refuse it."""
    if reasons := list(_faults_of_outcomes(run)) or run.check_trials():
        return None, [RunProblem("bayes-refused", f"Bayes@N cannot be computed: {reason}") for reason in reasons]
    successes = run.scored_tasks.sums(run.scored_tasks.samples.column("score"))
    return bayes_at_n(successes.tolist(), int(run.scored_tasks.sizes[0])), []


def _faults_of_outcomes(run: Run) -> Iterator[str]:
    if run.mode != "reward":
        yield f"GDPVal's {run.mode} grader gives partial credit, not just 0 or 1; use the score and its interval"
        return
    counts = run.counts
    if not run.planned:
        yield f"trials may be missing, as there is no plan; {run.advice.get_plan or 'use the score and its interval'}"
    for count, what in ((counts.missing, "missing"), (counts.failed, "failed"), (counts.masked, "masked")):
        if count:
            yield f"{counted(count, f'{what} trial')}, and dropping trials would bias it; finish the run"
    for code in _DAMAGE.keys() & {problem.code for problem in run.problems}:
        yield f"the run has {_DAMAGE[code]}; run it again into a new folder"
    if graded := [f"{sample.score:g}" for sample in run.scored if sample.score not in (0, 1)]:
        yield f"it needs rewards of 0 or 1, but this run has {some_of(graded)}; use the score and its interval"
    if len(sizes := set(run.tasks.sizes.tolist())) > 1:
        yield f"tasks have unequal trial counts ({min(sizes)} to {max(sizes)}); give all the same number of repeats"
