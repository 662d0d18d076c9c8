import math
import zipfile

import pytest

from nelcraft.base.errors import NelcraftError
from tests.support.command import nelcraft_json
from tests.support.harness_runs import compared, inspect_header, inspect_sample, only_run, text_of, write_inspect


def written(path, samples, accuracy=None, **changes):
    return write_inspect(path, inspect_header(samples, accuracy, **({"model": path.stem} | changes)), samples)


def graded(values):
    return [inspect_sample(at, f"Question {at}", value) for at, value in enumerate(values, 1)]


def test_deflate_zstandard_and_json_hold_the_same_run(tmp_path):
    samples = graded(["C", "I", "P", "N", True, 0.25, "yes", "0.75", "other"])
    header = inspect_header(samples, 0.5)
    paths = [write_inspect(tmp_path / name, header, samples) for name in ("zstd.eval", "log.json")]
    for path in [*paths, write_inspect(tmp_path / "deflate.eval", header, samples, zipfile.ZIP_DEFLATED)]:
        run = only_run(path)
        assert [sample.score for sample in run.samples] == [1, 0, 0.5, 0, 1, 0.25, 1, 0.75, 0]
        assert (run.benchmark, run.metric.name, run.stated.standard_error) == ("sums", "match/accuracy", 0.02)
        assert (text_of(run, 1).question, text_of(run, 1).response) == ("Question 2", "It is 4")


def test_ids_that_are_positions_and_shuffled_options_do_not_decide_the_pairs(tmp_path):
    def sample(position, question, value, choices):
        return inspect_sample(position, f"Q{question}", value, choices=choices, target="AB"[choices.index("yes")])

    before = [sample(at, at, "C" if at < 36 else "I", ["yes", "no"]) for at in range(40)]
    after = [sample(39 - at, at, "C" if at < 16 else "I", ["no", "yes"]) for at in range(40)]
    result = compared(written(tmp_path / "a.eval", before, 0.9), written(tmp_path / "b.eval", after, 0.4))
    assert (result["verdict"], result["tasks"]["paired"], result["tasks"]["improved"]) == ("FAIL", 40, 0)


def test_epochs_are_repeats_and_equal_inputs_stay_apart(tmp_path):
    samples = [inspect_sample(name, "Solve the puzzle.", "C", epoch) for name in ("x", "y") for epoch in (1, 2)]
    run = only_run(written(tmp_path / "a.eval", samples, 1.0))
    assert [[sample.repeat for sample in task] for task in run.tasks] == [[0, 1], [0, 1]]


def test_errors_unscored_samples_and_endings(tmp_path):
    samples = graded(["C", "I", math.nan, "I"])
    samples[1] |= {"scores": None, "error": {"message": "the sandbox died\nTraceback"}}
    samples[3]["output"]["choices"][0]["stop_reason"] = "max_tokens"
    run = only_run(written(tmp_path / "a.eval", samples, 0.5))
    assert [sample.status for sample in run.samples] == ["scored", "failed", "masked", "scored"]
    assert (run.samples[1].cause, run.samples[0].cut_off, run.samples[3].cut_off) == ("the sandbox died", False, True)


def test_a_tool_call_that_inspect_could_not_parse(tmp_path):
    samples = graded(["I", "C"])
    samples[0]["messages"][1]["tool_calls"] = [{"id": "1", "function": "add", "arguments": {}}]
    samples[0]["messages"].append({"role": "tool", "tool_call_id": "1", "error": {"type": "parsing"}})
    assert [each.invalid_tool_call for each in only_run(written(tmp_path / "a.eval", samples)).samples] == [True, False]


def test_a_log_that_never_finished_is_not_reportable(tmp_path):
    samples = graded(["C"] * 4)
    start = {"version": 2, "eval": inspect_header(samples)["eval"]}
    path = write_inspect(tmp_path / "a.eval", start, samples[:3], header_name="_journal/start.json")
    status, result = nelcraft_json("score", path)
    assert (status, result["rollouts"]["missing"]) == (1, 1)


def test_keys_of_a_dictionary_and_metrics_that_are_no_mean(tmp_path):
    path = tmp_path / "a.json"
    samples = graded([{"strict": True, "loose": True}, {"strict": False, "loose": True}])
    metrics = {"f_score": {"value": 0.3}}
    results = {"scores": [{"name": "match", "scorer": "match", "metrics": metrics}]}
    write_inspect(path, inspect_header(samples) | {"results": results}, samples)
    headline = only_run(path)
    assert (headline.metric.from_samples, headline.samples, headline.stated.value) == (False, (), 0.3)
    assert [sample.score for sample in only_run(path, metric="strict").samples] == [1, 0]


def test_another_sampling_is_invalid_and_other_connections_are_not(tmp_path):
    logs = [
        written(tmp_path / f"{name}.eval", graded([grade, "C"] * 20), accuracy, model_generate_config=config)
        for name, grade, accuracy, config in (
            ("a", "C", 1.0, {"temperature": 1}),
            ("b", "I", 0.5, {"temperature": 1.0, "max_connections": 9}),
            ("c", "I", 0.5, {"temperature": 0.5}),
        )
    ]
    assert [compared(logs[0], log)["verdict"] for log in logs[1:]] == ["FAIL", "INVALID"]


def test_a_cut_archive_and_a_later_format_are_refused(tmp_path):
    path = written(tmp_path / "a.eval", graded(["C"]))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(NelcraftError, match="not a complete Inspect log"):
        only_run(path)
    with pytest.raises(NelcraftError, match="format 3"):
        only_run(write_inspect(path, inspect_header(graded(["C"])) | {"version": 3}, []))
