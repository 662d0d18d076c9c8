"""nelcraft's grader for a user's own tasks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.runner.grading import Grader, Reply


def grade(reply, accepted, case_sensitive):
    row = {"responses_create_params": {"input": "?"}, "expected_answer": accepted[0]}
    return Grader({"case_sensitive": case_sensitive}, [row]).grade(Reply(reply), row)


def is_right(reply, answer, case_sensitive=False):
    return grade(reply, [answer], case_sensitive=case_sensitive)[0]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("  paris\n", "Paris"),
        ("New York", "New\xa0York"),
        ("STRASSE", "Straße"),
        ("cafe\u0301", "café"),
        ("Let me see.\nAnswer: 42", "42"),
        ("Final answer: 42.", "42"),
        ("So the answer is 42.", "42"),
        ("**Final Answer:** 42", "42"),
        ("**Answer**: **42**.", "42"),
        ("**Answer: 42**", "42"),
        ("### Final Answer\n\n42", "42"),
        ("Answer:\n42\nI hope that helps.", "42"),
        ("It is $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("Final answer: \\boxed{\\text{Paris}}", "Paris"),
        ("6 * 7\n#### 42", "42"),
        ("<answer>\n42\n</answer>", "42"),
        ("Answer: 41. No, wait.\nAnswer: 42", "42"),
        ("<think>Answer: 41</think>42", "42"),
        ("Answer: U.S.", "U.S."),
        ("Answer: yes", "Answer: yes"),
    ],
)
def test_a_reply_or_its_marked_final_answer_is_right(reply, answer):
    assert is_right(reply, answer)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("1001", "1000"),
        ("Answer: 3.1416", "3.14159"),
        ("Answer: -42", "42"),
        ("Answer: 42 or 43", "42"),
        ("Maybe 42, maybe not", "42"),
        ("Answer: 42\nNo, wait. Answer: 41", "42"),
        ("<think>Answer: 42", "42"),
        ("<think>Answer: 42</think>", "42"),
        ("\\boxed{42", "42"),
        ("", "42"),
    ],
)
def test_anything_else_is_wrong(reply, answer):
    assert not is_right(reply, answer)


def test_letter_case_counts_only_when_asked():
    assert [is_right("Answer: word", "WORD", strict) for strict in (False, True)] == [True, False]
    assert is_right("Answer: WORD", "WORD", case_sensitive=True)


def test_the_given_answer_is_reported_without_its_formatting():
    assert grade("Hm.\nAnswer: **41**.", ["42"], case_sensitive=False) == (False, "41")
    assert grade(" ", ["42"], case_sensitive=False) == (False, None)


@given(st.integers(), st.integers(), st.sampled_from(["{}", "Answer: {}.", "\\boxed{{{}}}", "#### {}"]))
def test_a_number_is_right_only_if_it_is_the_same(given_number, expected, form):
    assert is_right(form.format(given_number), str(given_number))
    assert is_right(form.format(given_number), str(expected)) == (given_number == expected)
