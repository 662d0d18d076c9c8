"""Whether a score may be reported: the run covers its data set, and it measured a working model."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.columns import Samples
from nelcraft.model.problems import Doubt, RunProblem, has_error, warning
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import UNPARSABLE, anchors_of, matchups
from nelcraft.readers.nested_errors import hides_cause
from nelcraft.stats.arrays import Array
from nelcraft.stats.elo import Matchup, elo, win_rate
from nelcraft.stats.estimate import Estimate

PARTIAL = "partial-data-set"
OR_ACCEPT = ", or accept it as it is with --min-coverage 0"
BROKEN = "broken-run"
# With fewer samples, a score of 0 can be bad luck.
_ENOUGH_FOR_ZEROS = 10
MOSTLY = 0.5
# A weak model often fails to mark its answer, so this share has to be higher.
_ALMOST_ALL = 0.8
_NOTABLE_SHARE = 0.02
_MANY_ERRORS = 0.1
# As a share of the scale.
_NEAR_CHANCE = 0.1
_CHECK_PARSER = "check the server's reasoning parser and chat template, and read a few responses"


def coverage(run: Run) -> float | None:
    """The share of the data set's samples that were scored; in comparison mode, of its votes. None if unknown."""
    if not run.scored:
        return 0.0 if run.has_samples else None
    if run.planned is None or (run.limit and run.tasks_left_out is None):
        return None
    of_plan = 1 - run.votes.lost / run.votes.planned if run.votes else len(run.scored) / max(run.planned, 1)
    return min(of_plan, 1) / _data_set_per_plan(run)


def _is_canary(run: Run) -> bool:
    return bool(run.limit or run.tasks_left_out)


def _data_set_per_plan(run: Run) -> float:
    return 1 + run.tasks_left_out / len(run.tasks) if run.tasks_left_out else 1


def coverage_problems(run: Run, min_coverage: float = 1) -> list[RunProblem]:
    """Why the run is not complete. Gaps that `min_coverage` allows are warnings."""
    has_a_score = bool(run.scored if run.has_samples else run.stated or run.figures)
    # A share such as 7/10 must meet 0.7, whatever the rounding.
    allowed = has_a_score and (coverage(run) or 0) >= min_coverage - 1e-12
    gaps = [replace(gap, severity="warning") if allowed else gap for gap in _gaps(run)]
    return [*gaps, *_errors_scored_as_zero(run)]


def _gaps(run: Run) -> Iterator[RunProblem]:
    counts, resume = run.counts, run.advice.resume
    if not run.samples and run.stage is not None:
        yield RunProblem(
            "final-stage-missing", f"the run has not reached stage {run.stage}, which gives the score; {resume}"
        )
        return
    if not run.has_samples and not run.stated and not run.figures and not has_error(run.problems):
        yield RunProblem("no-rollouts", "the run has no rollouts; run `nelcraft check` to find the cause")
        return
    of_all = f"of {run.planned or len(run.samples):,} {'' if run.stage is None else 'final-stage '}rollouts"
    if counts.failed:
        failed = _with_status(run, "failed")
        yield RunProblem(
            "failed-rollouts",
            f"{counts.failed:,} {of_all} failed {_which(failed)}. "
            f"If the config or a key must change, launch a new run; otherwise {resume}",
        )
    if counts.masked:
        masked = _with_status(run, "masked")
        yield RunProblem(
            "masked-rollouts",
            f"{counts.masked:,} {of_all} have no score {_which(masked)}. "
            "Resuming does not retry them, so fix the cause and launch a new run",
        )
    if counts.missing:
        names = _with_status(run, "missing").listed()
        yield RunProblem(
            "missing-rollouts",
            f"{counts.missing:,} {of_all} are missing{f' ({names})' if names else ''}. Wait if the job is still "
            f"running; otherwise {resume}",
        )
    yield from _lost_votes(run)
    yield from _beyond_the_plan(run)


def _with_status(run: Run, status: str) -> Samples:
    return run.columns.where(run.columns.have("status", status))


def _which(lost: Samples) -> str:
    causes = Counter(sample.cause or "no cause recorded" for sample in lost)
    commonest, count = min(causes.most_common(), key=lambda found: hides_cause(found[0]))
    share = "" if count == len(lost) else f", {count:,} of them with"
    return f"({lost.listed()}){share}: {excerpt(commonest).rstrip('.')}"


def _errors_scored_as_zero(run: Run) -> Iterator[RunProblem]:
    if errors := run.scored.where(run.scored.recorded("cause")):
        message = f"{counted(len(errors), 'rollout')} ended in an error, which the harness scored {_which(errors)}"
        yield RunProblem("failed-rollouts", f"{message}. Fix the cause and {run.advice.resume}")


def _lost_votes(run: Run) -> Iterator[RunProblem]:
    if run.votes and (short := [each for each in run.scored if each.judgement and each.judgement.lacks_votes]):
        errors = [error for judgement in run.judgements for error in judgement.vote_errors]
        cause = some_of(errors, 1, 200) if errors else "replies without a verdict"
        yield RunProblem(
            "lost-votes",
            f"only {run.votes.planned - run.votes.lost:,} of {run.votes.planned:,} votes were counted; "
            f"{counted(len(short), 'scored rollout')} lost some ({some_of(sample.name for sample in short)}): "
            f"{cause}. Fix the judge, then judge the deliverables again with strict_comparison_trials=true",
        )


def _beyond_the_plan(run: Run) -> Iterator[RunProblem]:
    full_run = "launch the full run into a new output folder"
    if run.planned is None and run.advice.get_plan and run.has_samples:
        yield RunProblem(
            "coverage-unknown",
            f"the run's plan (its list of tasks) is missing, so it may be incomplete; {run.advice.get_plan}{OR_ACCEPT}",
        )
    elif run.advice.get_plan and not run.has_samples:
        message = (
            f"{run.path.name} is only a summary, so the run may be incomplete; {run.advice.get_samples}{OR_ACCEPT}"
        )
        yield RunProblem("coverage-unknown", message)
    elif run.planned is None and run.has_samples:
        yield warning("coverage-unknown", f"{run.path.name} does not list the planned tasks, so some may be missing")
    if run.tasks_left_out and run.tasks:
        covered = f"{len(run.tasks):,} of the data set's {len(run.tasks) + run.tasks_left_out:,} tasks"
        step = f"For a score that can be reported, {full_run}"
        if run.stage is not None:
            step = "Its last stage must cover every task"
        yield RunProblem(PARTIAL, f"the run covers {covered}. {step}")
    elif run.limit:
        yield RunProblem(PARTIAL, f"the run has only part of the data set ({run.limit}); {full_run}")


def open_range(run: Run, metric: Metric) -> tuple[float, float] | None:
    """The score if all that is missing got the lowest, or the highest. None if nothing is missing or bounds it."""
    share = coverage(run)
    if not share or share >= 1:
        return None
    if run.votes:
        return _open_votes(run, metric, round((run.votes.planned - run.votes.lost) * (1 / share - 1)))
    # The weights of missing samples are not known.
    if metric.scale is None or not run.scored_tasks.weighting.is_equal:
        return None
    tasks = run.tasks
    each_task = len(run.samples) / (run.planned or 1) / _data_set_per_plan(run) / len(tasks)
    earned = each_task * float(tasks.means(tasks.samples.column("score")).sum())
    open_share = 1 - each_task * float(tasks.means(tasks.samples.have("status", "scored")).sum())
    low, high = metric.scale
    return earned * high + open_share * low, (earned + open_share) * high


def _open_votes(run: Run, metric: Metric, lacking: int) -> tuple[float, float] | None:
    cast, anchors = matchups(run.scored), anchors_of(run.scored).values()
    # Nothing lowers a rating more than losing to the weakest reference, or lifts it more than beating the best.
    extremes = Matchup(min(anchors), 0, lacking, 0), Matchup(max(anchors), lacking, 0, 0)
    low, high = ((elo if metric.kind == "elo" else win_rate)([[*cast, extreme]]).value for extreme in extremes)
    return None if low is None or high is None else (low, high)


def soundness(run: Run, score: Estimate) -> list[RunProblem]:
    """`score` is in the unit of the run's metric."""
    broken = unanswered(run, score)
    if not broken and (broken := _not_extracted(run, score) or _all_zeros(run, score)):
        broken += _other_figure(run)
    errors = list(_noted_errors(run))
    return [
        *errors,
        *([RunProblem(BROKEN, broken)] if broken and not has_error(errors) else _doubts(run, score)),
        *_refused(run),
        *_no_reasoning(run),
        *_disagreements(run, score.value),
    ]


def cut_off_counts(run: Run) -> tuple[int, int]:
    """How many responses were cut off, and of how many that is known."""
    cut_off, known = int(run.scored.have("cut_off").sum()), int(run.scored.recorded("cut_off").sum())
    totals = run.responses
    # An agent that writes the response itself may not pass on how it ended.
    if totals and totals.cut_off is not None and (not known or (totals.cut_off and not cut_off)):
        return totals.cut_off, totals.answered
    return cut_off, known


def is_all_zeros(runs: Sequence[Run]) -> bool:
    """Whether there are samples, and each got the score of a wrong answer."""
    return bool(runs) and all(
        run.scored
        and run.metric
        and run.metric.kind == "mean"
        and not run.metric.lower_is_better
        and not run.scored.column("score").any()
        for run in runs
    )


def _noted_errors(run: Run) -> Iterator[RunProblem]:
    """Where they are common, these and not the model decide the score."""
    noted = run.scored.where(run.scored.recorded("noted_error") & (run.scored.column("score") <= 0))
    noted = noted.where(~noted.recorded("ended"))
    if unparsable := run.scored.where(run.scored.have("ended", UNPARSABLE)):
        message = (
            f"the server could not parse the model's output in {len(unparsable):,} of "
            f"{counted(len(run.scored), 'rollout')} ({unparsable.listed()}); these count against the model as empty"
        )
        yield warning("unparsable-output", message)
    if errors := [sample.noted_error for sample in noted]:
        message = (
            f"{len(errors):,} of {counted(len(run.scored), 'rollout')} scored 0 after an error of the server, the "
            f"judge, the network or the sandbox ({some_of(errors, 2)}); "
            + ("run `nelcraft check` to find the cause" if run.folder else f"fix the cause and {run.advice.resume}")
        )
        is_common = len(errors) > _MANY_ERRORS * len(run.scored)
        yield RunProblem("failed-rollouts", message) if is_common else warning("errors-scored-zero", message)


def unanswered(run: Run, score: Estimate) -> str | None:
    """Why most responses hold no answer, if they do not. One with a score above zero counts as answered."""
    samples, total = run.scored, len(run.scored) or 1
    is_lost = samples.column("score") <= 0
    is_loss = bool(run.metric and run.metric.lower_is_better)
    if (share := int((samples.have("not_a_number") & (is_lost | is_loss)).sum()) / total) > MOSTLY / 2:
        return f"{share:.0%} of the tasks got NaN as a log-likelihood; check the export's scales and the data type"
    share, is_cut_off = share_unanswered(run, score)
    if share > MOSTLY and is_cut_off:
        return f"{share:.0%} of the responses were cut off before an answer; raise the token limit or the context"
    return f"{share:.0%} of the responses contain no answer; {_CHECK_PARSER}" if share > MOSTLY else None


def share_unanswered(run: Run, score: Estimate) -> tuple[float, bool]:
    """The share of the responses that scored 0 and are empty or cut off, and whether most of those are cut off."""
    samples, total = run.scored, len(run.scored) or 1
    is_lost = samples.column("score") <= 0
    cut_off = int((samples.have("cut_off") & is_lost).sum())
    lost = int(((samples.have("cut_off") | samples.have("empty")) & is_lost).sum())
    share, is_cut_off = lost / total, cut_off > lost / 2
    if not samples.have("cut_off").any():
        cut_off, responses = cut_off_counts(run)
        if (counted_share := min(cut_off / (responses or 1), share_wrong(run, score))) > share:
            share, is_cut_off = counted_share, True
    return share, is_cut_off


def share_wrong(run: Run, score: Estimate) -> float:
    """No more than this can have been lost to any cause."""
    metric = run.metric
    return 1 - max(score.value or 0, 0) / metric.unit if metric and metric.scale and not metric.lower_is_better else 1


def share_not_extracted(run: Run, score: Estimate) -> float:
    """The share of the responses that scored 0 because the harness found no answer in them."""
    if run.responses and run.responses.no_answer is not None:
        return min(run.responses.no_answer, share_wrong(run, score))
    return np.count_nonzero(lost_to_extraction(run.scored)) / max(len(run.scored), 1)


def lost_to_extraction(samples: Samples) -> Array:
    lost: Array = samples.have("not_extracted") & (samples.column("score") <= 0)
    return lost


def _not_extracted(run: Run, score: Estimate) -> str | None:
    share = share_not_extracted(run, score)
    return (
        f"the harness found no answer in {share:.0%} of the responses; {_CHECK_PARSER}"
        if share >= _ALMOST_ALL
        else None
    )


def _other_figure(run: Run) -> str:
    """A stricter grader may find nothing where a more lenient one works."""
    working = [f"{name} is {value:.4g}" for name in run.metrics if (value := run.figures.get(name))]
    return f". In the same files, {working[0]}; choose that figure with --metric" if working else ""


def _all_zeros(run: Run, score: Estimate) -> str | None:
    metric = run.metric
    if metric is None or metric.kind != "mean" or metric.lower_is_better or score.value != 0 or _is_canary(run):
        return None
    # A working model may never say the same thing twice.
    if run.is_agreement:
        return None
    if run.has_samples and (len(run.scored) < _ENOUGH_FOR_ZEROS or not is_all_zeros([run])):
        return None
    # On a scale with negative scores, right and wrong answers can cancel out.
    if not run.has_samples and metric.scale and metric.scale[0] < 0:
        return None
    return (
        "every sample scored 0, which a working model and grader rarely give; check that the responses give the answer "
        f"in the form that the grader expects{_first_response(run)}"
    )


def _first_response(run: Run) -> str:
    for _, text in run.read_texts(run.scored[:1]) if run.has_samples else ():
        if text.response and text.expected:
            return f'. The first was "{excerpt(text.response, 80)}", where "{excerpt(text.expected, 40)}" was expected'
    return ""


def _doubts(run: Run, score: Estimate) -> Iterator[RunProblem]:
    cut_off, responses = cut_off_counts(run)
    if responses and cut_off / responses >= _NOTABLE_SHARE:
        message = f"{cut_off / responses:.1%} of the responses were cut off; raise the token limit, or report this"
        yield warning("cut-off", message)
    metric = run.metric
    is_off_scale = any(problem.code == "off-scale" for problem in run.problems)
    if metric and metric.chance and score.value is not None and not _is_canary(run) and not is_off_scale:
        lowest = score.ci95[0] if score.ci95 else score.value
        if lowest <= metric.chance and score.value < metric.chance + _NEAR_CHANCE * metric.unit:
            message = (
                f"the score of {score.value:.4g} is no better than guessing ({metric.chance:.4g}), so it cannot "
                "reveal a loss; check the prompt and the answer format, or choose an easier benchmark"
            )
            yield warning("at-chance", message)


def _refused(run: Run) -> Iterator[RunProblem]:
    responses = run.responses
    refused = sum(responses.refused.values()) if responses else 0
    if not responses or not refused or refused < _NOTABLE_SHARE * responses.answered:
        return
    is_made_good = 0 < run.responses_needed <= responses.answered
    message = (
        f"the server refused {counted(refused, 'request')} (status {some_of(sorted(responses.refused))}) and answered "
        f"{responses.answered:,}; a request that never succeeded lowers the score, so read logs/server-*.log"
    )
    yield (RunProblem if refused > responses.answered and not is_made_good else warning)("refused-requests", message)


def shows_reasoning(run: Run) -> bool | None:
    """Whether most transcripts do. None without transcripts."""
    seen = _transcripts(run)
    return bool(seen.have("reasons").mean() >= 0.5) if seen and not run.judged_again else None


def _transcripts(run: Run) -> Samples:
    samples = Samples.joined([Samples.of(run.earlier_stages), run.scored])
    return samples.where(samples.recorded("reasons"))


def _no_reasoning(run: Run) -> Iterator[RunProblem]:
    """GDPVal is meant for reasoning models. Elsewhere, only a run that asked for thinking is expected to show it."""
    switches = {
        each.value for record in run.settings.values() for name, each in record.items() if name.endswith("thinking")
    }
    if (run.mode != "reward" or "true" in switches) and shows_reasoning(run) is False:
        read = _transcripts(run)
        silent = [sample for sample in read if not sample.reasons]
        message = (
            f"{len(silent):,} of {counted(len(read), 'transcript')} read show no reasoning. A reasoning model scores "
            "far lower with thinking off: check the thinking switch and the server's reasoning parser"
        )
        yield warning("no-reasoning", message, str(run.path), silent[0].at if type(silent[0].at) is int else None)


def _disagreements(run: Run, value: float | None) -> Iterator[RunProblem]:
    if not (run.has_samples and run.metric):
        return
    # A normalized Elo that is rounded to four places is off by up to 0.1 Elo points.
    rounding = 0.2 if run.metric.kind == "elo" else 1e-4 * run.metric.unit
    for stated in filter(None, (run.stated, *run.restated)):
        if value is None or not math.isclose(stated.value, value, rel_tol=1e-5, abs_tol=rounding):
            source, ours = stated.path or run.path, "none" if value is None else f"{value:.6g}"
            message = (
                f"{source.name} says {run.metric.name} is {stated.value:.6g}, but the rows give {ours}. The summary "
                "may be stale or count unscored rows; the score here comes from the rows"
            )
            above = 0 if value is None else (value - stated.value) * run.metric.sign * run.metric.share_per_unit(value)
            yield Doubt("summary-disagrees", message, str(source), may_raise=max(above, 0), may_lower=max(-above, 0))
