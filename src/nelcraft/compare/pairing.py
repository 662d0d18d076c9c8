"""One candidate against the baseline: the difference, what stands in its way, and the verdict."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from nelcraft.compare import comparability
from nelcraft.compare.difference import common_metric, measure, repeats_needed, subtract_summaries
from nelcraft.compare.flips import EvidenceOptions, find_flips
from nelcraft.compare.join import Pair, choose_key, join
from nelcraft.compare.metrics import shared_metrics
from nelcraft.compare.reading import Reading
from nelcraft.compare.results import REASONS, Comparison, Flip, SideSummary, TaskCounts
from nelcraft.errors import NelcraftError
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.stats.paired import few_differ
from nelcraft.stats.verdict import decide
from nelcraft.wording import counted


@dataclass(frozen=True, kw_only=True)
class Options:
    margin: float | None
    key: str | None
    allow: Collection[str]
    evidence: EvidenceOptions


def describe(side: Sequence[Reading]) -> SideSummary:
    first = side[0]
    return SideSummary(
        runs=tuple(reading.given for reading in side),
        folder=str(first.files.artifacts),
        mode=first.score.mode,
        model=first.settings.model,
        agent=first.score.agent,
        gym=next(iter(first.settings.gym.values()), None),
    )


def compare_sides(baseline: Sequence[Reading], candidate: Sequence[Reading], options: Options) -> Comparison:
    first, *others = readings = [*baseline, *candidate]
    have_rows = all(reading.run for reading in readings)
    key = choose_key(readings, options.key) if have_rows else None
    pairs = join(baseline, candidate, key) if key else []
    paired = [pair for pair in pairs if pair.is_scored]
    problems = [
        *(problem for other in others for problem in comparability.differences_of_setup(first, other)),
        *comparability.differences_of_tasks(pairs),
        *_unpaired(have_rows, key, paired),
        *comparability.replays(paired),
    ]
    codes = {problem.code for problem in problems}
    # One flag overrides a lost rollout, whether it shows in its run or between the two.
    code_of_gaps = "unequal-coverage" if "unequal-coverage" in codes else "incomplete-run"
    problems += comparability.own_problems("baseline", baseline, code_of_gaps)
    problems += comparability.own_problems("candidate", candidate, code_of_gaps)

    masked = tuple(pair.name for pair in pairs if not pair.is_scored and pair.is_masked)
    missing = tuple(pair.name for pair in pairs if not pair.is_scored and not pair.is_masked)
    flips = find_flips(paired, options.evidence)
    result = Comparison(
        candidate=describe(candidate),
        rehearsal=any(reading.files.is_rehearsal for reading in readings),
        metric=common_metric(readings),
        key=key,
        tasks=count_tasks(len(paired), flips, len(masked), len(missing)),
        unchecked=comparability.unchecked(first, others),
        masked_tasks=masked,
        missing_tasks=missing,
    )
    if "other-mode" not in codes or "other-mode" in options.allow:
        result = replace(result, flips=tuple(flips), metrics=shared_metrics(paired, baseline, candidate))
        if paired:
            result = measure(result, paired, head_to_head=all(reading.score.head_to_head for reading in readings))
        elif not have_rows:
            result = subtract_summaries(result, baseline, candidate)
    return _judge(result, [*dict.fromkeys(problems), *_doubts(result, options.margin)], paired, options)


def count_tasks(paired: int, flips: Sequence[Flip], masked: int, missing: int) -> TaskCounts:
    directions = [flip.direction for flip in flips if not flip.agent_error]
    return TaskCounts(
        paired=paired,
        identical=paired - len(flips),
        flipped=len(flips),
        masked=masked,
        missing=missing,
        regressed=directions.count("regressed"),
        improved=directions.count("improved"),
        agent_errors=len(flips) - len(directions),
    )


def _unpaired(have_rows: bool, key: str | None, paired: Sequence[Pair]) -> Iterator[RunProblem]:
    if not have_rows:
        yield warning(
            "summaries-only",
            "a side has only a summary, so tasks cannot be paired and there is no interval; name both runs' rollouts",
        )
    elif key is None:
        yield RunProblem(
            "no-task-identity",
            "neither an id nor the inputs tell the tasks apart, so they cannot be paired. Name a field with --key, "
            "or give --key position if both runs read the same file in the same order",
        )
    elif not paired:
        yield RunProblem(
            "nothing-to-compare", "no task was scored on both sides; `nelcraft score` accounts for each run"
        )


def _doubts(result: Comparison, margin: float | None) -> Iterator[RunProblem]:
    """What makes a verdict at this margin worth less than it looks. A PASS that could not fail is refused."""
    if not margin or result.delta.ci95 is None:
        return
    if result.method == "paired t" and few_differ(result.tasks.flipped, result.tasks.paired):
        yield warning(
            "few-differences",
            f"the reward differs in {result.tasks.flipped} of {counted(result.tasks.paired, 'task')}: too few to show "
            "how far it can differ, so the interval is too narrow",
        )
    scores = result.baseline_score.value, result.candidate_score.value
    if result.metric == "elo" and margin < 1:
        yield warning("odd-margin", f"the margin is in Elo points here, and {margin:g} of a point is next to none")
    elif result.metric != "elo" and margin >= 1 and all(0 <= (score or 0) <= 1 for score in scores):
        raise NelcraftError(f"--margin {margin:g} would pass any score from 0 to 1; one point is --margin 0.01")


def with_allowances(problems: Sequence[RunProblem], allowed: Collection[str]) -> tuple[RunProblem, ...]:
    return tuple(
        replace(problem, severity="warning", message=f"allowed by --allow {problem.code}: {problem.message}")
        if problem.code in allowed
        else problem
        for problem in problems
    )


def _judge(result: Comparison, found: Sequence[RunProblem], paired: Sequence[Pair], options: Options) -> Comparison:
    codes = {problem.code for problem in found}
    allowed = tuple(reason for reason in REASONS if reason in options.allow and reason in codes)
    problems = with_allowances(found, allowed)
    base, delta = result.baseline_score.value, result.delta.value
    relative = delta / abs(base) if base and delta is not None and result.metric != "elo" else None
    result = replace(result, problems=problems, allowed=allowed, relative_change=relative)
    if has_error(problems):
        return replace(result, verdict="INVALID")
    if options.margin is None:
        return result
    verdict = decide(result.delta, options.margin)
    if verdict != "INCONCLUSIVE" or result.delta.ci95 is None:
        return replace(result, verdict=verdict)
    return replace(result, verdict=verdict, repeats_needed=repeats_needed(result, paired, options.margin))
