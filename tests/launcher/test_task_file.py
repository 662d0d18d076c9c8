import json

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.gdpval_tasks import read_task_file

TASK = {"task_id": "a", "prompt": "Write a memo.", "rubric_pretty": "It is a memo."}


def task_file(folder, *lines):
    path = folder / "tasks.jsonl"
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    clean = read_task_file(task_file(tmp_path, TASK), needs_rubric=True)
    assert read_task_file(task_file(tmp_path, f"\ufeff{json.dumps(TASK)}\r", "\r", ""), needs_rubric=True) == clean


def test_a_spreadsheet_reads_like_json(tmp_path):
    (tmp_path / "orders.csv").touch()
    (tmp_path / "tasks.csv").write_text(
        "Task ID;Prompt;rubric_pretty;reference_files\na;Write a memo.;It is a memo.;orders.csv\n"
    )
    as_json = read_task_file(task_file(tmp_path, TASK | {"reference_files": ["orders.csv"]}), needs_rubric=True)
    assert read_task_file(tmp_path / "tasks.csv", needs_rubric=True) == as_json


def test_input_files_are_found_beside_the_task_file(tmp_path):
    (tmp_path / "orders.csv").touch()
    rows, inputs = read_task_file(task_file(tmp_path, TASK | {"reference_files": ["orders.csv"]}), needs_rubric=True)
    assert inputs == [tmp_path / "orders.csv"]
    assert rows[0]["reference_file_urls"] == [f"file://{tmp_path}/orders.csv"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (TASK, "used twice"),
        ("{torn", "Expecting"),
        ({"task_id": "b"}, "`prompt`"),
        (TASK | {"task_id": "../b"}, "names a folder"),
        ({"task_id": "b", "prompt": "Go."}, "rubric"),
        (TASK | {"task_id": "b", "reference_files": ["lost.csv"]}, "lost.csv does not exist"),
        (TASK | {"task_id": "b", "reference_files": ["../up.csv"]}, "`..`"),
    ],
)
def test_a_faulty_task_is_named_by_line(tmp_path, second, cause):
    with pytest.raises(NelcraftError, match=r"tasks\.jsonl:2: ") as raised:
        read_task_file(task_file(tmp_path, TASK, second), needs_rubric=True)
    assert cause in str(raised.value)
