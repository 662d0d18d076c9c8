"""The tasks whose score changed, with what the losing side's verifier or judge said."""

from collections.abc import Sequence
from dataclasses import replace

from nelcraft.analysis.behaviour.examples import faults_of
from nelcraft.analysis.compare.results import Flip, TaskCounts
from nelcraft.analysis.join import Attempts, Pair, texts_of
from nelcraft.model.run import Metric, Run
from nelcraft.model.sample import Sample, SampleText
from nelcraft.redaction import redact

# A tail is cut to this much a line, on average.
_CHARACTERS_A_LINE = 400
_NO_TEXT = SampleText()


def has_flipped(pair: Pair) -> bool:
    before, after = pair.baseline.mean, pair.candidate.mean
    return before != after and abs(after - before) > max(1e-12, 1e-9 * abs(before))


def find_flips(
    pairs: Sequence[Pair], baseline: Sequence[Run], candidate: Sequence[Run], metric: Metric, tail: int
) -> list[Flip]:
    """The worst regression comes first."""
    sign = -1 if metric.lower_is_better else 1
    flipped = [pair for pair in pairs if has_flipped(pair)]
    worst = [(_worst(pair.baseline, sign), _worst(pair.candidate, sign)) for pair in flipped]
    regressed = [sign * (pair.candidate.mean - pair.baseline.mean) < 0 for pair in flipped]
    texts: dict[int, SampleText] = {}
    for side, runs in enumerate((baseline, candidate)):
        if not any(run.has_evidence for run in runs):
            continue
        # The winner's row is read only for its deliverables.
        wanted = [
            both[side] for both, lost in zip(worst, regressed, strict=True) if lost == side or both[side].judgement
        ]
        texts |= {id(sample): _kept(text, tail) for sample, text in texts_of(runs, wanted)}
    flips = []
    for pair, both, is_regression in zip(flipped, worst, regressed, strict=True):
        loser = both[is_regression]
        before, after, text = (texts.get(id(sample), _NO_TEXT) for sample in (*both, loser))
        fields = loser.fields or {}
        flip = Flip(
            task=pair.name,
            sector=fields.get("sector"),
            occupation=fields.get("occupation"),
            baseline=pair.baseline.mean * metric.unit,
            candidate=pair.candidate.mean * metric.unit,
            delta=(pair.candidate.mean - pair.baseline.mean) * metric.unit,
            direction="regressed" if is_regression else "improved",
            repeat=loser.repeat,
            faults=faults_of(loser),
            agent_error=text.agent_error or loser.cause,
            evidence_source=text.evidence_source if tail else None,
            evidence=text.evidence,
            baseline_deliverables=before.deliverables,
            candidate_deliverables=after.deliverables,
        )
        flips.append(flip)
    return sorted(flips, key=lambda flip: (round(sign * flip.delta, 12), flip.task))


def _worst(attempts: Attempts, sign: int) -> Sample:
    return min(attempts.scored, key=lambda sample: sign * sample.score)


def _kept(text: SampleText, tail: int) -> SampleText:
    """Only what a flip shows stays in memory."""
    evidence = _tail(text.evidence, tail) if text.evidence and tail else None
    return replace(text, question=None, expected=None, response=None, fields={}, evidence=evidence)


def _tail(text: str, lines: int) -> str:
    room = max(lines, 10) * _CHARACTERS_A_LINE
    # Twice what is kept is masked, so that a key at the cut is still whole.
    return "\n".join(redact(text[-2 * room :]).rstrip().splitlines()[-lines:])[-room:]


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
