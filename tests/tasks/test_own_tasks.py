import json

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.tasks.own_tasks import OwnTasks, gym_rows


def rows_of(folder, content, name="tasks.csv", notes=None, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return gym_rows(OwnTasks(file=folder / name, **options), [] if notes is None else notes)


def asked(row):
    return row["responses_create_params"]["input"][-1]["content"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'question,answer\n"One, two\nthree?",007\nCafé?,2.50\n'),
        ("a.csv", '\ufeffQuestion;Answer;\r\n"One, two\r\nthree?";="007";\r\n;;\r\nCafé?;2.50;\r\n'),
        ("a.csv", 'sep=;\nMy quiz\n\n Answer ; Notes; Question\n007;x;"One, two\nthree?"\n2.50 ;;Café?'),
        ("a.txt", 'question\tanswer\r"One, two\rthree?"\t007\rCafé?\t2.50\r'),
        ("a.jsonl", '{"question": "One, two\\nthree?", "answer": "007"}\n\n{"Question": "Café?", "answer": 2.50}'),
        ("a.json", '[\n{"question": "One, two\\nthree?", "answer": "007"},\n{"question": "Café?", "answer": 2.50}\n]'),
    ],
)
def test_every_way_of_saving_gives_the_same_tasks(tmp_path, name, content):
    rows = rows_of(tmp_path, content, name)
    assert [(asked(row), row["expected_answer"]) for row in rows] == [("One, two\nthree?", "007"), ("Café?", "2.50")]


@pytest.mark.parametrize(("answer", "text"), [(0, "0"), (0.0, "0.0"), (False, "false"), (["a", "b"], "a")])
def test_json_answers_need_not_be_strings(tmp_path, answer, text):
    (row,) = rows_of(tmp_path, json.dumps({"id": 0, "question": "?", "answer": answer}), "a.jsonl")
    assert (row["task_id"], row["expected_answer"]) == ("0", text)


@pytest.mark.parametrize(
    "content",
    [
        "question,choices,answer\nCapital?,Rome|Paris,b",
        'question,choices,answer\nCapital?,"A) Rome\nB) Paris",paris',
        'question,choices,answer\nCapital?,"[""Rome"", ""Paris""]",B. Paris',
        "question,A,B,C,answer\nCapital?,Rome,Paris,,(B)",
        "question,Option 2,Option 1,answer\nCapital?,Paris,Rome,B",
        '{"question": "Capital?", "choices": {"A": "Rome", "B": "Paris"}, "answer": "B"}',
    ],
)
def test_choices_are_lettered_and_the_right_one_counts_in_any_form(tmp_path, content):
    (row,) = rows_of(tmp_path, content)
    assert asked(row).startswith("Capital?\n\nA. Rome\nB. Paris\n\n")
    assert row["expected_answer"] == "B"
    assert {"Paris", "B. Paris", "(B)"} <= set(row["also_accepted"])


def test_a_choice_that_reads_like_another_letter_is_accepted_by_its_own_letter_only(tmp_path):
    (row,) = rows_of(tmp_path, "question,choices,answer\nBlood group?,B|A,A. B")
    assert row["expected_answer"] == "A"
    assert "B" not in row["also_accepted"]


def test_gyms_own_rows_pass_through(tmp_path):
    row = {"responses_create_params": {"input": [{"role": "user", "content": "?"}]}, "options": [{"A": 0.5}]}
    assert json.loads(json.dumps(rows_of(tmp_path, json.dumps(row), resources_server="mcqa"))) == [row]


def test_a_number_that_a_spreadsheet_rounded_is_pointed_out(tmp_path):
    notes = []
    rows_of(tmp_path, "question,answer\na,1\nb,1.23457E+15\nc,1.3E+15\n", notes=notes)
    assert len(notes) == 1
    assert "tasks.csv:3" in notes[0]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "holds no task"),
        ("question,answer\n", "holds no task"),
        ("frage,antwort\na,b\n", "--columns NAME=question"),
        ("question,answer\na,b\nc,\n", "tasks.csv:3: the task has no `answer`"),
        ("question,answer\nOne, two?,3\n", "more cells than the header"),
        ('question,answer\n"a,1\nb,2\n', "does not end properly"),
        ("id,question,answer\n1,a,b\n1,c,d\n", "`1` is used twice"),
        ("question,answer\na,#NAME?\n", "spreadsheet error"),
        ("question,choices,answer\na,x|y,7\n", "none of the choices"),
        ("question,choices,answer\na,B|A,A\n", "could mean choice A or B"),
        ('question,choices,answer\na,"x, y",A\n', "separate them with |"),
        ("question,answer\nCafé,a\n".encode("cp1252"), "CSV UTF-8"),
        ('{"question": "a", "answer": "b"}\n{"question": ', "tasks.csv:2: not JSON"),
        ('{"responses_create_params": {"input": "a"}}', "--resources-server"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(tmp_path, content, reason):
    with pytest.raises(NelcraftError) as refusal:
        rows_of(tmp_path, content)
    assert reason in str(refusal.value)
