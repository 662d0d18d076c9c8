"""What one logged sample says: its task, how its response went, and its text."""

from typing import Any

from nelcraft.model.fields import Fields, field_at
from nelcraft.model.loops import repeats_calls
from nelcraft.model.sample import Sample, SampleText
from nelcraft.readers.identity import categories_of, content_id, passage_hash, question_hash
from nelcraft.readers.inspect_ai.log import LoggedSample
from nelcraft.readers.nested_errors import short_cause
from nelcraft.readers.response_flags import note_response, with_reasoning

_OUT_OF_TOKENS = ("max_tokens", "model_length")


def unscored_sample(logged: LoggedSample, place: Any, model: str) -> Sample:
    # Ids may be positions, and the options of a question may have been shuffled, so neither is part of the task.
    prompt = logged.input if isinstance(logged.input, str) else [_text(message) for message in logged.input]
    task = content_id(prompt, sorted(logged.choices or ()), _targets(logged))
    sample = Sample(task, logged.epoch - 1, label=logged.id, at=place)
    # The task is made from the text of the messages, which leaves out their images.
    contents = logged.input if isinstance(logged.input, str) else [message.get("content") for message in logged.input]
    sample.question_hash = question_hash({"input": contents, "task": task})
    sample.passage_hash = passage_hash(logged.metadata)
    sample.prompt_length, sample.categories = sum(map(len, prompt)), categories_of(logged.metadata)
    if logged.error:
        sample.cause = short_cause(str(logged.error.get("message") or "an error").partition("\n")[0])
    replies = _replies(logged)
    if not replies:
        # It was scored although the model never replied.
        sample.empty = True if logged.messages and not logged.error else None
        return sample
    # A grader may be the same model, and is then part of `model_usage`.
    usage = logged.output.get("usage") if len(replies) == 1 else None
    tokens = field_at(usage or logged.model_usage.get(model), "output_tokens")
    sample.output_tokens = tokens if isinstance(tokens, int) else None
    reason = next((choice.get("stop_reason") for choice in logged.output.get("choices") or ()), None)
    if field_at(logged.limit, "type") in ("token", "context", "time", "working"):
        sample.cut_off = True
    elif reason not in (None, "unknown"):
        sample.cut_off = reason in _OUT_OF_TOKENS
    if reason == "content_filter":
        sample.noted_error = "the server's content filter"
    *earlier, last = (text for reply in replies for text in (_text(reply, "reasoning"), _text(reply)))
    note_response(sample, last, *earlier)
    _note_tool_calls(sample, logged, replies)
    return sample


def text_of(logged: LoggedSample, scorer: str) -> SampleText:
    def whole(text: str) -> str:
        return logged.attachments.get(text.removeprefix("attachment://"), text)

    question = logged.input if isinstance(logged.input, str) else "\n\n".join(map(_text, logged.input[-1:]))
    options = [f"{chr(ord('A') + index)}) {choice}" for index, choice in enumerate(logged.choices or ())]
    last = next(reversed(_replies(logged)), {})
    response = whole(str(logged.output.get("completion") or _text(last)))
    score = (logged.scores or {}).get(scorer, {})
    explanation = score.get("explanation")
    return SampleText(
        question="\n".join([whole(question), *options]),
        expected=logged.target if isinstance(logged.target, str) else ", ".join(logged.target),
        response=with_reasoning(response, whole(_text(last, "reasoning"))),
        answer=score.get("answer"),
        fields=logged.metadata or {},
        evidence=None if explanation == response else explanation,
        evidence_source=f"the scorer {scorer}" if explanation and explanation != response else None,
        agent_error=field_at(logged.error, "message"),
    )


def _replies(logged: LoggedSample) -> list[Fields]:
    """The model's own messages, without the worked examples in the prompt."""
    return [each for each in logged.messages if each.get("role") == "assistant" and each.get("source") != "input"]


def _targets(logged: LoggedSample) -> list[str]:
    options = {chr(ord("A") + index): choice for index, choice in enumerate(logged.choices or ())}
    targets = [logged.target] if isinstance(logged.target, str) else logged.target
    return sorted(options.get(target, target) for target in targets)


def _text(message: Fields, kind: str = "text") -> str:
    content = message.get("content")
    if not isinstance(content, list):
        return str(content or "") if kind == "text" else ""
    return "\n".join(str(part.get(kind) or "") for part in content if field_at(part, "type") == kind)


def _note_tool_calls(sample: Sample, logged: LoggedSample, replies: list[Fields]) -> None:
    calls = [call for reply in replies for call in reply.get("tool_calls") or ()]
    if not calls:
        return
    results = {each.get("tool_call_id"): each for each in logged.messages if each.get("role") == "tool"}
    # Inspect has checked each call against its tool, and calls every misfit a parsing error.
    misfit = any(field_at(result, "error.type") == "parsing" for result in results.values())
    sample.invalid_tool_call = misfit or any(call.get("parse_error") for call in calls)
    sample.empty = sample.empty and not replies[-1].get("tool_calls")
    exchanges = [
        (call.get("function"), call.get("arguments"), _text(results.get(call.get("id"), {}))) for call in calls
    ]
    sample.loop = sample.loop or repeats_calls(exchanges)
