"""What the model did in one of Gym's rows. The types take any JSON, since a strange response must not lose a score."""

from typing import Any

import msgspec

from nelcraft.model.sample import Sample
from nelcraft.readers.content import is_empty
from nelcraft.readers.loops import has_loop, repeats_calls
from nelcraft.readers.tool_calls import tools_from_json

# All that GDPVal writes in a row that judges an earlier deliverable again.
REUSE_NOTICE = "Judge-only mode:"

_Scalar = str | int | float | bool | None
_NOTHING = msgspec.Raw(b"")
_MOST_TOKENS = 10**12


class _Part(msgspec.Struct, gc=False):
    text: Any = None


class _Item(msgspec.Struct, gc=False):
    type: Any = None
    role: Any = None
    content: list[_Part | list[Any] | _Scalar] | _Part | _Scalar = None
    summary: list[_Part | list[Any] | _Scalar] | _Part | _Scalar = None
    name: Any = None
    arguments: Any = ""
    # A tool's reply is most of a transcript, and is only ever compared.
    output: msgspec.Raw = _NOTHING


class _Usage(msgspec.Struct, gc=False):
    output_tokens: Any = None
    completion_tokens: Any = None


class RowResponse(msgspec.Struct, gc=False):
    output: list[_Item | list[Any] | _Scalar] | _Item | _Scalar = None
    usage: _Usage | list[Any] | _Scalar = None
    incomplete_details: Any = None
    status: Any = None
    error: Any = None


class _Turn(msgspec.Struct, gc=False):
    role: Any = None
    usage: _Usage | list[Any] | _Scalar = None
    raw_data: Any = None


class Dialogue(msgspec.Struct, gc=False):
    """The `result` of a tau2 row, which has the tokens and finish reasons that its `response` lacks."""

    messages: list[_Turn | list[Any] | _Scalar] | _Turn | _Scalar = None


class Transcript(msgspec.Struct, gc=False):
    """The model's own part of a response."""

    # Reasoning and messages, in order.
    texts: list[str]
    calls: list[tuple[Any, Any]]
    replies: list[msgspec.Raw]
    last_message: str
    has_reasoning_item: bool

    @property
    def shows_reasoning(self) -> bool:
        return self.has_reasoning_item or any(map(_has_thought, self.texts))

    @property
    def last_tool(self) -> str | None:
        return str(self.calls[-1][0]) if self.calls else None


def transcript_of(response: RowResponse) -> Transcript | None:
    """None if the row has no transcript of its own, as when it judges an earlier deliverable again."""
    if type(response.output) is not list:
        return None
    texts, calls, replies = [], [], []
    last_message, has_reasoning_item = "", False
    for item in response.output:
        if type(item) is not _Item:
            continue
        if item.role == "assistant" or (item.role is None and item.type in ("message", None)):
            texts.append(last_message := _text_of(item.content))
        elif item.type == "function_call_output":
            replies.append(item.output)
        elif item.type == "function_call":
            calls.append((item.name, item.arguments))
        elif item.type == "reasoning":
            has_reasoning_item = True
            texts.append(_text_of(item.summary) or _text_of(item.content))
    if texts and texts[0].startswith(REUSE_NOTICE):
        return None
    return Transcript(texts, calls, replies, last_message, has_reasoning_item)


def record_behaviour(sample: Sample, response: RowResponse, tools: msgspec.Raw = _NOTHING) -> Transcript | None:
    """Fill in how the sample's response went. Its score must be set, and `tools` are the request's."""
    usage, details = response.usage, response.incomplete_details
    if usage is not None:
        sample.output_tokens = _tokens(usage)
    # An agent that writes the response itself, as GDPVal's does, records none of these.
    if details or usage or response.status:
        sample.cut_off = type(details) is dict and details.get("reason") == "max_output_tokens"
    if (transcript := transcript_of(response)) is None:
        return None
    texts, calls = transcript.texts, transcript.calls
    sample.response_length = sum(map(len, texts))
    if calls:
        sample.empty = False
        sample.loop = has_loop(texts, sample.cut_off) or _repeats_calls(transcript)
        sample.response_hash = hash((len(calls), *texts[:1], *texts[-1:], repr(calls[-1])))
    else:
        if sample.cut_off is None and not sample.judgement:
            sample.cut_off = False
        # A reward shows that there was an answer, such as a deliverable, even if the row does not hold it.
        sample.empty = sample.score <= 0 and is_empty(transcript.last_message)
        sample.loop = has_loop(texts, sample.cut_off)
        sample.response_hash = hash((texts[0], texts[-1])) if texts else None
    sample.invalid_tool_call = bool(calls or len(tools) > len("null")) and tools_from_json(
        bytes(tools)
    ).has_invalid_call(calls, transcript.last_message)
    return transcript


def record_dialogue(sample: Sample, dialogue: Dialogue) -> None:
    """Add what only tau2's own record tells. Its other speaker is the simulated user."""
    messages = dialogue.messages if isinstance(dialogue.messages, list) else []
    turns = [turn for turn in messages if type(turn) is _Turn and turn.role == "assistant"]
    if counts := [count for turn in turns if (count := _tokens(turn.usage)) is not None]:
        sample.output_tokens = sum(counts)
    if reasons := [reason for turn in turns if (reason := _finish_reason(turn.raw_data))]:
        sample.cut_off = "length" in reasons


def _finish_reason(reply: Any) -> object:
    try:
        return reply["choices"][0]["finish_reason"]
    except (LookupError, TypeError):
        return None


def _tokens(usage: object) -> int | None:
    if type(usage) is not _Usage:
        return None
    count = usage.completion_tokens if usage.output_tokens is None else usage.output_tokens
    return int(count) if (type(count) is int or type(count) is float) and 0 <= count <= _MOST_TOKENS else None


def _repeats_calls(transcript: Transcript) -> bool:
    calls, replies = transcript.calls, transcript.replies
    # The last call may have no reply yet.
    return repeats_calls(list(zip(calls, replies, strict=False)) if len(replies) >= len(calls) - 1 > 0 else calls)


def _text_of(content: object) -> str:
    if type(content) is list:
        if len(content) == 1 and type(part := content[0]) is _Part and type(part.text) is str:
            return part.text
        return "".join(part.text for part in content if type(part) is _Part and type(part.text) is str)
    return content if type(content) is str else ""


def _has_thought(text: str) -> bool:
    thought, closed, _ = text.partition("</think>")
    return (bool(closed) or "<think>" in thought) and bool(thought.rpartition("<think>")[2].strip())
