"""Behaviour as `score` and `compare` report it."""

import re

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import compared, edit_lines, file_of, said, write_run
from tests.support.responses import LOOP, response

BAD_CALL = {"type": "function_call", "name": "add", "arguments": '{"a":'}


def answered(text, reward=1, *, tokens=100, cut_off=False, **fields):
    return {"reward": reward, "response": response(said(text), tokens=tokens, cut_off=cut_off)} | fields


def right(side, count, **fields):
    return [answered(f"{side} says {number}", **fields) for number in range(count)]


def limited(job, tokens):
    for ending in (".jsonl", "_materialized_inputs.jsonl"):
        edit_lines(file_of(job, ending), lambda row: row["responses_create_params"].update(max_output_tokens=tokens))
    return job


@pytest.fixture
def runs(tmp_path):
    faults = [
        *[answered("It is", 0, tokens=8192, cut_off=True)] * 9,
        *[answered(LOOP, 0, tokens=8192, cut_off=True)] * 2,
        answered("", 0, tokens=1),
        {"reward": 0, "response": response(BAD_CALL, tokens=100)},
        answered("It is 5.", 0),
    ]
    sides = write_run(tmp_path / "bf16", right("a", 100)), write_run(tmp_path / "nvfp4", faults + right("b", 86))
    return [limited(side, 8192) for side in sides]


def test_compare_says_where_the_points_went(runs):
    status, result = compared(*runs, "--margin", 0.02)
    lost = {"loop": -0.02, "cut_off": -0.09, "empty": -0.01, "invalid_tool_call": -0.01, "other": -0.01}
    assert (status, result["loss_by_cause"]) == (
        1,
        pytest.approx(lost | {"not_extracted": 0, "not_a_number": 0, "failed": 0}),
    )
    shares = {name: result["behaviour"][name]["candidate"] for name in ("cut_off", "loop", "empty")}
    assert shares == pytest.approx({"cut_off": 0.11, "loop": 0.02, "empty": 0.01})
    assert result["behaviour"]["cut_off"]["delta"]["ci95"][0] > 0
    text = " ".join(nelcraft("compare", *runs, "--margin", 0.02).stdout.split())
    assert "9 of the 14 points lost are responses cut off at 8,192 tokens. Run both models with a higher" in text


def test_score_reports_one_runs_behaviour(runs):
    behaviour = nelcraft_json("score", runs[1])[1]["behaviour"]
    assert behaviour["output_tokens"]["value"] == pytest.approx((11 * 8192 + 1 + 88 * 100) / 100)
    assert behaviour["cut_off"]["value"] == pytest.approx(0.11)
    assert "11.0% of the responses" in nelcraft("score", runs[1]).stdout
    assert "cut-offs, empty answers, loops" in nelcraft("score", runs[0]).stdout


def test_what_is_not_recorded_is_null(tmp_path):
    sides = [
        write_run(tmp_path / name, [{"reward": reward, "response": None}] * 2) for name, reward in [("a", 1), ("b", 0)]
    ]
    result = compared(*sides)[1]
    assert [result["behaviour"][name] for name in ("output_tokens", "cut_off", "loop")] == [None] * 3
    assert (result["loss_by_cause"]["other"], result["explanation"]) == (-1, None)


@pytest.mark.parametrize(
    ("tokens", "status", "words"),
    [
        ([102, 103], 0, "Output tokens stayed within the limit of 5%"),
        ([130, 140], 1, "Output tokens grew by more than the limit of 5%"),
        ([10, 200], 3, "does not show whether output tokens grew"),
        ([None, None], 3, "do not record output tokens"),
    ],
)
def test_a_limit_on_token_growth_joins_the_verdict(tmp_path, tokens, status, words):
    rows = [row for count in tokens for row in right(count, 50, tokens=count)]
    sides = write_run(tmp_path / "a", right("a", 100)), write_run(tmp_path / "b", rows)
    assert nelcraft("compare", *sides, "--margin", 0.05).exit_code == 0
    result = nelcraft("compare", *sides, "--margin", 0.05, "--max-token-growth", 0.05)
    assert (result.exit_code, words in result.stdout) == (status, True), result.stdout
    assert "Any loss of b is within the margin" in result.stdout


@pytest.mark.parametrize("limit", [5, 0, -0.1, "nan"])
def test_a_limit_that_is_no_share_is_refused(runs, limit):
    result = nelcraft("compare", *runs, "--max-token-growth", limit)
    assert (result.exit_code, "for 5%, give 0.05" in result.stderr) == (2, True)


def test_a_regression_shows_the_question_and_both_answers(tmp_path):
    def side(name, repeats):
        rows = [answered(f"So {n}.", float(n == 4), expected_answer="4", extracted_answer=str(n)) for n in repeats]
        return write_run(tmp_path / name, {"two plus two": rows, "other": right(name, 2, extracted_answer="1")})

    sides = side("a", [4, 4]), side("b", [4, 5])
    result = compared(*sides)[1]
    example = result["flips"][0]["example"]
    assert (example["question"], example["expected"]) == ("Work on two plus two", "4")
    assert (example["baseline"]["response"], example["candidate"]["response"]) == ("So 4.", "So 5.")
    printed = nelcraft("compare", *sides).stdout
    assert 'expected "4", baseline "4", candidate "5"' in printed
    assert "25.0% of the answers changed\n" in printed
    for name in ("compare_details.md", "compare_report.html"):
        report = (sides[1] / "artifacts" / name).read_text()
        assert all(text in report for text in ("Work on two plus two", "So 4.", "So 5."))


@pytest.fixture
def by_subject(tmp_path):
    """The field is only in the plan, as Gym drops it from the scored rows."""
    sides = write_run(tmp_path / "a", [1] * 12), write_run(tmp_path / "b", [1, 0, 1] * 4)
    for side in sides:
        edit_lines(
            file_of(side, "_materialized_inputs.jsonl"),
            lambda row: row.update(about={"subject": "law" if row["_ng_task_index"] % 3 == 1 else "art"}),
        )
    return sides


@pytest.mark.parametrize("field", ["about.subject", "subject"])
def test_by_takes_any_field_of_the_tasks(by_subject, field):
    def groups(result):
        return [(group["name"], group["tasks"], group["value"]) for group in result["breakdowns"][0]["groups"]]

    assert groups(nelcraft_json("score", by_subject[1], "--by", field)[1]) == [("art", 8, 1), ("law", 4, 0)]
    assert groups(compared(*by_subject, "--by", field)[1]) == [("law", 4, -1), ("art", 8, 0)]
    assert "law 4 -100.0" in " ".join(nelcraft("compare", *by_subject, "--by", field).stdout.split())


def test_a_field_that_no_task_has_is_refused_with_those_that_there_are(by_subject):
    for words in (["score", by_subject[0]], ["compare", *by_subject]):
        result = nelcraft(*words, "--by", "topic")
        assert (result.exit_code, "about.subject" in result.stderr) == (2, True)


def test_a_regression_leaves_out_endings_that_are_the_same(tmp_path):
    def side(name, score):
        return write_run(tmp_path / name, {"report": [answered("All done.", score)], "other": right(name, 1)})

    printed = nelcraft("compare", side("a", 1.0), side("b", 0.0)).stdout
    assert "report: 1 -> 0" in printed
    assert "All done." not in printed


def test_wrong_answers_that_became_cut_offs_do_not_read_as_a_gain(tmp_path):
    before = write_run(tmp_path / "a", [answered("It is 5.", 0)] * 10 + right("a", 90))
    after = write_run(tmp_path / "b", [answered("It is", 0, cut_off=True)] * 30 + right("b", 70))
    nelcraft("compare", before, after, "--margin", 2, "--output-dir", tmp_path)
    for name in ("compare_details.md", "compare_report.html"):
        text = re.sub(r"(?:<.*?>|[\s|])+", " ", (tmp_path / name).read_text())
        assert all(words in text for words in ("cut off 30.0 more lost", "wrong answer 10.0 fewer lost"))
        assert "In all: 20.0 more lost. Fewer points lost to one cause need not mean more right answers" in text
