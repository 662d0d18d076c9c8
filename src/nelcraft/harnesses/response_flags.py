"""What a sample keeps of its response, noted while the text is in memory."""

from nelcraft.harnesses.identity import text_hash
from nelcraft.model.loops import has_loop
from nelcraft.model.sample import Sample


def note_response(sample: Sample, response: str, *earlier: str, answer: object = None) -> None:
    """`earlier` is the reasoning and the messages before the final response. Set `sample.cut_off` first."""
    visible = response.rpartition("</think>")[2]
    sample.empty = not visible or visible.isspace()
    sample.loop = has_loop((*earlier, response), sample.cut_off)
    sample.response_hash = text_hash(response)
    if answer is not None:
        sample.answer_hash = text_hash(str(answer))


def with_reasoning(response: str, reasoning: str) -> str:
    """A response as the report shows it."""
    return f"<think>{reasoning}</think>\n{response}" if reasoning else response
