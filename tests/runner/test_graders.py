"""Each grader, and agreement with a reference, on replies as models write them."""

import pytest

from nelcraft.runner import referees
from nelcraft.runner.attempts import grades_in
from nelcraft.runner.grading import Grader, Referral, Reply

CHOICES = "Which is a gas?\n\nA. iron\nB. argon\nC. oak\nD. wool"


def row_of(key, question="How many crates does depot 105 have?", **more):
    return {
        "responses_create_params": {"input": [{"role": "user", "content": question}]},
        "expected_answer": key,
    } | more


def graded(grader, reply, row, others=()):
    return Grader({"grader": grader}, [row, *others]).grade(Reply(reply), row).is_right


@pytest.mark.parametrize(
    ("grader", "key", "right", "wrong"),
    [
        ("auto", "1000.0", "1,000", "1001"),
        ("auto", "033", "Answer: 33.", "Answer: 330"),
        ("auto", "1,250", "She makes **$1,250.00** a day. I hope that helps!", "She makes $1,250.01."),
        ("auto", "987", "980 + 7 = 987", "987 + 7 = 994"),
        ("auto", "12", "Depot 105 has 12 crates.", "105, 12"),
        ("auto", "18", "The answer is 18 (9 * 2).", "The answer is 17 or 18."),
        ("auto", "42", "It is 42, I think", "It is not 42."),
        ("auto", "42", "First 6 * 7.\nSo there are 42.", "It could be 41. It could be 42."),
        ("auto", "4", "#### 4", "1\n2\n3\n4"),
        ("auto", "-5", "\u22125 degrees", "5"),
        ("auto", "0.5", "\\boxed{\\frac{1}{2}}", "0.5000001"),
        ("auto", "2", "$\\boxed{2\\text{ cm}}$", "$\\boxed{\\sqrt{2}}$"),
        ("auto", "5000000", "5 million", "5 thousand"),
        ("auto", "12345678901234567890", "12345678901234567890", "12345678901234567891"),
        ("auto", '{"a": 1, "b": [true]}', '```json\n{"b": [true],\n "a": 1.0}\n```', '{"a": 1, "b": [1]}'),
        ("auto", '{"a": 1}', 'Here it is: {"a":1}', '{"a": 2} or {"a": 1}'),
        ("auto", '{"a": 1}', '<think>{"a": 2}</think>{"a": 1}', '{"outer": {"a": 1}, '),
        ("contains", "Paris", "The capital is Paris, on the Seine.", "It is Parisian."),
        ("contains", "Paris", "Not Rome. Answer: the city of Paris", "Rome or Paris"),
        ("contains", "42", "There are 42.", "There are 142, -42 and 42.5."),
        ("contains", "北京", "首都是北京。", "首都是上海。"),
        ("regex", r"colou?r \d+", "It has Color 7.", "It has no color."),
        (r"regex:Result=(\w+)", "7", "Result=6, no: Result=07", "Result=7, no: Result=6"),
    ],
)
def test_a_grader_tells_a_right_reply_from_a_nearly_right_one(grader, key, right, wrong):
    assert [graded(grader, reply, row_of(key)) for reply in (right, wrong)] == [True, False]


@pytest.mark.parametrize("grader", ["auto", "exact", "number", "math", "contains", "regex", "regex:([A-D])", "judge"])
@pytest.mark.parametrize("letter", "ABD")
def test_a_reply_that_lists_every_choice_is_never_right(grader, letter):
    lists = ["A, B, C or D", "Answer: A\nAnswer: B\nAnswer: C\nAnswer: D", "Answer:" + CHOICES.partition("?")[2]]
    assert [graded(grader, reply, row_of(letter, CHOICES)) for reply in lists] == [False] * 3
    assert graded(grader, f"{CHOICES}\nAnswer: {letter}", row_of(letter, CHOICES)) is True


def test_the_labels_of_a_file_are_its_choices():
    others = [row_of(label) for label in ("happy", "sad", "very sad") * 2]
    replies = ["I read it as very sad.", "Some find it happy, and some very sad."]
    assert [graded("contains", reply, row_of("very sad"), others) for reply in replies] == [True, False]


def test_tool_calls_are_equal_in_any_order_and_layout():
    row = row_of(None, expected_tool_calls=[{"name": "f", "arguments": {"n": 1, "m": "x"}}, {"name": "g"}])
    f, g = {"name": "f", "arguments": '{"m":"x", "n":1.0}'}, {"name": "g", "arguments": ""}
    tries = [[g, f], [f], [f, g, g], [f | {"arguments": '{"m": "x", "n": true}'}, g], [f | {"arguments": "{"}, g], []]
    assert [Grader({}, [row]).grade(Reply("", calls), row).is_right for calls in tries] == [True] + [False] * 5


@pytest.mark.parametrize(
    ("reference", "same", "changed"),
    [
        ("Positive.", "**positive**", "negative"),
        ("1,000", "1000.0", "1001"),
        ("Answer: B", "Answer: (B) argon", "Answer: C"),
        ('{"a": 1, "b": 2}', '```json\n{"b": 2, "a": 1}\n```', '{"a": 1, "b": 3}'),
        ("Since it rains all day, I stay at home.\nAnswer: no", "It is wet. Answer: No.", "It is wet. Answer: yes"),
    ],
)
def test_labels_and_json_agree_by_their_meaning_without_the_judge(reference, same, changed):
    grader, row = Grader({"grader": "judge"}, []), row_of(reference, CHOICES)
    assert [grader.agreement(Reply(text), row).is_right for text in (same, changed)] == [True, False]


def test_neither_silence_nor_a_shared_heading_is_agreement():
    grader = Grader({"grader": "auto"}, [])
    assert not grader.agreement(Reply("<think>cut off"), row_of("")).is_right
    assert not grader.agreement(Reply("#### Summary\nSell it all."), row_of("#### Summary\nBuy it all.")).is_right


def test_mathematics_is_checked_by_math_verify_whose_time_out_is_no_verdict(tmp_path, monkeypatch):
    cases = {
        (r"\frac{\sqrt{2}}{2}", r"So $\boxed{1/\sqrt{2}}$."): True,
        (r"\sqrt{2}", "Answer: 1.4142136"): False,
        ("2", "Answer: 2x"): False,
        (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3, \pi/2)}"): True,
        ("x^2+2x+1", "It is $(x+1)^2$."): True,
        ("x^2", "It is $x^3$ or $x^2$."): False,
        ("8", r"\boxed{2^3}"): True,
    }
    with grades_in(tmp_path) as verdicts:
        panel = referees.Referees(verdicts, None, on_agreement=False)
        referred = {case: graded("auto", case[1], row_of(case[0]), [row_of(r"\pi")]) for case in cases}
        assert {case: panel.without_a_request(each) for case, each in referred.items()} == cases
        monkeypatch.setattr(referees, "_SECONDS_FOR_MATH", 0)
        with pytest.raises(referees.NoVerdict, match="math-verify"):
            panel.without_a_request(Referral("math", "", ("1",), "9^{9^{9^{9}}}"))
        # Its process has been ended, and these come from the store.
        assert {case: panel.without_a_request(each) for case, each in referred.items()} == cases
