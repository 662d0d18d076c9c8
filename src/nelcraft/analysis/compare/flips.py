"""The tasks whose score changed, with what the losing side's verifier or judge said, and examples of a few."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nelcraft.analysis.behaviour import FAULTS, Cause
from nelcraft.analysis.compare.measurement import Measurement
from nelcraft.analysis.compare.results import MOST_LISTED, Example, Flip, ShownReply, TaskCounts
from nelcraft.analysis.matching import Pairs, texts_of
from nelcraft.base.redaction import redact
from nelcraft.base.wording import shortened
from nelcraft.model.columns import Samples
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, SampleText
from nelcraft.stats.arrays import Array

# A tail is cut to this much a line, on average.
_CHARACTERS_A_LINE = 400
_NO_TEXT = SampleText()
# These bound the size of the reports.
_REGRESSIONS, _AGENT_ERRORS, _IMPROVEMENTS = 20, 10, 5
# In characters.
_LONG_TEXT, _SHORT_TEXT = 1600, 400


class _Found(NamedTuple):
    flip: Flip
    benchmark: Measurement
    # Its place among the benchmark's paired tasks.
    task: int


def score_changes(pairs: Pairs) -> Array:
    """The change of each task's mean score, or 0 where that is only rounding."""
    before, after = (side.rewards().means for side in pairs.sides)
    return np.where(np.abs(after - before) > np.maximum(1e-12, 1e-9 * np.abs(before)), after - before, 0)


def changed_tasks(measured: Sequence[Measurement], tail: int, *, named: bool) -> tuple[tuple[Flip, ...], TaskCounts]:
    """The flips with the worst regression first, and the number of tasks of each kind."""
    found: list[_Found] = []
    down = up = 0
    for each in measured:
        if each.metric and each.paired and each.gain.value is not None:
            gains = each.metric.sign * score_changes(each.paired)
            down, up = down + int((gains < 0).sum()), up + int((gains > 0).sum())
            found += _flips(each, each.metric, _extremes(gains), tail, each.name if named else None)
    found.sort(key=lambda one: (_gain(one), one.flip.benchmark, one.flip.task))
    errors = [one.flip.direction for one in found if one.flip.agent_error]
    paired, masked = sum(len(each.paired) for each in measured), sum(int(each.masked.sum()) for each in measured)
    counts = TaskCounts(
        paired=paired,
        identical=paired - down - up,
        flipped=down + up,
        masked=masked,
        missing=sum(len(each.unpaired) for each in measured) - masked,
        regressed=down - errors.count("regressed"),
        improved=up - errors.count("improved"),
        agent_errors=len(errors),
    )
    return _with_examples(found), counts


def _extremes(gains: Array) -> Array:
    """The places of the changed tasks or, of very many, of the worst and the best."""
    changed = np.flatnonzero(gains)
    if len(changed) <= MOST_LISTED:
        return changed
    ordered = changed[np.argsort(gains[changed], kind="stable")]
    return np.concatenate([ordered[: MOST_LISTED - MOST_LISTED // 10], ordered[-MOST_LISTED // 10 :]])


def _gain(found: _Found) -> float:
    size = round(abs(found.flip.delta) * found.benchmark.share_per_unit, 12)
    return -size if found.flip.direction == "regressed" else size


def _flips(measured: Measurement, metric: Metric, tasks: Array, tail: int, benchmark: str | None) -> Iterator[_Found]:
    pairs = measured.paired.take(tasks)
    before, after = (side.rewards().means for side in pairs.sides)
    regressed = metric.sign * (after - before) < 0
    worst = [side.lowest(metric.sign * side.samples.column("score")) for side in pairs.sides]
    texts = [
        _evidence(measured.baseline.runs, worst[0], ~regressed, tail),
        _evidence(measured.candidate.runs, worst[1], regressed, tail),
    ]
    for place, (name, loser) in enumerate(zip(pairs.names(), regressed.tolist(), strict=True)):
        sample, both = worst[loser][place], [side.get(place, _NO_TEXT) for side in texts]
        old, new, fields = metric.figure(float(before[place])), metric.figure(float(after[place])), sample.fields or {}
        flip = Flip(
            task=name,
            benchmark=benchmark,
            sector=fields.get("sector"),
            occupation=fields.get("occupation"),
            baseline=old,
            candidate=new,
            delta=new - old,
            direction="regressed" if loser else "improved",
            repeat=sample.repeat,
            faults=_faults_of(sample),
            agent_error=both[loser].agent_error or sample.cause,
            evidence_source=both[loser].evidence_source if tail else None,
            evidence=both[loser].evidence,
            baseline_deliverables=both[0].deliverables,
            candidate_deliverables=both[1].deliverables,
        )
        yield _Found(flip, measured, int(tasks[place]))


def _evidence(runs: Sequence[Run], samples: Samples, have_lost: Array, tail: int) -> dict[int, SampleText]:
    """By place. The winner's row is read only for its deliverables."""
    if not any(run.has_evidence for run in runs):
        return {}
    places = np.flatnonzero(have_lost | samples.recorded("judgement"))
    return {int(places[at]): _kept(text, tail) for at, text in texts_of(runs, samples.take(places))}


def _kept(text: SampleText, tail: int) -> SampleText:
    """Only what a flip shows stays in memory."""
    evidence = _tail(text.evidence, tail) if text.evidence and tail else None
    return replace(text, question=None, expected=None, response=None, fields={}, evidence=evidence)


def _tail(text: str, lines: int) -> str:
    room = max(lines, 10) * _CHARACTERS_A_LINE
    # Twice what is kept is masked, so that a key at the cut is still whole.
    return "\n".join(redact(text[-2 * room :]).rstrip().splitlines()[-lines:])[-room:]


def featured(flips: Sequence[Flip]) -> tuple[list[Flip], list[Flip], list[Flip]]:
    """The worst regressions, the first changes with an agent error, and the largest improvements."""
    regressions = (flip for flip in flips if flip.direction == "regressed" and not flip.agent_error)
    improvements = (flip for flip in reversed(flips) if flip.direction == "improved" and not flip.agent_error)
    return (
        list(islice(regressions, _REGRESSIONS)),
        list(islice((flip for flip in flips if flip.agent_error), _AGENT_ERRORS)),
        list(islice(improvements, _IMPROVEMENTS)),
    )


def _with_examples(found: Sequence[_Found]) -> tuple[Flip, ...]:
    flips = [one.flip for one in found]
    shown = set(map(id, chain(*featured(flips))))
    places: dict[str, list[int]] = {}
    for place, one in enumerate(found):
        if id(one.flip) in shown:
            places.setdefault(one.benchmark.name, []).append(place)
    for some in places.values():
        for place, flip in zip(some, _examples([found[place] for place in some]), strict=True):
            flips[place] = flip
    return tuple(flips)


def _examples(found: Sequence[_Found]) -> Iterator[Flip]:
    """Each shows the losing side's worst sample and the other side's best."""
    measured = found[0].benchmark
    pairs = measured.paired.take(np.array([one.task for one in found]))
    fell = np.array([1 if one.flip.delta < 0 else -1 for one in found])
    sides = []
    for tasks, side, toward in zip(pairs.sides, (measured.baseline, measured.candidate), (-fell, fell), strict=True):
        samples = tasks.lowest(toward[tasks.owner] * tasks.samples.column("score"))
        texts = dict(texts_of(side.runs, samples))
        sides.append([(sample, texts.get(place, _NO_TEXT)) for place, sample in enumerate(samples)])
    return (replace(one.flip, example=_example(old, new)) for one, old, new in zip(found, *sides, strict=True))


def _example(baseline: tuple[Sample, SampleText], candidate: tuple[Sample, SampleText]) -> Example | None:
    """The question and both responses, shortened and without secrets. None if the rows hold no text."""
    before, after = baseline[1], candidate[1]
    if not any(text.question or text.response or text.answer for text in (before, after)):
        return None
    return Example(
        question=_shortened(after.question or before.question, _LONG_TEXT),
        expected=_shortened(after.expected or before.expected, _SHORT_TEXT),
        baseline=_attempt(*baseline),
        candidate=_attempt(*candidate),
    )


def _faults_of(sample: Sample) -> tuple[Cause, ...]:
    return tuple(fault for fault in FAULTS if getattr(sample, fault))


def _attempt(sample: Sample, text: SampleText) -> ShownReply:
    return ShownReply(
        score=sample.score,
        response=_shortened(text.response, _LONG_TEXT),
        answer=_shortened(text.answer, _SHORT_TEXT),
        faults=_faults_of(sample),
        output_tokens=sample.output_tokens,
    )


def _shortened(text: str | None, length: int) -> str | None:
    return text and shortened(text, length)
