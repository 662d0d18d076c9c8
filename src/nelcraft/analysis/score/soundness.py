"""Whether a run that is complete also measured a working model."""

import math
from collections.abc import Iterator, Sequence

from nelcraft.analysis.score.coverage import is_canary
from nelcraft.model.problems import RunProblem, has_error, warning
from nelcraft.model.run import Run
from nelcraft.stats.estimate import Estimate
from nelcraft.wording import counted, some_of

BROKEN = "broken-run"
# With fewer samples, a score of 0 can be bad luck.
_ENOUGH_FOR_ZEROS = 10
_MOSTLY = 0.5
# A weak model often fails to mark its answer, so this share has to be higher.
_ALMOST_ALL = 0.8
_NOTABLE_SHARE = 0.02
_MANY_ERRORS = 0.1
# As a share of the scale.
_NEAR_CHANCE = 0.1


def soundness(run: Run, score: Estimate) -> list[RunProblem]:
    """`score` is in the unit of the run's metric."""
    broken = _unanswered(run, score) or _all_zeros(run, score)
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
    known, totals = [sample.cut_off for sample in run.scored if sample.cut_off is not None], run.responses
    # An agent that writes the response itself may not pass on how it ended.
    if totals and totals.cut_off is not None and (not known or (totals.cut_off and not any(known))):
        return totals.cut_off, totals.answered
    return sum(known), len(known)


def is_all_zeros(runs: Sequence[Run]) -> bool:
    """Whether there are samples, and each got the score of a wrong answer."""
    return bool(runs) and all(
        run.scored
        and run.metric
        and run.metric.kind == "mean"
        and not run.metric.lower_is_better
        and not any(sample.score for sample in run.scored)
        for run in runs
    )


def is_only_wrong(runs: Sequence[Run]) -> bool:
    """Whether the model answered, but every answer scored 0. A grader or too hard a benchmark can cause that."""
    return is_all_zeros(runs) and not any(_unanswered(run, Estimate(0)) for run in runs)


def _noted_errors(run: Run) -> Iterator[RunProblem]:
    """Where they are common, these and not the model decide the score."""
    if errors := [sample.noted_error for sample in run.scored if sample.noted_error and sample.score <= 0]:
        message = (
            f"{len(errors):,} of {counted(len(run.scored), 'rollout')} scored 0 after an error of the judge, the "
            f"network or the sandbox ({some_of(errors, 2)}); run `nelcraft check` to find the cause"
        )
        is_common = len(errors) > _MANY_ERRORS * len(run.scored)
        yield RunProblem("failed-rollouts", message) if is_common else warning("errors-scored-zero", message)


def _unanswered(run: Run, score: Estimate) -> str | None:
    """A sample with a score above zero counts as answered, whatever its response looks like."""
    lost = [sample for sample in run.scored if (sample.empty or sample.cut_off) and sample.score <= 0]
    cut_off = sum(bool(sample.cut_off) for sample in lost)
    share, is_cut_off = len(lost) / (len(run.scored) or 1), cut_off > len(lost) / 2
    metric = run.metric
    wrong = 1 - max(score.value or 0, 0) / metric.unit if metric and metric.scale and not metric.lower_is_better else 1
    if not any(sample.cut_off for sample in run.scored):
        cut_off, responses = cut_off_counts(run)
        if (counted_share := min(cut_off / (responses or 1), wrong)) > share:
            share, is_cut_off = counted_share, True
    if share > _MOSTLY and is_cut_off:
        return f"{share:.0%} of the responses were cut off before an answer; raise the token limit or the context"
    parser = "check the server's reasoning parser and chat template, and read a few responses"
    if share > _MOSTLY:
        return f"{share:.0%} of the responses contain no answer; {parser}"
    if (share := min(_share_without_answer(run), wrong)) >= _ALMOST_ALL:
        return f"the harness found no answer in {share:.0%} of the responses; {parser}"
    return None


def _share_without_answer(run: Run) -> float:
    if run.responses and run.responses.no_answer is not None:
        return run.responses.no_answer
    nothing = hash("")
    return sum([sample.answer_hash == nothing and sample.score <= 0 for sample in run.scored]) / (len(run.scored) or 1)


def _all_zeros(run: Run, score: Estimate) -> str | None:
    metric = run.metric
    if metric is None or metric.kind != "mean" or metric.lower_is_better or score.value != 0 or is_canary(run):
        return None
    if run.has_samples and (len(run.scored) < _ENOUGH_FOR_ZEROS or not is_all_zeros([run])):
        return None
    # On a scale with negative scores, right and wrong answers can cancel out.
    if not run.has_samples and metric.scale and metric.scale[0] < 0:
        return None
    return (
        "every sample scored 0, which a working model and grader rarely give; read a few responses in the run's "
        "results file, and check that they give the answer in the form that the grader expects"
    )


def _doubts(run: Run, score: Estimate) -> Iterator[RunProblem]:
    cut_off, responses = cut_off_counts(run)
    if responses and cut_off / responses >= _NOTABLE_SHARE:
        message = f"{cut_off / responses:.1%} of the responses were cut off; raise the token limit, or report this"
        yield warning("cut-off", message)
    metric = run.metric
    is_off_scale = any(problem.code == "off-scale" for problem in run.problems)
    if metric and metric.chance and score.value is not None and not is_canary(run) and not is_off_scale:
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
    needed = run.planned or (run.stated and (run.stated.tasks or 0) * (run.stated.repeats or 1))
    is_made_good = bool(needed) and responses.answered >= (needed or 0)
    message = (
        f"the server refused {counted(refused, 'request')} (status {some_of(sorted(responses.refused))}) and answered "
        f"{responses.answered:,}; a request that never succeeded lowers the score, so read logs/server-*.log"
    )
    yield (RunProblem if refused > responses.answered and not is_made_good else warning)("refused-requests", message)


def shows_reasoning(run: Run) -> bool | None:
    """Whether most transcripts do. None without transcripts."""
    seen = [sample.reasons for sample in (*run.earlier_stages, *run.scored) if sample.reasons is not None]
    return sum(seen) >= len(seen) / 2 if seen and not run.judged_again else None


def _no_reasoning(run: Run) -> Iterator[RunProblem]:
    """GDPVal is meant for reasoning models. Elsewhere, only a run that asked for thinking is expected to show it."""
    switches = {
        each.value for record in run.settings.values() for name, each in record.items() if name.endswith("thinking")
    }
    if (run.mode != "reward" or "true" in switches) and shows_reasoning(run) is False:
        read = [sample for sample in (*run.earlier_stages, *run.scored) if sample.reasons is not None]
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
            yield warning("summary-disagrees", message, str(source))
