"""The margin and the cap applied to measured benchmarks: a verdict for each, and one for all together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nelcraft.analysis.compare.benchmark import Measurement, Options
from nelcraft.analysis.compare.difference import share_of_scale
from nelcraft.analysis.compare.flips import has_flipped
from nelcraft.errors import NelcraftError
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.stats.difference import Difference
from nelcraft.stats.estimate import TAIL
from nelcraft.stats.rewards import few_differ
from nelcraft.stats.verdict import Verdict, judge, judge_with_cap, too_few_tasks
from nelcraft.wording import counted

# A loss that is shown stands, whatever became of the other benchmarks.
_WORST_FIRST: tuple[Verdict, ...] = ("FAIL", "INVALID", "INCONCLUSIVE", "PASS")
_LARGEST_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Ruling:
    verdict: Verdict | None
    # For each benchmark by name: its verdict, the largest loss that passes in its own unit, and doubts about a verdict.
    verdicts: dict[str, Verdict | None]
    limits: dict[str, float | None]
    doubts: dict[str, list[RunProblem]]
    margin_points: float | None = None
    cap_points: float | None = None
    # With a cap: the mean gain in points divided by 100, the verdict on it, and doubts about that.
    mean: Difference | None = None
    mean_verdict: Verdict | None = None
    mean_doubts: Sequence[RunProblem] = ()


def rule(every: Sequence[Measurement], overall: Sequence[Measurement], options: Options, is_table: bool) -> Ruling:
    """`overall` are those that make the overall verdict. In a table, the margin is in points on every scale."""
    runs = [run for each in every for run in each.runs]
    is_plain = not any(run.job for run in runs) and all(each.metric and each.metric.scale == (0, 1) for each in every)
    only = every[0].metric
    has_own_unit = not is_table and (only is None or only.scale is None or (is_plain and (options.margin or 0) < 1))
    margin = None if has_own_unit else in_points(options.margin, "--margin", is_plain)
    cap = in_points(options.cap, "--cap", is_plain)
    if margin is not None and margin >= 100 and not is_table:
        raise NelcraftError(f"--margin {margin:g} would pass any score; one point is --margin 1, or --margin 0.01")
    points = margin if cap is None else cap
    limits = {each.name: options.margin if has_own_unit else _in_unit(points, each) for each in every}
    verdicts = {each.name: _verdict(each, limits[each.name], options) for each in every}
    judged = [each for each in overall if each.has_both_sides or has_error(each.problems)]
    mean, mean_verdict, mean_doubts = None, None, []
    if cap is not None and margin is not None and judged:
        shares = [Difference() if has_error(each.problems) else as_share(each) for each in judged]
        usual = TAIL / (len(judged) + 1)
        tails = [options.looks[each.name].fail_tail if each.name in options.looks else usual for each in judged]
        capped = judge_with_cap(shares, margin / 100, cap / 100, tails)
        verdicts |= {each.name: _overruled(each) or own for each, own in zip(judged, capped.of_each, strict=True)}
        # The mean of a look at some benchmarks' first tasks is not the planned test.
        is_early = any(each.stopped_early for each in judged) and len(judged) > 1
        mean, mean_verdict = capped.mean, "INCONCLUSIVE" if is_early else capped.of_mean
        if len(judged) == 1 and judged[0].name in options.looks:
            look = options.looks[judged[0].name]
            mean_verdict = judge(mean, margin / 100, look.pass_tail, look.fail_tail)
        mean_doubts = list(_rare_failures(mean.scaled(100), margin, " points"))
    found = {mean_verdict, *(verdicts[each.name] for each in judged)}
    undecided: Verdict | None = None if options.margin is None else "INCONCLUSIVE"
    return Ruling(
        verdict=next((verdict for verdict in _WORST_FIRST if verdict in found), undecided),
        verdicts=verdicts,
        limits=limits,
        doubts={each.name: list(_doubts(each, limits[each.name], is_table)) for each in every},
        margin_points=margin,
        cap_points=cap,
        mean=mean,
        mean_verdict=mean_verdict,
        mean_doubts=mean_doubts,
    )


def in_points(limit: float | None, option: str, is_plain: bool) -> float | None:
    """0.02 and 2 both mean two points in a hundred. 0.5 is 50 points only where every score runs from 0 to 1."""
    if limit is not None and _LARGEST_SHARE <= limit < 1 and not is_plain:
        raise NelcraftError(
            f"{option} {limit:g} could mean {limit:g} points or {limit * 100:g}, because not every score here runs "
            f"from 0 to 1; give {limit / 100:g} for the first, or {limit * 100:g} for the second"
        )
    return limit and (limit * 100 if limit < 1 else limit)


def as_share(measured: Measurement) -> Difference:
    """The gain in points divided by 100."""
    if measured.metric is None:
        return Difference()
    return measured.gain.scaled(share_of_scale(measured.metric, measured.baseline_score.value))


def _in_unit(points: float | None, measured: Measurement) -> float | None:
    if points is None or measured.metric is None:
        return None
    return float(f"{points / 100 / share_of_scale(measured.metric, measured.baseline_score.value):.12g}")


def _overruled(measured: Measurement) -> Verdict | None:
    return "INVALID" if has_error(measured.problems) else "FAIL" if measured.only_candidate_broken else None


def _verdict(measured: Measurement, limit: float | None, options: Options) -> Verdict | None:
    if has_error(measured.problems):
        return "INVALID"
    if options.margin is None or not measured.has_both_sides:
        return None
    look = options.looks.get(measured.name)
    tails = (look.pass_tail, look.fail_tail) if look else (TAIL, TAIL)
    return _overruled(measured) or ("INCONCLUSIVE" if limit is None else judge(measured.gain, limit, *tails))


def _doubts(measured: Measurement, limit: float | None, is_table: bool) -> Iterator[RunProblem]:
    """What makes a verdict at this limit worth less than it looks."""
    gain, metric = measured.gain, measured.metric
    if not limit or not metric or gain.interval is None or has_error(measured.problems):
        return
    # The table shows a score that has a scale in points, so these messages do too.
    factor, unit = (100 / metric.unit, " points") if metric.scale and metric.kind == "mean" else (1, "")
    yield from _rare_failures(gain.scaled(factor), limit * factor, unit)
    if gain.method == "paired t" and few_differ(
        flipped := sum(map(has_flipped, measured.paired)), len(measured.paired)
    ):
        yield warning(
            "few-differences",
            f"the score differs in {flipped} of {counted(len(measured.paired), 'task')}, which is too few to show how "
            "far it can differ, so the interval may be too narrow",
        )
    score = measured.baseline_score.value
    if metric.scale and score is not None and not metric.lower_is_better and score - metric.scale[0] <= limit:
        message = (
            f"the baseline's score of {score * factor:.4g}{unit} is so low that no candidate could lose "
            f"{limit * factor:g}{unit} on this benchmark"
        )
        yield warning("odd-margin", message)
    if metric.kind != "mean" and limit < 1 and not is_table:
        yield warning("odd-margin", f"the margin is in Elo points here, so {limit:g} allows almost no loss")


def _rare_failures(gain: Difference, limit: float, unit: str) -> Iterator[RunProblem]:
    if too_few_tasks(gain, limit):
        yield warning(
            "too-few-tasks",
            f"{gain.tasks:,.0f} tasks cannot rule out rare, complete failures: the loss could be up to "
            f"{-gain.worst_case():.3g}{unit}, against a limit of {limit:.3g}. Use more tasks, or accept a larger loss",
        )
