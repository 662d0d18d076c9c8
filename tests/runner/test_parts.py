"""The runner's store, its reading of errors and of Gym's rows, and the requests that it makes of rows."""

import asyncio
import time
from contextlib import closing
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.base.errors import NelcraftError
from nelcraft.model.manifest import ServedModel, Server
from nelcraft.runner import endpoint, own_questions, referees
from nelcraft.runner.attempts import Attempt, End, end_of_error, grades_in, replies_in
from nelcraft.runner.client import Response
from nelcraft.runner.grading import MATH, Referral
from nelcraft.runner.gym import roles
from nelcraft.runner.job import Job
from nelcraft.runner.lm_eval.process import LmEvalProcess


@given(st.lists(st.text(max_size=20), min_size=1, max_size=4), st.floats(0, 1))
def test_a_store_that_is_cut_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path_factory, texts, share):
    folder = tmp_path_factory.mktemp("store")
    attempts = [Attempt(f"k{number}", End.ANSWERED, text=text) for number, text in enumerate(texts)]
    with replies_in(folder) as store:
        for attempt in attempts:
            store.add(attempt)
    whole = (folder / "replies.jsonl").read_bytes()
    (folder / "replies.jsonl").write_bytes(left := whole[: round(len(whole) * share)])
    with replies_in(folder) as store:
        lacking = [attempt for attempt in attempts if store.get(attempt.key) != attempt]
        for attempt in lacking:
            store.add(attempt)
    assert len(lacking) <= len(texts) - max(left.count(b"\n") - 1, 0)
    with replies_in(folder) as store:
        assert [store.get(attempt.key) for attempt in attempts] == attempts


def test_a_store_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "replies.jsonl").write_text('{"format":2}\n')
    with pytest.raises(NelcraftError, match="has format 2"):
        replies_in(tmp_path)


@pytest.mark.parametrize(
    ("status", "text", "end"),
    [
        (400, "request (90 tokens) exceeds the available context size (64 tokens)", End.TOO_LONG),
        (400, "The input (90 tokens) is longer than the model's context length (64 tokens).", End.TOO_LONG),
        (400, '{"code": "context_length_exceeded"}', End.TOO_LONG),
        (500, "Failed to parse tool call arguments as JSON", End.UNPARSABLE),
        (400, "Out of range float values are not JSON compliant", End.UNPARSABLE),
        (429, "maximum context length per minute", End.THROTTLED),
        (408, "", End.UNAVAILABLE),
        (502, "Bad gateway", End.UNAVAILABLE),
        (400, "unknown field", End.REFUSED),
        (302, "", End.REFUSED),
    ],
)
def test_whose_failure_it_is(status, text, end):
    assert end_of_error(status, text) is end


def test_retry_after_may_be_a_date_or_nonsense():
    def seconds(text):
        return endpoint._retry_after(Response(429, {"Retry-After": text}, b""))

    assert 25 < seconds(formatdate(time.time() + 30, usegmt=True)) <= 30
    assert [seconds(text) for text in ("1.5", "soon", "", "86400")] == [1.5, 0, 0, 900]


def test_half_a_surrogate_pair_is_the_models_reply_and_no_failure():
    assert (
        endpoint._completion('{"choices": [{"message": {"content": "a\\ud83db"}}]}').choices[0].message.content == "a?b"
    )


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"reward": 0.0}, None),
        ({"reward": 0.0, "failure_kind": "agent_timeout"}, None),
        ({"reward": 0.0, "judge_evaluations": [{"verdict_label": "no"}]}, None),
        ({"reward": 0.0, "judge_evaluations": [{"verdict_label": None}]}, "the judge's reply has no verdict"),
        ({"reward": 0.0, "_ng_failure_class": "judge_failed", "_ng_failure_judge_error": "HTTP 401"}, "HTTP 401"),
        ({"reward": 0.0, "mask_sample": True}, "the grader gave no result"),
        ({"reward": None}, "the grader gave no reward"),
    ],
)
def test_a_graders_failure_is_no_wrong_answer(row, fault):
    assert roles.grading_fault(row) == fault


def test_a_judge_gets_no_field_that_only_gyms_default_host_takes():
    body = {"messages": ["x"], "temperature": 0, "max_tokens": None, "reasoning_effort": "high", "reasoning": {}}
    assert roles.plain_request(body) == {"messages": ["x"], "temperature": 0}


def test_a_row_with_images_and_tools_becomes_a_chat_request():
    parts = [{"type": "input_text", "text": "What is it?"}, {"type": "input_image", "image_url": "data:x"}]
    items = [
        {"role": "user", "content": parts},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "a cat"},
    ]
    body = own_questions._as_chat(
        {"instructions": "Be brief.", "input": items, "tools": [{"type": "function", "name": "look"}]}
    )
    system, user, call, result = body["messages"]
    assert (system["role"], user["content"][1]["image_url"]) == ("system", {"url": "data:x"})
    assert (call["tool_calls"][0]["id"], result["tool_call_id"]) == ("1", "1")
    assert body["tools"] == [{"type": "function", "function": {"name": "look"}}]


def test_a_model_stays_the_same_on_another_port_but_not_with_another_flag():
    def identity(command):
        server = Server(engine="vllm", flags="--max-model-len 512")
        return Job(model=ServedModel(source="/m"), server=server, server_setup=command, benchmarks=(), seed=1).identity

    assert identity("serve --port 8000 --max-num-seqs 4") == identity("serve --port 41233 --max-num-seqs=64")
    assert identity("serve --port 8000") != identity("serve --port 8000 --kv-cache-dtype fp8")


async def all_at_once(calls):
    return await asyncio.gather(*calls)


def test_lm_eval_grades_in_the_order_of_asking(tmp_path):
    counter = tmp_path / "python"
    counter.write_text("""#!/bin/sh\nwhile read -r _; do echo "{\\"result\\": $((n += 1))}"; done\n""")
    counter.chmod(0o755)
    with LmEvalProcess(lambda: counter, {}, run_model_code=False) as process:
        places = asyncio.run(all_at_once(process.ask_in_turn("grade", 60) for _ in range(300)))
    assert places == list(range(1, 301))


def test_mathematics_is_checked_in_the_order_of_asking(tmp_path, monkeypatch):
    every_other = "import sys\nprint(1, flush=True)\nfor n, _ in enumerate(sys.stdin): print(n % 2, flush=True)"
    monkeypatch.setattr(referees, "_MATH_PROGRAM", every_other)
    with grades_in(tmp_path) as verdicts, closing(referees.Referees(verdicts, None, on_agreement=False)) as panel:
        cases = [Referral(MATH, "", ("1",), str(number)) for number in range(300)]
        assert asyncio.run(all_at_once(panel.decide(case, {}) for case in cases)) == [False, True] * 150
