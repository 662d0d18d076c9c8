"""One candidate against the baseline on one benchmark: the difference, and what stands in the way of a verdict."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nelcraft.analysis.compare import comparability
from nelcraft.analysis.compare.difference import common_metric, paired_gain, paired_scores, unpaired_gain
from nelcraft.analysis.join import Pair, choose_key, join
from nelcraft.analysis.score.benchmark import Scored, score_benchmark
from nelcraft.analysis.score.coverage import OR_ACCEPT
from nelcraft.analysis.score.soundness import BROKEN, is_all_zeros, is_only_wrong
from nelcraft.model.problems import RunProblem, labelled, warning
from nelcraft.model.run import Metric, Run
from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.looks import Look

DEFAULT_TAIL = 20
# A benchmark without a headline gets no verdict, which is not the fault of its run.
_NO_OBSTACLE = ("unknown-task", "no-headline")
# Any other error of a side means that it is incomplete.
_OWN_REASONS = (BROKEN, "mixed-runs", "off-scale")
_NO_ESTIMATE = Estimate()
_NO_DIFFERENCE = Difference()


@dataclass(frozen=True, kw_only=True)
class Options:
    margin: float | None = None
    cap: float | None = None
    key: str | None = None
    allow: Collection[str] = ()
    tail: int = DEFAULT_TAIL
    by: Sequence[str] = ()
    max_token_growth: float | None = None
    # By benchmark: compare only the first tasks, at this look's error rates.
    looks: Mapping[str, Look] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that is known of one benchmark before the margin is applied."""

    name: str
    baseline: Scored
    candidate: Scored
    problems: list[RunProblem]
    metric: Metric | None = None
    key: str | None = None
    # The tasks that were scored on both sides, and all the others.
    paired: Sequence[Pair] = ()
    unpaired: Sequence[Pair] = ()
    baseline_score: Estimate = _NO_ESTIMATE
    candidate_score: Estimate = _NO_ESTIMATE
    # In the unit of the metric, and negative for a loss.
    gain: Difference = _NO_DIFFERENCE
    # The candidate's own responses are broken and the baseline's are not, which is a loss whatever the scores say.
    only_candidate_broken: bool = False
    # False for a benchmark that only one side ran.
    has_both_sides: bool = True
    stopped_early: bool = False

    @property
    def runs(self) -> list[Run]:
        return [*self.baseline.runs, *self.candidate.runs]


def measure(name: str, baseline: Sequence[Run], candidate: Sequence[Run], options: Options) -> Measurement:
    stopped_early = False
    if look := options.looks.get(name):
        stopped_early = any(look.tasks < len(run.tasks) + (run.tasks_left_out or 0) for run in (*baseline, *candidate))
        # At the last look, a finished run keeps its summary, so that its rows are still checked against that.
        baseline, candidate = (
            [run.first(look.tasks) if run.unfinished or look.tasks < len(run.tasks) else run for run in side]
            for side in (baseline, candidate)
        )
    before, after = score_benchmark(baseline), score_benchmark(candidate)
    result = Measurement(name=name, baseline=before, candidate=after, problems=[], stopped_early=stopped_early)
    if not (baseline and candidate):
        side, option = ("candidate", "--pool") if baseline else ("baseline", "--pool-baseline")
        problems = [
            RunProblem("unequal-coverage", f"the {side} lacks this benchmark; run it, and add that run with {option}")
        ]
        return replace(result, problems=with_allowed(problems, options), has_both_sides=False)
    problems = []
    if before.runs and after.runs:
        result, problems = _between(result, options)
    # One flag overrides a lost sample, whether it shows in its own run or between the two.
    gaps = "unequal-coverage" if any(problem.code == "unequal-coverage" for problem in problems) else "incomplete-run"
    is_broken = [any(problem.code == BROKEN for problem in side.problems) for side in (before, after)]
    if not any(is_broken) and all(is_all_zeros(side.runs) for side in (before, after)):
        problems.append(
            RunProblem(BROKEN, "every sample of both runs scored 0, which cannot reveal a loss; use more tasks")
        )
    if is_broken == [False, True] and is_only_wrong(after.runs) and not _shows_a_loss(result.gain):
        is_broken = [True, True]
        problems.append(RunProblem(BROKEN, "the baseline also scores almost 0, so these runs cannot reveal a loss"))
    fails = is_broken == [False, True] and BROKEN not in options.allow
    rehearsals = [each for side in (before, after) for each in side.problems if each.code == "rehearsal"]
    sides = {"baseline": _own(before, baseline, gaps, False), "candidate": _own(after, candidate, gaps, fails)}
    problems = list(dict.fromkeys([*problems, *rehearsals, *labelled(sides)]))
    return replace(result, problems=with_allowed(problems, options), only_candidate_broken=fails)


def _shows_a_loss(gain: Difference) -> bool:
    interval = gain.estimate().ci95
    return bool(interval and interval[1] < 0)


def _between(result: Measurement, options: Options) -> tuple[Measurement, list[RunProblem]]:
    before, after, runs = result.baseline, result.candidate, result.runs
    have_samples = before.has_samples and after.has_samples
    key = choose_key(runs, options.key) if have_samples else None
    pairs = join(before.runs, after.runs, key) if key else []
    paired = [pair for pair in pairs if pair.baseline.scored and pair.candidate.scored]
    problems = [
        *comparability.differences_of_models(before.runs, after.runs),
        *(problem for other in runs[1:] for problem in comparability.differences_of_setup(runs[0], other)),
        *comparability.doubtful_scale(runs),
        *comparability.differences_of_tasks(pairs, runs),
        *(_not_paired(key, paired) if have_samples else ()),
        *comparability.replays(paired, runs),
    ]
    metric = common_metric(runs)
    unpaired = [pair for pair in pairs if not (pair.baseline.scored and pair.candidate.scored)]
    result = replace(result, metric=metric, key=key, paired=paired, unpaired=unpaired)
    is_other_mode = any(problem.code == "other-mode" for problem in problems) and "other-mode" not in options.allow
    if metric is None or is_other_mode or (have_samples and not paired):
        return result, problems
    if not paired:
        old, new, gain = unpaired_gain(metric, before, after)
    else:
        is_whole = not unpaired and metric.kind == "mean" and before.metric == after.metric == metric
        old, new = (before.estimate, after.estimate) if is_whole else paired_scores(metric, paired)
        gain = paired_gain(metric, paired)
    return replace(result, baseline_score=old, candidate_score=new, gain=gain), problems


def _not_paired(key: str | None, paired: Sequence[Pair]) -> Iterator[RunProblem]:
    if key is None:
        yield RunProblem(
            "no-task-identity",
            "the tasks cannot be paired, because no id or input identifies them in both runs. Name a "
            "field with --key, or give --key position if both runs read the same file in the same order",
        )
    elif not paired:
        yield RunProblem(
            "nothing-to-compare", "no task was scored on both sides; `nelcraft score` shows what each run has"
        )


def _own(side: Scored, given: Sequence[Run], code_of_gaps: str, fails: bool) -> Iterator[RunProblem]:
    """What `score` says of one side. A run that is not reportable cannot be compared either."""
    if any(run.judged_again for run in side.runs):
        yield warning("judged-again", "this run only judged the deliverables of an earlier run")
    # Where the samples record cut-offs, the comparison of behaviour shows them.
    is_shown = any(sample.cut_off for run in side.runs for sample in run.scored)
    for problem in side.problems:
        if problem.code == "rehearsal" or (problem.code == "cut-off" and is_shown):
            continue
        if problem.code == "coverage-unknown":
            # `compare` has no --min-coverage, and needs none.
            yield replace(problem, severity="warning", message=problem.message.removesuffix(OR_ACCEPT))
        elif problem.code in _NO_OBSTACLE or (problem.code == BROKEN and fails):
            yield replace(problem, severity="warning")
        elif problem.code == "job-unfinished" and any(run.unreadable for run in given):
            yield replace(problem, code="unreadable-run")
        elif problem.severity == "error" and problem.code not in _OWN_REASONS:
            yield replace(problem, code=code_of_gaps)
        else:
            yield problem


def with_allowed(problems: Sequence[RunProblem], options: Options) -> list[RunProblem]:
    return [
        replace(problem, severity="warning", message=f"allowed by --allow {problem.code}: {problem.message}")
        if problem.code in options.allow
        else problem
        for problem in problems
    ]
