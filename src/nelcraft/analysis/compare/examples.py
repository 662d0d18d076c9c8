"""Adding the question and both responses to the changed tasks that the reports show."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from nelcraft.analysis.behaviour.examples import example_of
from nelcraft.analysis.compare.benchmark import Measurement
from nelcraft.analysis.compare.flips import has_flipped
from nelcraft.analysis.compare.results import Flip
from nelcraft.analysis.join import Pair, texts_of
from nelcraft.model.sample import Sample, SampleText

# These bound the size of the reports.
_REGRESSIONS, _AGENT_ERRORS, _IMPROVEMENTS = 20, 10, 5


def featured(flips: Sequence[Flip]) -> tuple[list[Flip], list[Flip], list[Flip]]:
    """The worst regressions, the first changes with an agent error, and the largest improvements."""
    regressions = (flip for flip in flips if flip.direction == "regressed" and not flip.agent_error)
    improvements = (flip for flip in reversed(flips) if flip.direction == "improved" and not flip.agent_error)
    return (
        list(islice(regressions, _REGRESSIONS)),
        list(islice((flip for flip in flips if flip.agent_error), _AGENT_ERRORS)),
        list(islice(improvements, _IMPROVEMENTS)),
    )


def with_examples(flips: Sequence[Flip], measured: Sequence[Measurement]) -> tuple[Flip, ...]:
    shown = list(chain(*featured(flips)))
    filled: dict[int, Flip] = {}
    for each in measured:
        if own := [flip for flip in shown if flip.benchmark in (None, each.name)]:
            filled |= dict(zip(map(id, own), _filled(own, each), strict=True))
    return tuple(filled.get(id(flip), flip) for flip in flips)


def _filled(flips: Sequence[Flip], measured: Measurement) -> list[Flip]:
    assert measured.metric
    unit, sign = measured.metric.unit, -1 if measured.metric.lower_is_better else 1
    # Tasks may share a name. Those that also share their scores are in the same order here as among the flips.
    pairs: dict[tuple[str, float, float], list[Pair]] = {}
    for pair in filter(has_flipped, measured.paired):
        pairs.setdefault((pair.name, pair.baseline.mean * unit, pair.candidate.mean * unit), []).append(pair)
    chosen = [
        _contrast(pairs[flip.task, flip.baseline, flip.candidate].pop(0), sign, flip.direction == "regressed")
        for flip in flips
    ]
    texts = {
        id(sample): text
        for side, scored in enumerate((measured.baseline, measured.candidate))
        for sample, text in texts_of(scored.runs, [both[side] for both in chosen])
    }
    return [
        replace(flip, example=example_of(*((sample, texts.get(id(sample), SampleText())) for sample in both)))
        for flip, both in zip(flips, chosen, strict=True)
    ]


def _contrast(pair: Pair, sign: int, is_regression: bool) -> tuple[Sample, Sample]:
    """The losing side's worst sample and the other side's best."""
    toward = sign if is_regression else -sign
    return (
        max(pair.baseline.scored, key=lambda sample: toward * sample.score),
        min(pair.candidate.scored, key=lambda sample: toward * sample.score),
    )
