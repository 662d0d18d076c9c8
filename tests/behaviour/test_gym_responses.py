import json

import msgspec
import pytest

from nelcraft.model.sample import Sample
from nelcraft.readers.gym.responses import Dialogue, RowResponse, record_behaviour, record_dialogue
from nelcraft.readers.gym.texts import text_of_row
from tests.support.gym_runs import said
from tests.support.responses import ADD, LOOP, call, reasoning, reply, response

FLAGS = ("cut_off", "empty", "loop", "invalid_tool_call")


def observed(fields, tools=()):
    sample = Sample("task")
    record_behaviour(sample, msgspec.json.decode(json.dumps(fields), type=RowResponse), msgspec.Raw(json.dumps(tools)))
    return sample


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        (response(said("4")), set()),
        (response(said("It is"), cut_off=True), {"cut_off"}),
        (response({"type": "message", "content": "4"}), set()),
        (response(), {"empty"}),
        (response(said("<think>Hmm.</think> \n")), {"empty"}),
        (response(said("<think>Hmm, so"), cut_off=True), {"cut_off", "empty"}),
        (response(reasoning(LOOP), said(""), cut_off=True), {"cut_off", "empty", "loop"}),
        (response(reasoning(LOOP), said("4")), {"loop"}),
        (response({"role": "user", "content": LOOP}, call(a=1), reply(LOOP), said("4")), set()),
        (response(call(a=1)), set()),
        (response(call(a="one")), {"invalid_tool_call"}),
        (response(said('<tool_call>{"name": "add"')), {"invalid_tool_call"}),
        (response(*[call(a=1), reply("no")] * 6, said("4")), {"loop"}),
        (response(*(item for n in range(9) for item in (call(a=1), reply(f"{n} left"))), said("4")), set()),
    ],
)
def test_how_a_response_went(fields, flags):
    sample = observed(fields, [ADD])
    assert {flag: getattr(sample, flag) for flag in FLAGS} == {flag: flag in flags for flag in FLAGS}
    assert sample.output_tokens == 10


def test_what_a_row_does_not_record_stays_unknown():
    assert observed({}) == observed({"output": [said("Judge-only mode: reused")]}) == Sample("task")
    rewarded = Sample("task", score=0.7)
    record_behaviour(rewarded, RowResponse(output=[]))
    assert rewarded.empty is False
    agent = observed({"output": [call(a=1)], "incomplete_details": None})
    assert (agent.cut_off, agent.output_tokens, agent.empty) == (None, None, False)


@pytest.mark.parametrize("odd", [None, 3, "text", [1, [2]], {"text": 5}, [{"text": ["x"]}], True, -1.5])
def test_a_strange_response_is_still_read(odd):
    item = dict.fromkeys(("content", "summary", "name", "arguments", "output"), odd)
    items = [odd, item | {"role": "assistant"}, item | {"type": "reasoning"}, item | {"type": "function_call"}]
    assert observed({"output": items, "usage": odd, "incomplete_details": odd}, odd).output_tokens is None
    assert "[tool call]" in text_of_row({"response": {"output": items}, "prompt": odd}).response


def test_a_dialogue_counts_only_the_models_turns():
    def turn(role, tokens, reason):
        raw = {"choices": [{"finish_reason": reason}]}
        return {"role": role, "usage": {"completion_tokens": tokens}, "raw_data": raw}

    turns = [
        {"role": "assistant"},
        turn("user", 50, "length"),
        turn("assistant", 7, "stop"),
        turn("assistant", 5, "stop"),
    ]
    sample = Sample("task")
    record_dialogue(sample, msgspec.convert({"messages": turns}, Dialogue))
    assert (sample.output_tokens, sample.cut_off) == (12, False)


def test_the_text_of_a_row():
    examples = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]
    row = {
        "responses_create_params": {"input": [*examples, {"role": "user", "content": [{"text": "2+2?"}]}]},
        "response": response(reasoning("Add."), call(a=2), reply("secret of the tool"), said("So 5.")),
        "expected_answer": 4,
        "extracted_answer": "5",
    }
    text = text_of_row(row)
    assert (text.question, text.expected, text.answer) == ("2+2?", "4", "5")
    assert text.response == '<think>Add.</think>\n\n[tool call] add({"a": 2})\n\nSo 5.'
