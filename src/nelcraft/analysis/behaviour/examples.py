"""A task's question and both sides' responses, shortened and without secrets."""

from nelcraft.analysis.behaviour.results import FAULTS, Attempt, Cause, Example
from nelcraft.model.sample import Sample, SampleText
from nelcraft.wording import shortened

# In characters.
_LONG = 1600
_SHORT = 400


def example_of(baseline: tuple[Sample, SampleText], candidate: tuple[Sample, SampleText]) -> Example | None:
    """None if the rows hold no text."""
    before, after = baseline[1], candidate[1]
    if not any(text.question or text.response or text.answer for text in (before, after)):
        return None
    return Example(
        question=_kept(after.question or before.question, _LONG),
        expected=_kept(after.expected or before.expected, _SHORT),
        baseline=_attempt(*baseline),
        candidate=_attempt(*candidate),
    )


def faults_of(sample: Sample) -> tuple[Cause, ...]:
    return tuple(fault for fault in FAULTS if getattr(sample, fault))


def _attempt(sample: Sample, text: SampleText) -> Attempt:
    return Attempt(
        score=sample.score,
        response=_kept(text.response, _LONG),
        answer=_kept(text.answer, _SHORT),
        faults=faults_of(sample),
        output_tokens=sample.output_tokens,
    )


def _kept(text: str | None, length: int) -> str | None:
    return text and shortened(text, length)
