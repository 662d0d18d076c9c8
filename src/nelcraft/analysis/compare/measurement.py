"""One candidate against the baseline on one benchmark: the difference, and what stands in the way of a verdict."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nelcraft.analysis.compare import comparability
from nelcraft.analysis.compare.difference import common_metric, paired_gain, paired_scores, unpaired_gain
from nelcraft.analysis.compare.unanswered import UNANSWERED, Answered, only_answered
from nelcraft.analysis.compare.weak_baseline import DAMAGED, damage_doubts, repaired_gain
from nelcraft.analysis.matching import NO_PAIRS, Pairs, choose_key, join
from nelcraft.analysis.score.scored import Scored, score_benchmark
from nelcraft.analysis.score.soundness import BROKEN, MOSTLY, OR_ACCEPT, PARTIAL, is_all_zeros, share_unanswered
from nelcraft.model.margin import Margin
from nelcraft.model.problems import Doubt, RunProblem, labelled, plain, warning
from nelcraft.model.run import Metric, Run
from nelcraft.stats.arrays import Array
from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import Estimate
from nelcraft.stats.looks import JointLook

DEFAULT_TAIL = 20
# A benchmark without a headline gets no verdict, which is not the fault of its run.
_NO_OBSTACLE = ("unknown-task", "no-headline")
# Any other error of a side means that it is incomplete.
_NEARLY_AS_MANY = 2 / 3
_OWN_REASONS = (BROKEN, "mixed-runs", "off-scale")
_NO_ESTIMATE = Estimate()
_NO_DIFFERENCE = Difference()


@dataclass(frozen=True, kw_only=True)
class Options:
    margin: Margin | None = None
    cap: Margin | None = None
    lower_is_better: bool | None = None
    key: str | None = None
    allow: Collection[str] = ()
    tail: int = DEFAULT_TAIL
    by: Sequence[str] = ()
    max_token_growth: float | None = None
    # Compare only the first tasks of each benchmark, at this look's error rates.
    look: JointLook = field(default_factory=JointLook)
    # For a study that has no verdict yet: why not. An error among them makes the comparison INVALID.
    pending: Sequence[RunProblem] = ()
    # A study has checked that two servers answered, so equal replies are no sign of a replay.
    has_two_servers: bool = False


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
    paired: Pairs = NO_PAIRS
    unpaired: Pairs = NO_PAIRS
    baseline_score: Estimate = _NO_ESTIMATE
    candidate_score: Estimate = _NO_ESTIMATE
    # In the unit of the metric, and negative for a loss.
    gain: Difference = _NO_DIFFERENCE
    # The gain against a baseline that is right wherever only its reply was damaged.
    repaired: Difference | None = None
    # With unanswered tasks: the gain, as repaired, if all went against the candidate; and if all went its way.
    extremes: tuple[Difference, Difference] | None = None
    # By the code of each doubt, how much of the gain it may account for, in points divided by 100.
    flattery: Mapping[str, float] = field(default_factory=dict)
    # The candidate's own responses are broken and the baseline's are not, which is a loss whatever the scores say.
    only_candidate_broken: bool = False
    # False for a benchmark that only one side ran.
    has_both_sides: bool = True
    stopped_early: bool = False

    @property
    def runs(self) -> list[Run]:
        return [*self.baseline.runs, *self.candidate.runs]

    @property
    def share_per_unit(self) -> float:
        return self.metric.share_per_unit(self.baseline_score.value) if self.metric else 1

    @property
    def shows_a_loss(self) -> bool:
        interval = self.gain.estimate().ci95
        return bool(interval and interval[1] < 0)

    @property
    def masked(self) -> Array:
        """Which of the unpaired tasks the harness left out."""
        masked: Array = np.any([side.sums(side.samples.have("status", "masked")) for side in self.unpaired.sides], 0)
        return masked


def measure(
    name: str, baseline: Sequence[Run], candidate: Sequence[Run], options: Options, *, is_alone: bool = True
) -> Measurement:
    """`is_alone` is false where other benchmarks can give a verdict if this one shows nothing."""
    stopped_early = False
    if (look := options.look.each.get(name)) and (tasks := look.tasks):
        stopped_early = any(tasks < len(run.tasks) + (run.tasks_left_out or 0) for run in (*baseline, *candidate))
        # At the last look, a finished run keeps its summary, so that its rows are still checked against that.
        baseline, candidate = (
            [run.first(tasks) if run.unfinished or tasks < len(run.tasks) else run for run in side]
            for side in (baseline, candidate)
        )
    answered = only_answered(baseline, candidate, options.key)
    baseline, candidate = answered.baseline, answered.candidate
    before, after = score_benchmark(baseline), score_benchmark(candidate)
    result = Measurement(name=name, baseline=before, candidate=after, problems=[], stopped_early=stopped_early)
    if not (baseline and candidate):
        side, option = ("candidate", "--pool") if baseline else ("baseline", "--pool-baseline")
        message = f"the {side} lacks this benchmark; run it, and add that run with {option}"
        problems = [RunProblem("unequal-coverage", message)]
        return replace(result, problems=with_allowed(problems, options), has_both_sides=False)
    problems = []
    if before.runs and after.runs:
        result, problems = _between(result, options)
        result, problems = _with_extremes(result, answered, options), [*answered.problems, *problems]
    # One flag overrides a lost sample, whether it shows in its own run or between the two.
    gaps = "unequal-coverage" if any(problem.code == "unequal-coverage" for problem in problems) else "incomplete-run"
    broken, excused = _broken(result, options, is_alone)
    is_same_part = _cover_the_same_part(result)
    rehearsals = [each for side in (before, after) for each in side.problems if each.code == "rehearsal"]
    sides = {
        "baseline": _own(before, baseline, gaps, excused[0], is_same_part),
        "candidate": _own(after, candidate, gaps, excused[1], is_same_part),
    }
    if is_same_part:
        message = f"both runs cover the same part of the data set ({baseline[0].limit}), so the verdict is on that part"
        problems.append(warning(PARTIAL, message))
    # The words for damage depend on the margin.
    shown = [problem for problem in problems if problem.code != DAMAGED]
    return replace(
        result,
        problems=with_allowed([*shown, *broken, *rehearsals, *labelled(sides)], options),
        flattery=_flattery(result, [problem for problem in problems if isinstance(problem, Doubt)], options),
        only_candidate_broken=excused == (False, True) or (excused[1] and after.is_unanswered),
    )


def _with_extremes(result: Measurement, answered: Answered, options: Options) -> Measurement:
    metric = result.metric
    if metric is None or not result.paired or {"unequal-coverage", "incomplete-run"} & set(options.allow):
        return result
    if (extremes := answered.extremes(metric)) is None:
        return result
    repaired = None if DAMAGED in options.allow else repaired_gain(metric, extremes[0])
    return replace(result, extremes=(repaired or paired_gain(metric, extremes[0]), paired_gain(metric, extremes[1])))


def _broken(result: Measurement, options: Options, is_alone: bool) -> tuple[list[RunProblem], tuple[bool, bool]]:
    """Errors that only both runs together show, and for each side whether a broken run still gets a verdict."""
    before, after = result.baseline, result.candidate
    is_broken = [any(problem.code == BROKEN for problem in side.problems) for side in (before, after)]
    can_fail = BROKEN not in options.allow
    are_zeros = all(is_all_zeros(side.runs) and not side.runs[0].is_agreement for side in (before, after))
    is_as_low = is_broken == [False, True] and not after.is_unanswered and not result.shows_a_loss
    if not is_alone and can_fail and (is_broken[0] or are_zeros or is_as_low) and not before.is_unanswered:
        # One low benchmark must not void the others. Its headroom decides whether it is left out.
        return [], (True, True)
    if are_zeros and not any(is_broken):
        message = "every sample of both runs scored 0, which cannot reveal a loss; use more tasks"
        return [RunProblem(BROKEN, message)], (False, False)
    if is_as_low or (is_broken == [False, True] and not result.shows_a_loss and _answer_as_seldom(before, after)):
        message = "the baseline scores hardly better than the broken candidate, so these runs cannot reveal a loss"
        return [RunProblem(BROKEN, message)], (False, False)
    return [], (False, is_broken == [False, True] and can_fail)


def _answer_as_seldom(baseline: Scored, candidate: Scored) -> bool:
    """Whether the baseline, too, is near the line at which a run counts as broken for its missing answers."""
    before, after = (
        max((share_unanswered(run, side.estimate)[0] for run in side.runs), default=0) for side in (baseline, candidate)
    )
    return after > MOSTLY and before > after * _NEARLY_AS_MANY


def _cover_the_same_part(result: Measurement) -> bool:
    """Whether every run was limited on purpose, and to the same tasks."""
    limits = {run.limit for run in result.runs}
    if None in limits or not (result.baseline.runs and result.candidate.runs):
        return False
    if result.paired:
        return bool(result.unpaired.on_both_sides.all())
    return len(limits) == 1 and result.baseline.tasks == result.candidate.tasks


def _flattery(result: Measurement, of_both: Sequence[Doubt], options: Options) -> dict[str, float]:
    """A doubt favours the candidate if it may have lowered the baseline's score, or raised the candidate's."""
    sizes: dict[str, float] = {}
    sides = result.baseline, result.candidate
    for code, cancels in {doubt.code: doubt.cancels for side in sides for doubt in side.doubts}.items():
        (lowered, raised), (their_lowered, their_raised) = (_sizes_of(code, side) for side in sides)
        net = max(lowered - their_lowered, 0) + max(their_raised - raised, 0)
        sizes[code] = net if cancels else lowered + their_raised
    if result.repaired and result.repaired.value is not None and result.gain.value is not None:
        sizes[DAMAGED] = (result.gain.value - result.repaired.value) * result.share_per_unit
    if result.extremes:
        known = result.gain if DAMAGED in options.allow else result.repaired or result.gain
        sizes[UNANSWERED] = ((known.value or 0) - (result.extremes[0].value or 0)) * result.share_per_unit
    for doubt in of_both:
        sizes[doubt.code] = sizes.get(doubt.code, 0) + doubt.may_raise
    return {code: size for code, size in sizes.items() if size > 0}


def _sizes_of(code: str, side: Scored) -> tuple[float, float]:
    """How far the doubts with this code may have lowered the side's score, and how far raised it."""
    doubts, runs = [doubt for doubt in side.doubts if doubt.code == code], max(len(side.runs), 1)
    return sum(doubt.may_lower for doubt in doubts) / runs, sum(doubt.may_raise for doubt in doubts) / runs


def _between(result: Measurement, options: Options) -> tuple[Measurement, list[RunProblem]]:
    before, after, runs = result.baseline, result.candidate, result.runs
    have_samples = before.has_samples and after.has_samples
    key = choose_key(runs, options.key) if have_samples else None
    pairs = join(before.runs, after.runs, key) if key else NO_PAIRS
    scored = pairs.scored()
    paired = scored.only(scored.on_both_sides)
    metric = common_metric(runs)
    problems = [
        *comparability.differences_of_models(before.runs, after.runs),
        *(problem for other in runs[1:] for problem in comparability.differences_of_setup(runs[0], other)),
        *comparability.doubtful_scale(runs),
        *comparability.differences_of_tasks(pairs, runs),
        *(_not_paired(key, paired) if have_samples else ()),
    ]
    if not any(problem.code in ("same-run", "same-checkpoint") for problem in problems):
        problems += comparability.signs_of_replay(paired, before.runs, after.runs, options.has_two_servers)
    result = replace(result, metric=metric, key=key, paired=paired, unpaired=pairs.only(~scored.on_both_sides))
    is_other_mode = any(problem.code == "other-mode" for problem in problems) and "other-mode" not in options.allow
    if metric is None or is_other_mode or (have_samples and not paired):
        return result, problems
    if paired:
        (old, new), gain = paired_scores(metric, paired), paired_gain(metric, paired)
        result = replace(result, repaired=repaired_gain(metric, paired))
    else:
        old, new, gain = unpaired_gain(metric, before, after)
    problems += damage_doubts(before, after, paired)
    return replace(result, baseline_score=old, candidate_score=new, gain=gain), problems


def _not_paired(key: str | None, paired: Pairs) -> Iterator[RunProblem]:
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


def _own(
    side: Scored, given: Sequence[Run], code_of_gaps: str, is_excused: bool, is_same_part: bool
) -> Iterator[RunProblem]:
    """What `score` says of one side. A run that is not reportable cannot be compared either."""
    if any(run.judged_again for run in side.runs):
        yield warning("judged-again", "this run only judged the deliverables of an earlier run")
    # Where the samples record cut-offs, the comparison of behaviour shows them.
    is_shown = any(run.scored.have("cut_off").any() for run in side.runs)
    for problem in side.problems:
        if problem.code in ("rehearsal", *["cut-off"] * is_shown, *[PARTIAL] * is_same_part):
            continue
        if problem.code == "coverage-unknown":
            # `compare` has no --min-coverage, and needs none.
            yield replace(problem, severity="warning", message=problem.message.removesuffix(OR_ACCEPT))
        elif problem.code in _NO_OBSTACLE or (problem.code == BROKEN and is_excused):
            yield replace(problem, severity="warning")
        elif problem.code == "job-unfinished" and any(run.unreadable for run in given):
            yield replace(problem, code="unreadable-run")
        elif problem.severity == "error" and problem.code not in _OWN_REASONS:
            yield replace(problem, code=code_of_gaps)
        else:
            yield problem


def with_allowed(problems: Iterable[RunProblem], options: Options) -> list[RunProblem]:
    return [
        replace(problem, severity="warning", message=f"allowed by --allow {problem.code}: {problem.message}")
        if problem.code in options.allow
        else problem
        for problem in plain(problems)
    ]
