import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.readers import jsonl
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, file_of, message, rubric, votes, write_aggregate, write_lines, write_run


@pytest.fixture
def job(tmp_path):
    return write_run(tmp_path / "20270101-abc" / "nemo_gym.0", [rubric(0.2), rubric(0.4), rubric(0.9)], data_set=3)


def outcome(run):
    status, result = nelcraft_json("score", run)
    return status, result["score"], result["rollouts"], result["problems"]


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda data: b"\xef\xbb\xbf" + data, id="BOM"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda data: b"\n" + data.replace(b"\n", b"\n \t\n"), id="blank lines"),
        pytest.param(lambda data: data.replace(b'_index": 1', b'_index": 1.0'), id="whole numbers with a point"),
        pytest.param(lambda data: data.rstrip(), id="no last newline"),
        pytest.param(lambda data: data.replace(b"}\n", b', "spread": NaN, "most": -Infinity}\n'), id="NaN"),
        pytest.param(lambda data: data.replace(b"Hm.", rb"\ud83d"), id="lone surrogate"),
        pytest.param(lambda data: data.replace(b"Hm.", "a\u2028b".encode()), id="line separator"),
        pytest.param(lambda data: b"".join(reversed(data.splitlines(keepends=True))), id="reordered"),
    ],
)
def test_files_as_they_are_saved_give_the_same_result(job, saved):
    clean = outcome(job)
    for path in job.rglob("*.jsonl"):
        path.write_bytes(saved(path.read_bytes()))
    assert outcome(job) == clean
    assert nelcraft_json("compare", job, job)[1]["candidates"][0]["tasks"]["identical"] == 3


def test_gzip(job):
    clean = outcome(job)
    for path in list(job.rglob("*.jsonl")):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    packed = file_of(job, ".jsonl.gz")
    assert outcome(job) == outcome(packed) == clean
    packed.write_bytes(packed.read_bytes()[:-20])
    assert "damaged gzip file" in nelcraft("score", job).stderr


def test_every_way_to_name_a_run(job):
    write_aggregate(job, {"mean/reward": 0.5})
    write_lines(file_of(job, ".stale.1.jsonl"), [{"reward": 0}])
    write_lines(job / "artifacts/rollout_verdicts.jsonl", [{}])
    names = [job.parent, job.parent.parent, job / "artifacts", file_of(job), file_of(job, "_aggregate_metrics.json")]
    assert [outcome(name) for name in names] == [outcome(job)] * len(names)


def test_several_runs_are_not_guessed_among(job):
    write_run(job.with_name("nemo_gym.1"), [1])
    assert [row["name"] for row in nelcraft_json("score", job.parent)[1]["benchmarks"]] == ["gdpval", "solver"]
    write_run(job.parents[1] / "20270102-def" / "nemo_gym.0", [1])
    assert "20270101-abc, 20270102-def" in nelcraft("score", job.parents[1]).stderr
    write_lines(job / "artifacts/other_rollouts.jsonl", [{"reward": 0}])
    assert "several runs" in nelcraft("score", job).stderr


def test_an_empty_file_is_never_reportable(tmp_path):
    status, result = nelcraft_json("score", write_lines(tmp_path / "rollouts.jsonl", []), "--min-coverage", 0)
    assert (status, codes(result)) == (1, {"no-rollouts"})


def test_an_extension_in_capitals_still_finds_the_plan(job):
    clean = outcome(job)
    assert outcome(file_of(job).rename(file_of(job, ".JSONL"))) == clean


def test_a_job_that_wrote_nothing(tmp_path):
    assert "holds no rollouts" in nelcraft("score", tmp_path).stderr
    (tmp_path / "logs").mkdir()
    assert "nelcraft check" in nelcraft("score", tmp_path).stderr


def test_a_whole_last_line_that_is_wrong_is_not_taken_for_torn(job):
    file_of(job).write_bytes(file_of(job).read_bytes() + b'{"reward": 1,}\n')
    assert codes(nelcraft_json("score", job)[1], "error") == {"broken-line"}


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
def test_a_torn_last_line_is_a_missing_rollout(job, ending):
    file_of(job).write_bytes(file_of(job).read_bytes()[:-40] + ending)
    status, result = nelcraft_json("score", job)
    assert (status, result["rollouts"]["missing"], codes(result, "warning")) == (1, 1, {"torn-line"})


@pytest.mark.parametrize(
    "line", [b'{"reward": 0.', b"\x00\x00", b"[1]", b'{"reward": "high"}', b'{"a": ' + b"[" * 9999]
)
def test_a_broken_line_in_the_middle_is_named(job, line):
    first, rest = file_of(job).read_bytes().split(b"\n", 1)
    file_of(job).write_bytes(b"\n".join([first, line, rest]))
    status, result = nelcraft_json("score", job, "--min-coverage", 0)
    assert (status, result["problems"][0]["line"], result["rollouts"]["scored"]) == (1, 2, 3)
    assert "evaluator_rollouts.jsonl:2" in message(result, "broken-line")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"reward": 1}\n'.encode("utf-16"), "UTF-8"),
        (b'{"reward": 1}\r{"reward": 0}\r', "one JSON object on each line"),
        (b"task,reward\n" * 500, "not JSON"),
        (json.dumps({"reward": 1}, indent=2).encode(), "one JSON object on each line"),
        (b'[{"reward": 1}]', "table of results"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, content, cause):
    (tmp_path / "rows.jsonl").write_bytes(content)
    result = nelcraft("score", tmp_path / "rows.jsonl")
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 2_000_000)
    with (tmp_path / "rows.jsonl").open("wb") as file:
        file.truncate(jsonl.MAX_LINE_BYTES + 1)
    result = nelcraft("score", tmp_path / "rows.jsonl")
    assert (result.exit_code, "over 256 MB" in result.stderr) == (2, True)


def paths_in(value, path=()):
    branches = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, branch in branches:
        yield (*path, name)
        yield from paths_in(branch, (*path, name))


ODD_VALUES = [None, True, -1, 10**30, 1e308, "", "\x00/..", [], [None], {}, {"a": 1}]
REPLY = {"per_judge": {"j": {"wins": 1}}, "judge_panel": [{"name": "j"}], "per_ref_repeat": [{"raw_responses": ["x"]}]}
EXTRAS = {"sector": "s", "deliverables_dir": "/a/b", "verifier_logs_dir": "/a/b", "turns": 3}


@pytest.mark.parametrize(
    "fields", [{"reward": 0}, rubric(0.1), votes(REPLY, ref=(1000, 1, 3, 0))], ids=["reward", "rubric", "votes"]
)
@given(choose=st.data())
def test_no_value_in_a_row_causes_a_traceback(tmp_path_factory, fields, choose):
    folder = tmp_path_factory.mktemp("odd")
    baseline = write_run(folder / "baseline", [fields | {"reward": 1}] * 2)
    job = write_run(folder / "candidate", [fields | EXTRAS] * 2)
    rows = [json.loads(line) for line in file_of(job).read_text().splitlines()]
    *parents, last = choose.draw(st.sampled_from(list(paths_in(rows[0]))))
    holder = rows[0]
    for name in parents:
        holder = holder[name]
    holder[last] = choose.draw(st.sampled_from(ODD_VALUES))
    write_lines(file_of(job), rows)
    assert nelcraft("score", job, "--by", "judge", "--bayes-at-n", "--format", "json").exit_code in (0, 1, 2)
    assert nelcraft("compare", baseline, job, "--margin", 0.1).exit_code in (0, 1, 2, 3)
