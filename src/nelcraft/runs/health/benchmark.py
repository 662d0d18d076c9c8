"""What the files of a benchmark's job say of its health. It has no rows, only the adapter's counts and its results."""

from dataclasses import dataclass

from nelcraft.documents import Problem
from nelcraft.runs.health.evidence import Evidence
from nelcraft.runs.locate import RunFiles
from nelcraft.runs.suite.jobs import is_suite, jobs_in
from nelcraft.runs.suite.responses import Responses, read_responses
from nelcraft.runs.suite.scores import score_benchmark
from nelcraft.wording import counted, some_of

# Of the problems of `score`. The others qualify a figure, or are what a canary is meant to have.
_GRAVE = ("failed-rollouts", "no-headline")
_LESSER = ("cut-off", "refused-requests", "off-scale", "replayed-responses")


@dataclass(frozen=True)
class Signs:
    responses: int
    evidence: list[Evidence]
    problems: list[Problem]
    warnings: list[Problem]


def benchmark_signs(files: RunFiles) -> Signs | None:
    """None for a job of Gym's."""
    jobs = jobs_in(files.root)
    if not is_suite(jobs):
        return None
    scored = score_benchmark(jobs)
    found = [Problem(problem.code, problem.message, problem.file) for problem in scored.problems]
    problems = [problem for problem in found if problem.code in _GRAVE]
    responses = read_responses(files.artifacts) or Responses()
    if sum(responses.refused.values()) > responses.answered:
        message = (
            f"the server refuses most requests (status {some_of(sorted(responses.refused))}); "
            "read logs/server-*.log, and check the model's name, the key and the context"
        )
        problems.append(Problem("policy-refused", message, str(files.artifacts / "eval_factory_metrics.json")))
    is_over = bool(scored.score.runs)
    answers = f"{counted(responses.answered, 'response')}, {responses.cut_off:,} cut off"
    evidence = [Evidence("responses", True, answers)] if responses.answered else []
    evidence.append(Evidence("results", is_over, "in results.yml" if is_over else "none until the job ends"))
    return Signs(responses.answered, evidence, problems, [problem for problem in found if problem.code in _LESSER])
