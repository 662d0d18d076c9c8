"""EvalScope, EvalPlus, BigCodeBench and nemo-evaluator 0.3, on files in the shapes that those programs write."""

import shutil

import pytest
import yaml

from nelcraft.base.errors import NelcraftError
from tests.support.gym_runs import write_lines
from tests.support.harness_runs import compared, only_run, runs_in, text_of, write_json

GOOD = [at % 5 != 0 for at in range(164)]
WORSE = [right and at % 3 != 0 for at, right in enumerate(GOOD)]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(baseline, candidate, *options):
    result = compared(baseline, candidate, *options)
    return result["verdict"], {problem["code"] for problem in result["problems"]}


def evalscope(folder, right, *, name="sums", time="20260301_101500", backwards=False, lost=(), model=None, **config):
    top, model = folder / time, model or folder.name
    questions = list(enumerate(right))[:: -1 if backwards else 1]
    reviews = [
        {
            "index": index,
            "target": [str(at + 7)],
            "messages": [
                {"id": f"q{index}", "role": "user", "content": f"What is {at} + 7?", "source": None},
                {"id": f"{model}{time}{index}", "role": "assistant", "content": f"{at + 8 - ok}", "source": "generate"},
            ],
            "sample_score": {
                "score": {"value": {"accuracy": float(ok)}, "status": "success", "prediction": f"{at + 8 - ok}"},
                "group_id": index,
            },
        }
        for index, (at, ok) in enumerate(questions)
        if index not in lost
    ]
    ending = {"choices": [{"stop_reason": "max_tokens"}], "usage": {"output_tokens": 64}}
    for kind, rows in (("reviews", reviews), ("predictions", [{"index": 0, "model_output": ending}])):
        (top / kind / model).mkdir(parents=True, exist_ok=True)
        write_lines(top / kind / model / f"{name}_main_part.jsonl", rows)
    score = sum(row["sample_score"]["score"]["value"]["accuracy"] for row in reviews) / len(reviews)
    identity = {"name": "accuracy", "aggregation": "mean", "dimensions": {}}
    report = {
        "dataset_name": name,
        "model_name": model,
        "metrics": [{"identity": identity, "num": len(reviews), "score": round(score, 4)}],
        "execution_summary": {"requested": len(right), "incomplete": bool(lost)},
    }
    write_json(top / "reports" / model / f"{name}.json", report)
    (top / "configs").mkdir(exist_ok=True)
    (top / "configs/task_config.yaml").write_text(yaml.safe_dump({"model_id": model, "datasets": [name], **config}))
    return folder


def evalplus(path, right, *, prefix="HumanEval", failure="fail", base_only=False, **header):
    def row(at, ok):
        status = "pass" if ok else failure
        statuses = {"base_status": "pass", "plus_status": None if base_only else status}
        return {"solution": f"# {path.name} {at}", **({"status": status} if prefix == "BigCodeBench" else statuses)}

    tasks = {f"{prefix}/{at}": [row(at, ok)] for at, ok in enumerate(right)}
    return write_json(path, {"date": "2026-03-01 10:00", **header, "eval": tasks})


def nemo_evaluator(folder, right, *, backwards=False, errors=(), size=None):
    rows = [
        {"problem_idx": index, "repeat": 0, "reward": float(ok), "prompt": f"What is {at} + 7?", "model_response": "7"}
        for index, (at, ok) in enumerate(list(enumerate(right))[:: -1 if backwards else 1])
    ]
    for index in errors:
        rows[index] |= {"reward": 0.0, "scoring_details": {"error": "HTTP 503", "error_category": "infra_error"}}
    score = round(sum(row["reward"] for row in rows) / len(rows), 4)
    scores = {"pass@1": {"value": score}, "failures": {"categories": {"infra_error": {"count": len(errors)}}}}
    summary = {
        "run_id": "eval-1-sums",
        "timestamp": "2026-03-01T10:00:00",
        "config": {"model": folder.name, "shuffle": {"ds_effective_size": size or len(rows)}},
        "benchmark": {"name": "sums", "samples": len(rows), "repeats": 1, "scores": scores},
    }
    write_json(folder / "sums/eval-1-sums.json", summary)
    for name in ("results.jsonl", "trajectories.jsonl"):
        write_lines(folder / "sums" / name, rows)
    return folder


@pytest.mark.parametrize("write", [evalscope, nemo_evaluator])
def test_questions_pair_by_content_and_a_copy_is_no_second_model(tmp_path, write):
    baseline = write(tmp_path / "bf16", GOOD)
    assert outcome(baseline, write(tmp_path / "int8", GOOD, backwards=True))[0] == "PASS"
    assert outcome(baseline, write(tmp_path / "int4", WORSE, backwards=True))[0] == "FAIL"
    assert "same-run" in outcome(baseline, shutil.copytree(baseline, tmp_path / "copy"))[1]


def test_evalscope_is_read_from_any_of_its_paths(tmp_path):
    top = evalscope(tmp_path / "bf16", GOOD) / "20260301_101500"
    for path in (top, top / "reviews", top / "reports/bf16/sums.json", top / "reviews/bf16/sums_main_part.jsonl"):
        run = only_run(path)
        assert (run.benchmark, len(run.scored), run.stated.value) == ("sums", 164, 0.7988)
    assert (run.samples[0].cut_off, run.samples[0].output_tokens) == (True, 64)
    assert (text_of(run, 1).question, text_of(run, 1).expected) == ("What is 1 + 7?", "8")


def test_evalscopes_data_sets_and_reruns_are_kept_apart(tmp_path):
    folder = evalscope(tmp_path / "bf16", GOOD)
    evalscope(folder, GOOD[:50], name="sums_pro")
    evalscope(folder, GOOD[:5], time="20260302_000000", limit=5)
    assert {name: len(run.samples) for name, run in runs_in(folder).items()} == {"sums": 164, "sums_pro": 50}
    evalscope(folder, GOOD, time="20260303_000000", model="int4")
    with pytest.raises(NelcraftError, match="several models"):
        runs_in(folder)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"lost": (0, 163)}, "unequal-coverage"),
        ({"generation_config": {"temperature": 1}}, "other-sampling"),
        ({"dataset_args": {"sums": {"few_shot_num": 4}}}, "other-tasks"),
    ],
)
def test_another_setup_of_evalscope_does_not_pass(tmp_path, change, code):
    verdict, codes = outcome(evalscope(tmp_path / "bf16", GOOD), evalscope(tmp_path / "int4", GOOD, **change))
    assert verdict == "INVALID"
    assert code in codes


def test_requests_that_evalscope_skipped_on_both_sides_are_missed(tmp_path):
    sides = (evalscope(tmp_path / name, GOOD, lost=range(100, 164)) for name in ("bf16", "int4"))
    assert outcome(*sides)[0] != "PASS"


def test_nemo_evaluators_errors_and_lost_shards_are_no_wrong_answers(tmp_path):
    baseline = nemo_evaluator(tmp_path / "bf16", GOOD, errors=range(0, 164, 3))
    run = only_run(baseline / "sums/results.jsonl")
    assert (run.harness, run.counts.failed) == ("nemo-evaluator", 55)
    assert outcome(baseline, nemo_evaluator(tmp_path / "int4", WORSE))[0] == "INVALID"
    assert only_run(nemo_evaluator(tmp_path / "shard", GOOD, size=200)).counts.missing == 36


@pytest.mark.parametrize(("reason", "is_loop"), [("length", True), ("stop", False)])
def test_nemo_evaluators_finish_reason_tells_whether_a_short_repetition_is_a_loop(tmp_path, reason, is_loop):
    place = {"problem_idx": 0, "repeat": 0}
    write_lines(tmp_path / "results.jsonl", [place | {"reward": 0.0, "prompt": "Sing", "model_response": "la " * 8}])
    write_lines(tmp_path / "trajectories.jsonl", [place | {"model": {"finish_reason": reason}}])
    assert only_run(tmp_path).samples[0].loop is is_loop


def test_a_summary_alone_shows_its_errors_and_counts_no_repeat_as_a_task(tmp_path):
    folder = evalscope(tmp_path / "bf16", GOOD, lost=(0, 1), repeats=2)
    shutil.rmtree(folder / "20260301_101500/reviews")
    assert only_run(folder).stated.tasks == 81
    assert only_run(folder).unfinished
    folder = nemo_evaluator(tmp_path / "int4", GOOD, errors=[1])
    (folder / "sums/results.jsonl").unlink()
    assert [problem.code for problem in only_run(folder).problems] == ["failed-rollouts"]


def test_gyms_rows_may_have_a_problem_index(tmp_path):
    write_lines(tmp_path / "results.jsonl", [{"problem_idx": 1, "repeat": 0, "reward": 1, "_ng_task_index": 0}])
    assert only_run(tmp_path).harness != "nemo-evaluator"


def test_evalplus_is_judged_by_the_plus_tests(tmp_path):
    baseline = evalplus(tmp_path / "f16_eval_results.json", GOOD)
    worse = evalplus(tmp_path / "q3_eval_results.json", WORSE)
    assert outcome(baseline, worse)[0] == "FAIL"
    assert outcome(baseline, evalplus(tmp_path / "q8_eval_results.json", GOOD))[0] == "PASS"
    assert all(sample.score for sample in only_run(worse, metric="base_pass@1").samples)
    assert text_of(only_run(worse)).evidence == "base_status: pass\nplus_status: fail"
    assert "same-run" in outcome(baseline, shutil.copy(baseline, tmp_path / "copy.json"))[1]
    with pytest.raises(NelcraftError, match="several models"):
        only_run(tmp_path)


@pytest.mark.parametrize(
    ("temperature", "change", "code"),
    [
        ("0.0", {"hash": "mini"}, "other-tasks"),
        ("0.8", {}, "other-sampling"),
        ("0.0.raw", {}, "other-setup"),
        ("0.0", {"base_only": True}, "other-mode"),
    ],
)
def test_another_setup_of_evalplus_does_not_pass(tmp_path, temperature, change, code):
    baseline = evalplus(tmp_path / "f16_vllm_temp_0.0_eval_results.json", GOOD, hash="full")
    other = evalplus(tmp_path / f"q3_vllm_temp_{temperature}_eval_results.json", GOOD, **{"hash": "full", **change})
    verdict, codes = outcome(baseline, other)
    assert verdict == "INVALID"
    assert code in codes


def test_time_outs_of_the_baseline_hide_no_loss(tmp_path):
    baseline = evalplus(tmp_path / "f16_eval_results.json", WORSE, failure="timeout")
    verdict, codes = outcome(baseline, evalplus(tmp_path / "q3_eval_results.json", WORSE))
    assert verdict != "PASS"
    assert "tests-timed-out" in codes


def test_bigcodebench_tells_its_splits_apart_and_a_selection_from_the_whole(tmp_path):
    def write(model, split, right):
        name = f"{model}--main--bigcodebench-hard-{split}--vllm-0-1-sanitized_calibrated_eval_results.json"
        return evalplus(tmp_path / name, right, prefix="BigCodeBench")

    baseline = write("f16", "instruct", GOOD[:148])
    assert (only_run(baseline).benchmark, only_run(baseline).limit) == ("bigcodebench-hard-instruct", None)
    assert outcome(baseline, write("q3", "instruct", WORSE[:148]))[0] == "FAIL"
    assert outcome(baseline, write("q3", "complete", GOOD[:148]))[0] == "INVALID"
    assert only_run(write("q8", "instruct", GOOD[:20])).limit == "20 tasks"
    summary = {"pass@1": 0.79, "gt_pass_rate": 0.99, "failed_tasks": ["BigCodeBench/0"]}
    write_json(baseline.with_name(baseline.name.replace("eval_results", "pass_at_k")), summary)
    run = only_run(baseline)
    assert (run.stated.value, [problem.code for problem in run.problems]) == (0.79, ["reference-failed"])
