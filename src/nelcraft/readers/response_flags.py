"""What a sample keeps of its response, noted while the text is in memory."""

from nelcraft.model.loops import has_loop
from nelcraft.model.sample import Sample
from nelcraft.readers.identity import text_hash
from nelcraft.runner.lm_eval.figures import NO_ANSWER


def note_response(sample: Sample, response: str, *earlier: str, answer: object = None) -> None:
    """`earlier` is the reasoning and the messages before the final response. Set `sample.cut_off` first."""
    sample.empty, sample.response_length = is_empty(response), len(response)
    sample.loop = has_loop((*earlier, response), sample.cut_off)
    sample.response_hash = text_hash(response)
    if answer is not None:
        note_answer(sample, str(answer))


def note_answer(sample: Sample, answer: str) -> None:
    """`answer` is what the harness extracted, which is empty if it found nothing."""
    sample.answer_hash, sample.not_extracted = text_hash(answer), is_no_answer(answer) and not sample.empty


def is_empty(response: str) -> bool:
    """Reasoning is no answer, whether or not it ended."""
    visible = response.rpartition("</think>")[2].partition("<think>")[0]
    return not visible or visible.isspace()


def is_no_answer(answer: str) -> bool:
    return answer.strip() in NO_ANSWER


def with_reasoning(response: str, reasoning: str) -> str:
    """A response as the report shows it."""
    return f"<think>{reasoning}</think>\n{response}" if reasoning else response
