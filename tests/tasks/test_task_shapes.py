"""Question files in the shapes of well-known data sets and tools. The questions are made up."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.runner.grading import names_all_of
from nelcraft.runner.own_questions import _as_chat
from nelcraft.tasks.own_tasks import OwnTasks, as_example, gym_rows, independent_tasks

WOODS = ["oak", "ash", "elm"]
ASK = [{"role": "user", "content": "Q?"}]
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}


@pytest.fixture
def read(tmp_path):
    def read(*records, notes=None, **columns):
        is_table = isinstance(records[0], str)
        file = tmp_path / ("q.csv" if is_table else "q.jsonl")
        file.write_text("\n".join(records if is_table else map(json.dumps, records)))
        return gym_rows(OwnTasks(file=file, columns=columns), [] if notes is None else notes)

    return read


def sent(row):
    return _as_chat(row["responses_create_params"])


def asked(row):
    return sent(row)["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("record", "prompt", "keys"),
    [
        ({"question": "Q?", "answer": "It is 600 * 2 = <<600*2=1200>>1200.\n#### 1,200"}, "Q?", ["1200"]),
        ({"problem": "Q?", "solution": r"Not \boxed{1} but $\boxed{\frac{1}{2}}$."}, "Q?", [r"\frac{1}{2}"]),
        ({"problem": "Q?", "solution": "We add them all up first.", "answer": "4"}, "Q?", ["4"]),
        ({"input": "Q?", "target": "Add them. So the answer is 9."}, "Q?", ["9"]),
        ({"input": ASK, "ideal": ["x", "y"]}, "Q?", ["x", "y"]),
        ({"query": "Q?", "response": "x"}, "Q?", ["x"]),
        ({"instruction": "Sort.", "input": "b a", "output": "a b"}, "Sort.\n\nb a", ["a b"]),
        ({"Body": "P.", "Question": "Q?", "Answer": 3}, "P.\n\nQ?", ["3"]),
        ({"context": "P.", "question": "P. Q?", "answer": 3}, "P. Q?", ["3"]),
        ({"passage": "P.", "question": "Q?", "answer": True}, "P.\n\nQ?", ["true", "yes"]),
        (
            {"context": "P.", "question": "Q?", "answers": {"text": ["x", "y"], "answer_start": [0, 1]}},
            "P.\n\nQ?",
            ["x", "y"],
        ),
        ({"question": "Q?", "best_answer": "x", "correct_answers": "y; x", "incorrect_answers": "z"}, "Q?", ["x", "y"]),
        ({"question": "Q?", "answer": {"n": [1]}}, "Q?", ['{"n": [1]}']),
        ("question,answer\nQ?,\"['x', 'y']\"", "Q?", ["x", "y"]),
        ('question,answer\nQ?,"[0, 1]"', "Q?", ["[0, 1]"]),
    ],
)
def test_the_prompt_and_the_key_are_found(read, record, prompt, keys):
    (row,) = read(record)
    assert (asked(row), [row["expected_answer"], *row.get("also_accepted", ())]) == (prompt, keys)


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Q?", "choices": WOODS, "answer": 0},
        {"question": "Q?", "choices": WOODS[::-1], "answer": 3.0},
        {"question": "Q?", "choices": {"text": WOODS, "label": ["1", "2", "3"]}, "answerKey": "1"},
        {"question": {"stem": "Q?", "choices": [{"text": t, "label": t[0]} for t in WOODS]}, "answerKey": "o"},
        {"ctx": "Q?", "ctx_a": "The start of the question", "endings": WOODS, "label": "0"},
        {"question": "Q?", "options": WOODS, "answer": "A", "answer_index": 0},
        {"question": "Q?", "mc1_targets": {"choices": WOODS, "labels": [1, 0, 0]}},
        {"Question": "Q?", "Correct Answer": "oak", "Incorrect Answer 1": "ash", "Incorrect Answer 2": "elm"},
        "question,choices,answer\nQ?,\"['oak', 'ash', 'elm']\",0",
    ],
)
def test_the_right_choice_is_found(read, record):
    (row,) = read(record)
    assert f"\n{row['expected_answer']}. oak\n" in asked(row)
    assert sorted(row["choices"]) == sorted(WOODS)


def test_a_right_choice_that_always_comes_first_is_moved(read):
    records = [{"question": "Q?", "mc1_targets": {"choices": [f"x{n}", "y"], "labels": [1, 0]}} for n in range(20)]
    assert {row["expected_answer"] for row in read(*records)} == {"A", "B"}


def test_the_whole_file_settles_that_numbers_are_positions(read):
    rows = read({"question": "a", "choices": [2, 1, 3], "answer": 2}, {"question": "b", "choices": WOODS, "answer": 0})
    assert [row["expected_answer"] for row in rows] == ["C", "A"]


@pytest.mark.parametrize("answer", [["C", "A"], "AC", "A, C", '["A", "C"]', [0, 2], ["oak", "elm"]])
def test_several_right_choices_are_all_needed_and_no_prompt_tells_how_many(read, answer):
    one = 1 if answer == [0, 2] else "B"
    rows = read(*({"question": "Q?", "choices": WOODS, "answer": each} for each in (answer, one)))
    assert [row["all_of"] for row in rows] == [["A", "C"], ["B"]]
    assert asked(rows[0]) == asked(rows[1])


def test_a_reply_needs_every_right_letter_and_no_other():
    right = ["A, C", "CA", "(c) and (a)", "A. oak, C. elm"]
    replies = [*right, "A", "A, B, C", "A or C", "A. oak, B. ash", "not A, C", ""]
    assert [reply for reply in replies if names_all_of(reply, ["A", "C"], WOODS)] == right


@pytest.mark.parametrize(
    ("record", "column", "role", "shown"),
    [
        ({"frage": "Q?", "answer": "x"}, "frage", "question", "[user] Q?"),
        ({"question": "Q?", "antwort": "x"}, "antwort", "answer", "[key] x"),
        ({"question": "Q?", "antwort": "x"}, "antwort", "unused", "[key] none"),
        ({"prompt": "Q?", "completion": "x"}, "completion", "answer", "[key] x"),
        ({"model": "m", "messages": ASK, "golden": "x"}, "golden", "answer", "[key] x"),
        ({"question": "Q?", "target": "x", "gold": "y"}, "target", "answer", "[key] x"),
        ({"text": "Q?", "label": 1}, "label", "answer", "[key] 1"),
        ({"question": "Q?", "facts": "The mill has four wheels.", "answer": 4}, "facts", "context", "wheels.\n\nQ?"),
        ({"question": "Q?", "image": "a.png", "answer": 4}, "image", "unused", "[user] Q?"),
        ({"question": "Q?", "choices": WOODS, "answer": 1}, "answer", "index-from-1", "[key] A"),
        ({"question": "Q?", "choices": [5, 0], "answer": 0}, "answer", "answer-as-written", "[key] B"),
        ("question,,answer\nQ?,The mill has four wheels.,4", "column_2", "context", "wheels.\n\nQ?"),
    ],
)
def test_a_refusal_gives_the_option_that_settles_it(read, record, column, role, shown):
    with pytest.raises(NelcraftError, match=f"--columns ({column}|NAME)={role}"):
        read(record)
    assert shown in as_example(read(record, **{column: role})[0])


def test_a_file_with_only_some_answers_is_refused(read):
    with pytest.raises(NelcraftError, match=r"q\.jsonl:1: the task has no `ideal`"):
        read({"input": "a"}, {"input": "b", "ideal": "x"})


def test_unsent_columns_are_named_and_categories_stay_with_the_task(read):
    notes = []
    records = [{"question": "Q?", "answer": 1, "Level": n, "by": "Al", "metadata": {"topic": "t"}} for n in (1, 2)]
    rows = read(*records, {"question": "Other?", "answer": 1}, notes=notes)
    assert (rows[0]["level"], rows[0]["topic"]) == ("1", "t")
    assert "level, by, metadata_topic" in notes[0]
    assert independent_tasks(rows) == 2


BODY = {
    "messages": [
        *ASK,
        {"role": "assistant", "content": "Wait.", "tool_calls": [CALL, CALL | {"id": "c2"}]},
        *({"role": "tool", "tool_call_id": name, "content": "7"} for name in ("c1", "c2")),
    ],
    "tools": TOOLS,
    "tool_choice": {"type": "function", "function": {"name": "find"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}},
}


@pytest.mark.parametrize(
    "record",
    [
        BODY,
        BODY | {"model": "m", "temperature": 2, "region": "north"},
        BODY | {"messages": [*BODY["messages"], {"role": "assistant", "content": "7"}]},
        {"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions", "body": BODY},
        {"request": json.dumps(BODY), "response": {"choices": [{"message": {"role": "assistant", "content": "7"}}]}},
    ],
)
def test_a_logged_request_is_sent_as_it_was_and_has_no_key(read, record):
    (row,) = read(record)
    assert sent(row) == BODY
    assert not {"expected_answer", "expected_tool_calls"} & row.keys()


def test_a_log_may_hold_requests_to_both_apis(read):
    rows = read({"model": "m", "instructions": "S.", "input": "Q?"}, {"model": "m", "messages": ASK})
    assert [sent(row)["messages"] for row in rows] == [[{"role": "system", "content": "S."}, *ASK], ASK]


def test_expected_calls_have_their_arguments_as_objects(read):
    reply = {"role": "assistant", "tool_calls": [CALL]}
    rows = read({"messages": ASK, "tools": TOOLS, "expected_tool_calls": [CALL]})
    rows += read({"messages": [*ASK, reply], "tools": TOOLS}, last_reply="answer")
    assert [row["expected_tool_calls"] for row in rows] == [[{"name": "find", "arguments": {"n": 1}}]] * 2


def test_parquet_and_a_workbook_give_the_same_tasks_as_text(read, tmp_path):
    records = [
        {"passage": "P.\nMore.", "question": q, "answer": a} for q, a in (("a", "007"), ("b", "25%"), ("c", "3"))
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "q.parquet")
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Quiz")
    for row in (
        ["Question"],
        ["Passage", "Question", "Answer"],
        ["P.\nMore.", "a", 7],
        [None, "b", 0.25],
        [None, "c", 3.0],
    ):
        sheet.append(row)
    sheet.merge_cells("A3:A5")
    sheet["C3"].number_format, sheet["C4"].number_format = "000", "0%"
    book.save(tmp_path / "q.xlsx")
    for name in ("q.parquet", "q.xlsx"):
        assert gym_rows(OwnTasks(file=tmp_path / name), []) == read(*records)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "q.xlsx")
    with pytest.raises(NelcraftError, match="on the sheets Quiz, Quiz Copy"):
        gym_rows(OwnTasks(file=tmp_path / "q.xlsx"), [])


@pytest.mark.parametrize("name", ["q.parquet", "q.xlsx"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("question,answer\na,b\n")
    with pytest.raises(NelcraftError, match="it again"):
        gym_rows(OwnTasks(file=tmp_path / name), [])
