import json

import pytest

from nelcraft.base.errors import NelcraftError
from tests.support.command import nelcraft
from tests.support.gym_runs import codes, write_lines
from tests.support.harness_runs import compared, only_run, text_of
from tests.support.tables import write_table

SAVED = {
    "plain.csv": "item,points\n1,1\n2,0\n3,0.5\n",
    "excel.csv": "\ufeffItem;Points\r\n1;WAHR\r\n2;FALSCH\r\n3;0,5\r\n;\r\n",
    "titled.CSV": "Results of 1 March,\n\nitem , points,\n1.0, yes,\n\n2.0, No,\n3.0,50%,\nTotal,1.5,\n",
    "tabs.tsv": 'item\tpoints\n"1"\tTRUE\nitem\tpoints\n2\tFALSE\n3\t.5',
    "lines.jsonl": '{"item": 1, "points": true}\n{"item": "2", "points": "0"}\n\n{"item": 3, "points": 0.5}\n',
    "array.json": json.dumps([{"item": at, "points": points} for at, points in ((1, 1), (2, 0), (3, 0.5))], indent=1),
}


def table(folder, text, name="table.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return only_run(folder / name, **options)


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    run = table(tmp_path, SAVED[name], name, key="item", metric="points")
    assert [(sample.task, sample.score) for sample in run.samples] == [("1", 1), ("2", 0), ("3", 0.5)]


def test_equal_task_sets_are_enough_for_a_verdict(tmp_path):
    rows = [{"item_id": f"q{at}", "correct": at < 300} for at in range(400)]
    write_lines(tmp_path / "fp16.jsonl", [row | {"model": "fp16"} for row in rows])
    lines = [f"{row['item_id']},{row['correct']},int4\n" for row in rows[::-1]]
    (tmp_path / "int4.csv").write_text("item_id,correct,model\n" + "".join(lines))
    (tmp_path / "part.csv").write_text("item_id,correct,model\n" + "".join(lines[100:]))
    options = ("--key", "item_id", "--metric", "correct")
    whole = compared(tmp_path / "fp16.jsonl", tmp_path / "int4.csv", *options)
    assert (whole["verdict"], whole["tasks"]["paired"], codes(whole, "error")) == ("PASS", 400, set())
    assert compared(tmp_path / "fp16.jsonl", tmp_path / "part.csv", *options)["verdict"] == "INVALID"


def test_ids_that_stand_for_other_questions_are_invalid(tmp_path):
    for name, shift in (("a", 0), ("b", 1)):
        rows = [{"id": at, "question": f"Q{(at + shift) % 30}", "correct": at % 2} for at in range(30)]
        write_lines(tmp_path / f"{name}.jsonl", rows)
    assert compared(tmp_path / "a.jsonl", tmp_path / "b.jsonl")["verdict"] == "INVALID"


def test_usual_columns_give_repeats_text_and_behaviour(tmp_path):
    header = "question,gold,output,score,output_tokens,finish_reason\n"
    run = table(tmp_path, header + '2 + 2,4,"So,\n4",1,3,stop\n2 + 2,4,,,"1,200",length\n')
    found = [(each.repeat, each.status, each.output_tokens, each.cut_off, each.empty) for each in run.samples]
    assert found == [(0, "scored", 3, False, False), (1, "failed", 1200, True, True)]
    assert (text_of(run).question, text_of(run).expected, text_of(run).response) == ("2 + 2", "4", "So,\n4")


def test_a_nested_field_and_a_loss(tmp_path):
    run = table(tmp_path, '{"id": 1, "scores": {"loss": 2.5}}\n', "t.jsonl", metric="scores.loss")
    assert (run.samples[0].score, run.metric.scale, run.metric.lower_is_better) == (2.5, None, True)


def test_a_key_of_two_columns(tmp_path):
    assert len(table(tmp_path, "task,id,correct\ngsm8k,0,1\nmmlu,0,0\n", key="task,id").tasks) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,correct\n1,1\n2,maybe\n", r"table.csv:3: `maybe` in the column `correct`"),
        ("id;score\n1;1,234\n", "`1,234`"),
        ("task,id,correct\ngsm8k,0,1\nmmlu,0,0\n", "--key task,id"),
        ("id,model,correct\n1,fp16,1\n1,int4,0\n", "several models"),
        ("name,points\nx,1\n", "--key.*--metric"),
        ("id,correct\n", "no rows"),
        ("id,output,correct\n,text,1\n", "has no `id`"),
        ("id,correct\n1,1\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(NelcraftError, match=message):
        table(tmp_path, text)


def test_a_wrong_column_gets_the_list_of_columns(tmp_path):
    write_lines(tmp_path / "t.jsonl", [{"item": 1, "points": 1}])
    result = nelcraft("score", tmp_path / "t.jsonl", "--metric", "point")
    assert (result.exit_code, "item, points" in result.stderr) == (2, True)


def test_a_copy_of_a_table_is_the_same_run_however_it_was_saved(tmp_path):
    rows = [{"id": at, "correct": at < 300} for at in range(400)]
    write_lines(tmp_path / "a.jsonl", rows)
    (tmp_path / "b.csv").write_text("Correct,ID\n" + "".join(f"{row['correct']:d},{row['id']}\n" for row in rows[::-1]))
    runs = tmp_path / "a.jsonl", tmp_path / "b.csv"
    result = compared(*runs)
    assert (result["verdict"], codes(result, "error")) == ("INVALID", {"same-run"})
    assert "`model` column" in result["problems"][0]["message"]
    assert compared(*runs, "--allow", "same-run")["verdict"] == "PASS"


@pytest.mark.parametrize("column", ["model", "response", "seconds"])
def test_any_cell_tells_two_runs_with_equal_scores_apart(tmp_path, column):
    for name in "ab":
        write_lines(tmp_path / f"{name}.jsonl", [{"id": at, "correct": at < 300, column: name} for at in range(400)])
    assert compared(tmp_path / "a.jsonl", tmp_path / "b.jsonl")["verdict"] == "PASS"


def test_rows_far_into_a_file_keep_their_lines_and_texts(tmp_path):
    replies = [f"Line one\nline two of {at}" if at % 7 == 0 else f"Reply {at}" for at in range(2000)]
    path = write_table(tmp_path / "a.csv", correct=[1] * 2000, response=replies)
    header, rest = path.read_text().split("\n", 1)
    path.write_text(f"{header}\n{rest.replace('1500,a,', f'{chr(10)}{header}{chr(10)}1500,a,')}")
    run = only_run(path)
    assert len(run.samples) == 2000
    assert [text_of(run, at).response for at in (0, 700, 1499, 1500, 1999)] == [
        replies[at] for at in (0, 700, 1499, 1500, 1999)
    ]
    path.write_text(path.read_text().replace("1999,a,1", "1999,a,maybe"))
    assert f"a.csv:{len(path.read_text().splitlines())}: `maybe`" in nelcraft("score", path).stderr


def test_questions_that_lost_their_ids_are_not_skipped_as_totals(tmp_path):
    path = write_table(tmp_path / "a.csv", correct=[1] * 20, id=["q1", "", "", "", ""] * 4)
    assert "a.csv:6: the row has no `id`" in nelcraft("score", path).stderr


def test_of_very_many_flips_the_extremes_are_listed_and_all_are_counted(tmp_path):
    before, after = [0.5] * 12_000, [(at + 0.5) / 12_000 for at in range(12_000)]
    result = compared(write_table(tmp_path / "a.csv", score=before), write_table(tmp_path / "b.csv", score=after))
    assert (result["tasks"]["regressed"], result["tasks"]["improved"], len(result["flips"])) == (6000, 6000, 10_000)
    assert (result["flips"][0]["task"], result["flips"][-1]["task"]) == ("0", "11999")
