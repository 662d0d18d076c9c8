"""Samples that the runner could not get: they count as the worst case for PASS, and as the best case for FAIL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from nelcraft.analysis.matching import Pairs, choose_key, join
from nelcraft.base.wording import counted, excerpt
from nelcraft.model.columns import RUN, Samples, Tasks
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem, warning
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import TOO_LONG, Sample
from nelcraft.stats.arrays import Array

UNANSWERED = "unanswered"
_TOO_MANY = 1 / 3
_REMEDY = "Give the server a longer context, or lower the limit on output tokens"


@dataclass(frozen=True)
class Answered:
    """Both sides without the tasks that one of them could not answer."""

    baseline: Sequence[Run]
    candidate: Sequence[Run]
    problems: Sequence[RunProblem] = ()
    # If some outcomes are open: all tasks, except those that are too long for both models.
    with_open: Pairs | None = None

    def extremes(self, metric: Metric) -> tuple[Pairs, Pairs] | None:
        """The tasks if every open outcome went against the candidate, and if every one went its way."""
        if (pairs := self.with_open) is None:
            return None
        scores = np.concatenate([side.scored().samples.column("score") for side in pairs.sides])
        ends = (metric.scale[0] / metric.unit, 1.0) if metric.scale else (float(scores.min()), float(scores.max()))
        worst, best = ends[:: metric.sign]
        ours, theirs = pairs.sides
        return (
            replace(pairs, baseline=_assuming(best, ours, theirs), candidate=_assuming(worst, theirs, ours)),
            replace(pairs, baseline=_assuming(worst, ours, theirs), candidate=_assuming(best, theirs, ours)),
        )


def only_answered(baseline: Sequence[Run], candidate: Sequence[Run], wanted_key: str | None) -> Answered:
    runs = [*baseline, *candidate]
    has_any = any(_given_up(run.columns).any() for run in runs)
    if not (has_any and baseline and candidate and (key := choose_key(runs, wanted_key))):
        return Answered(baseline, candidate)
    pairs = join(baseline, candidate, key)
    ours, theirs = (side.sums(side.samples.have("ended", TOO_LONG)) > 0 for side in pairs.sides)
    lost = [side.sums(_given_up(side.samples) & ~side.samples.have("ended", TOO_LONG)) > 0 for side in pairs.sides]
    too_long = ours & theirs
    is_open = (ours | lost[0] | lost[1]) & ~too_long
    problems = [*_on_length(pairs, ours, theirs), *_on_open(pairs.only(is_open), len(pairs))]
    before, after = (
        _without(runs, side, too_long | is_open) for runs, side in zip((baseline, candidate), pairs.sides, strict=True)
    )
    return Answered(before, after, problems, pairs.only(~too_long & pairs.on_both_sides) if is_open.any() else None)


def _given_up(samples: Samples) -> Array:
    given_up: Array = samples.recorded("ended") & samples.have("status", "failed")
    return given_up


def _without(runs: Sequence[Run], side: Tasks, unwanted: Array) -> list[Run]:
    gone = side.samples.where(unwanted[side.owner])
    names = {(int(run), sample.task) for run, sample in zip(gone.column(RUN), gone, strict=True)}
    kept = (
        [_as_lost(sample) for sample in run.samples if (number, sample.task) not in names]
        for number, run in enumerate(runs)
    )
    return [
        replace(
            run,
            samples=samples,
            planned=run.planned and run.planned - len(run.samples) + len(samples),
            stated=None,
            restated=(),
        )
        for run, samples in zip(runs, kept, strict=True)
    ]


def _as_lost(sample: Sample) -> Sample:
    """A prompt that fits the baseline and not the candidate is a task that the candidate cannot do."""
    if sample.ended != TOO_LONG:
        return sample
    return msgspec.structs.replace(sample, status="scored", cause=None, noted_error=sample.cause)


def _assuming(score: float, side: Tasks, other: Tasks) -> Tasks:
    """An open sample takes its weight and stratum from its task on the other side, or else from the heaviest."""
    theirs = other.scored()
    known = dict(zip(theirs.owner.tolist(), theirs.samples, strict=True))
    heaviest = max((*side.scored().samples, *known.values()), key=lambda sample: sample.weight)

    def filled(sample: Sample, task: int) -> Sample:
        like = known.get(task, heaviest)
        return msgspec.structs.replace(sample, status="scored", score=score, weight=like.weight, stratum=like.stratum)

    places = zip(side.samples, side.owner.tolist(), strict=True)
    samples = [sample if sample.status == "scored" else filled(sample, task) for sample, task in places]
    return Tasks(Samples.of(samples), side.owner, len(side))


def _on_length(pairs: Pairs, ours: Array, theirs: Array) -> Iterator[RunProblem]:
    if (both := ours & theirs).any():
        message = f"left out {pairs.counted(both, 'prompt')} that neither model has room for. {_REMEDY}"
        yield Doubt("prompt-too-long", message, may_raise=UNKNOWN if both.mean() > _TOO_MANY else 0)
    if (own := theirs & ~ours).any():
        message = f"only the candidate has no room for {pairs.counted(own, 'prompt')}, so it loses those tasks"
        yield warning("prompt-too-long", f"{message}. {_REMEDY}")


def _on_open(open_tasks: Pairs, total: int) -> Iterator[RunProblem]:
    for name, side in zip(("baseline", "candidate"), open_tasks.sides, strict=True):
        if (lost := side.sums(_given_up(side.samples)) > 0).any():
            first = side.samples.where(_given_up(side.samples))[0]
            step = _REMEDY if first.ended == TOO_LONG else "Launch again to ask for them once more"
            yield warning(
                UNANSWERED,
                f"the {name} has no grade for {lost.sum():,} of {counted(total, 'task')} ({open_tasks.listed(lost)}): "
                f"{excerpt(first.cause).rstrip('.')}. The scores leave them out, and the verdict holds whatever their "
                f"grades would have been. {step}",
            )
