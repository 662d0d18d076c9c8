"""Where the points went: the exact split of a difference by cause, and a sentence on the main one."""

from collections.abc import Sequence
from dataclasses import astuple
from statistics import fmean

from nelcraft.analysis.behaviour.results import CAUSES, FAULTS, Cause, LossByCause
from nelcraft.analysis.behaviour.tasks import Tasks, is_recorded
from nelcraft.stats.rewards import EQUAL, Weighting

# A second cause is named when it is at least this share of the loss.
_NOTABLE_SHARE = 0.2
_DESCRIPTIONS: dict[Cause, str] = {
    "loop": "responses stuck in a loop",
    "cut_off": "responses cut off at {limit}",
    "empty": "empty answers",
    "invalid_tool_call": "invalid tool calls",
    "other": "{wrong} answers",
}
_NEXT_STEPS: dict[Cause, str] = {
    "loop": "A higher token limit will not help. Check that both models use the recommended sampling settings, "
    "then try a milder quantization.",
    "cut_off": "Run both models with a higher token limit to see whether the candidate is wrong or only wordier.",
    "empty": "Check the candidate's chat template, end-of-sequence tokens and reasoning parser.",
    "invalid_tool_call": "Check the candidate's chat template and tool-call parser, then try a milder quantization.",
    "other": "Try a milder quantization, or keep sensitive layers at a higher precision.",
}


def loss_by_cause(baseline: Tasks, candidate: Tasks, weighting: Weighting = EQUAL, unit: float = 1) -> LossByCause:
    """A sample loses what it lacks of a full score, all to one cause. `unit` is the value of a full score.

    A fault that only one side records is ignored, or the other side would seem to be free of it.
    """
    faults = [fault for fault in FAULTS if is_recorded(baseline, fault) and is_recorded(candidate, fault)]
    before, after = _losses(baseline, faults, weighting), _losses(candidate, faults, weighting)
    return LossByCause(*((old - new) * unit for old, new in zip(before, after, strict=True)))


def _losses(tasks: Tasks, faults: Sequence[Cause], weighting: Weighting) -> list[float]:
    lost = {cause: [0.0] * len(tasks) for cause in CAUSES}
    for index, task in enumerate(tasks):
        for sample in task:
            if sample.score != 1:
                cause: Cause = next((fault for fault in faults if getattr(sample, fault)), "other")
                lost[cause][index] += (1 - sample.score) / len(task)
    return [weighting.mean(values).value if any(values) else 0.0 for values in lost.values()]


def mean_loss(parts: Sequence[tuple[LossByCause | None, float]], difference: float) -> LossByCause:
    """The split of a mean over benchmarks, each given with the value of its full score.

    A benchmark without a split counts as `other`.
    """
    named = [fmean(getattr(loss, fault) / unit if loss else 0 for loss, unit in parts) for fault in FAULTS]
    loop, cut_off, empty, invalid_tool_call = named
    return LossByCause(loop, cut_off, empty, invalid_tool_call, difference - sum(named))


def explain(
    loss: LossByCause,
    unit: float,
    token_limit: int | None,
    *,
    is_certain: bool,
    knows_cut_offs: bool = True,
    is_graded: bool = False,
) -> str | None:
    """The main cause of a loss and the next step. `is_certain` is false when the loss could be noise."""
    points = dict(zip(CAUSES, (-100 * part / unit for part in astuple(loss)), strict=True))
    total = sum(points.values())
    if total < 0.05:
        return None
    main, second, *_ = sorted(points, key=lambda cause: -points[cause])
    limit = f"{token_limit:,} tokens" if token_limit else "the token limit"
    words = {"limit": limit, "wrong": "weaker" if is_graded else "wrong"}
    what = _DESCRIPTIONS[main].format(**words)
    part, whole = _figure(points[main]), _figure(total)
    if part == whole:
        sentence = f"The whole loss of {whole} point{'s' * (whole != '1')} is {what}"
    elif points[main] > total:
        sentence = f"{what.capitalize()} cost {part} points. The net loss is {whole}"
        sentence += ", because the baseline also fails some of those tasks or the candidate gains on others"
    else:
        sentence = f"{part} of the {whole} points lost are {what}"
        if points[second] >= _NOTABLE_SHARE * total:
            sentence += f", and {_figure(points[second])} are {_DESCRIPTIONS[second].format(**words)}"
    if main == "other" and not knows_cut_offs:
        sentence += " (or cut-offs, which these runs do not record)"
    if main == "other" and not is_certain:
        return f"{sentence}. This may be noise."
    return f"{sentence}. {_NEXT_STEPS[main]}"


def _figure(points: float) -> str:
    return f"{points:.1f}".removesuffix(".0")
