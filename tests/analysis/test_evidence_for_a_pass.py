"""A PASS needs two working runs of different models, on the same tasks, with the same setup."""

import gzip
import json
import shutil

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import (
    codes,
    compared,
    edit_lines,
    file_of,
    message,
    read_lines,
    said,
    votes,
    write_aggregate,
    write_json,
    write_lines,
    write_run,
)
from tests.support.suite_runs import figure, scores, write_job, write_task

PLAN = "_materialized_inputs.jsonl"
HALF_RIGHT = [1, 0] * 100
EMPTY = {"reward": 0, "response": {"output": [said("")]}}
CUT_OFF = {"reward": 0, "response": {"output": [said("So")], "incomplete_details": {"reason": "max_output_tokens"}}}
MARGIN = ("--margin", 0.05)


def verdict(*words):
    result = compared(*words, *MARGIN)[1]
    return result["verdict"], codes(result, "error")


@pytest.fixture
def runs(tmp_path):
    """They pass."""
    pair = write_run(tmp_path / "a", HALF_RIGHT), write_run(tmp_path / "b", HALF_RIGHT)
    assert verdict(*pair) == ("PASS", set())
    return pair


def served(job, checkpoint, name="acme", flags="--max-model-len 8192", **launcher):
    deployment = {"type": "vllm", "checkpoint_path": checkpoint, "served_model_name": name, "extra_args": flags}
    write_json(job, "run_config.yml", {"target": {"api_endpoint": {"model_id": name}}})
    return write_json(job, "config.yml", {"deployment": deployment} | launcher)


def test_a_run_of_zeros_shows_its_first_response_and_answer(tmp_path):
    wrong = {"reward": 0, "expected_answer": "ACORN", "response": {"output": [said("The word\nis DOG.")]}}
    [problem] = nelcraft_json("check", write_run(tmp_path, [wrong] * 20))[1]["problems"]
    assert ("The word is DOG." in problem["message"], "ACORN" in problem["message"]) == (True, True)


@pytest.mark.parametrize("tasks", [[0] * 200, [EMPTY] * 190 + [1] * 10, [CUT_OFF] * 120 + [1] * 80])
def test_a_broken_run_is_said_to_be_so_and_fails_only_as_the_candidate(tmp_path, runs, tasks):
    broken, also_broken = write_run(tmp_path / "c", tasks), write_run(tmp_path / "d", tasks)
    assert codes(nelcraft_json("score", broken)[1], "error") == {"broken-run"}
    assert [problem["code"] for problem in nelcraft_json("check", broken)[1]["problems"]] == ["broken-run"]
    assert verdict(broken, also_broken) == verdict(broken, runs[1]) == ("INVALID", {"broken-run"})
    assert verdict(broken, also_broken, "--allow", "broken-run") == ("INCONCLUSIVE", set())
    anyway = [f"--allow={code}" for code in ("broken-run", "mostly-damaged", "baseline-too-low")]
    assert verdict(broken, also_broken, *anyway) == ("PASS", set())
    assert compared(runs[0], broken, "--margin", 90)[1]["verdict"] == "FAIL"


@pytest.mark.parametrize(("row", "expected"), [(0, ("INVALID", {"broken-run"})), (EMPTY, ("FAIL", set()))])
def test_wrong_answers_are_no_fail_when_the_baseline_is_hardly_better(tmp_path, row, expected):
    assert verdict(write_run(tmp_path / "a", [1] + [0] * 119), write_run(tmp_path / "b", [row] * 120)) == expected


@pytest.mark.parametrize(("empty", "expected"), [(90, ("INVALID", {"broken-run"})), (20, ("FAIL", set()))])
def test_missing_answers_are_no_fail_when_the_baseline_lacks_nearly_as_many(tmp_path, empty, expected):
    baseline = write_run(tmp_path / "a", [1] * 80 + [0] * (120 - empty) + [EMPTY] * empty)
    assert verdict(baseline, write_run(tmp_path / "b", [1] * 80 + [0] * 10 + [EMPTY] * 110)) == expected


def test_a_rewarded_sample_counts_as_answered(tmp_path):
    job = write_run(tmp_path, [CUT_OFF | {"reward": 1}] * 15 + [EMPTY] * 5)
    assert codes(nelcraft_json("score", job)[1], "error") == set()


@pytest.mark.parametrize(("row", "health"), [(0, "HEALTHY"), (EMPTY, "UNHEALTHY")])
def test_a_canary_is_judged_on_its_answers_and_not_on_its_score(tmp_path, row, health):
    assert nelcraft_json("check", write_run(tmp_path, [row] * 20, data_set=200))[1]["verdict"] == health


@pytest.mark.parametrize("error", [{"failure_kind": "judge_failed"}, {"response": {"error": {"message": "HTTP 500"}}}])
def test_zeros_that_errors_caused_are_no_fail(tmp_path, runs, error):
    assert verdict(runs[0], write_run(tmp_path / "c", [{"reward": 0} | error] * 200)) == ("INVALID", {"incomplete-run"})


@pytest.mark.parametrize(
    ("value", "responses", "reason"),
    [
        (0, {}, "broken-run"),
        (9, {"stop": 100, "length": 900}, "broken-run"),
        (30, {"refused": {"400": 2000}}, "incomplete-run"),
    ],
)
def test_a_summary_shows_a_broken_run_too(tmp_path, value, responses, reason):
    sides = [write_job(tmp_path / side, "gpqa", value, stderr=0.3, responses=responses) for side in "ab"]
    assert verdict(*sides) == ("INVALID", {reason})


def test_a_score_at_chance_gets_a_warning(tmp_path):
    options = {"options": [{letter: "text"} for letter in "ABCD"]}
    guessing = write_run(tmp_path / "a", [{"reward": int(task % 4 == 0)} | options for task in range(100)])
    for run in (guessing, write_job(tmp_path / "b", "gpqa", 26)):
        status, result = nelcraft_json("score", run)
        assert (status, codes(result)) == (0, {"at-chance"})


def test_one_run_on_both_sides(tmp_path, runs):
    copy = shutil.copytree(runs[0], tmp_path / "copy")
    write_lines(file_of(copy), reversed(read_lines(file_of(copy))))
    for same in (runs[0], file_of(runs[0]), copy):
        assert verdict(runs[0], same) == ("INVALID", {"same-run"})
    assert verdict(runs[0], runs[1], runs[0], "--pool") == ("INVALID", {"same-run"})


def test_one_checkpoint_is_two_models_only_behind_different_servers(runs):
    served(runs[0], "/models/bf16", "one", "--served-model-name one --seed 1 --dtype auto")
    served(runs[1], "/models/bf16/", "other", "--dtype=auto --seed 1 --served-model-name other")
    assert verdict(*runs) == ("INVALID", {"same-checkpoint"})
    served(runs[1], "/models/bf16", "one", "--seed 1 --dtype auto --kv-cache-dtype fp8")
    result = compared(*runs, *MARGIN)[1]
    assert (result["verdict"], result["problems"]) == ("PASS", [])
    assert "--kv-cache-dtype fp8" in result["server_differences"][0]["candidate"]


def test_an_equal_served_name_proves_nothing(runs):
    assert verdict(served(runs[0], "/models/bf16"), served(runs[1], "/models/fp8")) == ("PASS", set())


@pytest.mark.parametrize(
    "other",
    [
        {"checkpoint": "/models/int4"},
        {"checkpoint": "/models/fp8", "flags": "--max-model-len 8192 --kv-cache-dtype fp8"},
    ],
)
def test_a_pool_of_different_models(tmp_path, runs, other):
    pool = served(runs[1], "/models/fp8"), served(write_run(tmp_path / "c", HALF_RIGHT), **other)
    assert verdict(runs[0], *pool, "--pool") == ("INVALID", {"mixed-runs"})


def test_the_rows_alone_can_show_that_models_are_mixed(tmp_path, runs):
    third = write_run(tmp_path / "c", HALF_RIGHT)
    for job, name in ((runs[1], "fp8"), (third, "int4")):
        edit_lines(file_of(job), lambda row, name=name: row["response"].update(model=name))
    assert verdict(*runs, third, "--pool") == ("INVALID", {"mixed-runs"})
    write_lines(file_of(third), read_lines(file_of(runs[1]))[:50] + read_lines(file_of(third))[50:])
    assert verdict(runs[0], third) == ("INVALID", {"mixed-runs"})


def test_a_pass_that_could_not_have_failed_is_not_given(tmp_path):
    result = compared(*(write_run(tmp_path / side, [1] * 4 + [0] * 196) for side in "ab"), *MARGIN)[1]
    assert (result["verdict"], codes(result)) == ("INCONCLUSIVE", {"baseline-too-low"})


def test_sides_on_different_scales(tmp_path, runs):
    assert verdict(runs[0], write_run(tmp_path / "c", [40, 0] * 100)) == ("INVALID", {"other-scale"})
    shares, fewer, points = (write_job(tmp_path / str(value), "hle", value) for value in (0.8, 0.4, 40))
    assert verdict(shares, fewer) == verdict(shares, points) == ("INVALID", {"other-scale"})


def test_different_repeats_need_a_plan_to_explain_them(tmp_path):
    runs = write_run(tmp_path / "a", [[1, 0, 1, 0]] * 100), write_run(tmp_path / "b", [[1, 0]] * 100)
    assert verdict(*runs)[1] == set()
    file_of(runs[1], PLAN).unlink()
    assert verdict(*runs) == ("INVALID", {"unequal-coverage"})


def test_two_benchmarks_of_one_agent_stay_apart(tmp_path):
    for side, small, order in (("a", 1, (0, 1)), ("b", 0.2, (1, 0))):
        write_run(tmp_path / side / f"nemo_gym.{order[0]}", {f"big{n}": n % 2 for n in range(400)})
        write_run(tmp_path / side / f"nemo_gym.{order[1]}", {f"small{n}": small for n in range(20)})
    rows = compared(tmp_path / "a", tmp_path / "b", *MARGIN)[1]["benchmarks"]
    assert {row["name"]: row["verdict"] for row in rows} == {"solver (big0)": "PASS", "solver (small0)": "FAIL"}


@pytest.mark.parametrize("with_plan", [False, True])
@pytest.mark.parametrize("with_ids", [False, True])
def test_shards_that_number_their_tasks_alike_are_not_duplicates(tmp_path, with_plan, with_ids):
    shards = [
        write_run(tmp_path / name, {f"{name}{n}": reward for n in range(5)}) for name, reward in (("a", 1), ("b", 0))
    ]
    for ending in (".jsonl", PLAN)[: 1 + with_plan]:
        rows = [row for shard in shards for row in read_lines(file_of(shard, ending))]
        write_lines(tmp_path / f"all{ending}", [row if with_ids else row | {"task_id": None} for row in rows])
    result = nelcraft_json("score", tmp_path / "all.jsonl")[1]
    assert (result["tasks"], result["score"]["value"], result["reportable"]) == (10, 0.5, with_plan)


def test_a_link_finds_the_plan_and_a_packed_summary_is_read(tmp_path):
    job = write_aggregate(write_run(tmp_path / "job", [1, 0, None]), {"mean/reward": 0.9})
    summary = file_of(job, "_aggregate_metrics.json")
    summary.with_suffix(".json.gz").write_bytes(gzip.compress(summary.read_bytes()))
    summary.unlink()
    (tmp_path / "link.jsonl").symlink_to(file_of(job))
    assert codes(nelcraft_json("score", tmp_path / "link.jsonl")[1]) == {"missing-rollouts", "summary-disagrees"}


def evaluator(params=None, steps=()):
    endpoint = {"adapter_config": {"interceptors": list(steps)}}
    config = {"config": {"params": {"temperature": 1} | (params or {})}, "target": {"api_endpoint": endpoint}}
    return lambda job: write_json(job, "run_config.yml", config)


def script(overrides):
    return evaluator({"extra": {"nemo_gym": {"command": f"gym eval run {overrides}\n"}}})


def launcher(**config):
    return lambda job: write_json(job, "config.yml", config)


def requested(**fields):
    def change(job):
        for ending in (".jsonl", PLAN):
            edit_lines(file_of(job, ending), lambda row: row["responses_create_params"].update(fields))

    return change


def manifest(benchmark=None, **fields):
    listed = {"name": "mine", "rollouts": "evaluator_rollouts.jsonl"} | (benchmark or {})
    return lambda job: write_json(job, "nelcraft_job.json", {"model": {"name": "m"}, "benchmarks": [listed]} | fields)


@pytest.mark.parametrize(
    ("reason", "before", "after"),
    [
        (
            "other-tasks",
            evaluator(),
            evaluator(steps=[{"name": "system_message", "config": {"system_message": "/no_think"}}]),
        ),
        ("other-tasks", evaluator({"extra": {"num_fewshot": 0}}), evaluator({"extra": {"num_fewshot": 5}})),
        ("other-tasks", requested(), requested(instructions="Be brief.")),
        ("other-sampling", requested(), requested(metadata={"extra_body": json.dumps({"top_k": 20, "seed": 1})})),
        ("other-sampling", manifest(sampling={"top_p": 1}), manifest(sampling={"top_p": 0.9})),
        (
            "other-judge",
            evaluator({"extra": {"judge": {"temperature": 0}}}),
            evaluator({"extra": {"judge": {"temperature": 1}}}),
        ),
        ("other-judge", manifest({"user": {"models": ["a"]}}), manifest({"user": {"models": ["b"]}})),
        ("other-setup", evaluator(), evaluator({"extra": {"a_setting_of_next_year": True}})),
        ("other-setup", script("++agent.agent_max_turns=250"), script("++agent.agent_max_turns=50")),
        ("other-setup", manifest({"settings": {"max_turns": 250}}), manifest({"settings": {"max_turns": 50}})),
        ("other-setup", manifest(context_tokens=8192), manifest(context_tokens=4096)),
        ("other-setup", *(launcher(deployment={"extra_args": f"--max-model-len {size}"}) for size in (8192, 4096))),
        ("other-setup", *(launcher(evaluation={"env_vars": {"MAX_TURNS": f"lit:{turns}"}}) for turns in (9, 5))),
        (
            "other-anchors",
            *(launcher(execution={"mounts": {"evaluation": {run: "/references/baseline"}}}) for run in "xy"),
        ),
    ],
)
def test_any_recorded_difference_of_setup_is_invalid(runs, reason, before, after):
    before(runs[0]), after(runs[1])
    assert verdict(*runs) == ("INVALID", {reason})
    assert verdict(*runs, "--allow", reason) == ("PASS", set())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        [
            evaluator({"parallelism": n, "request_timeout": n, "extra": {"judge": {"url": f"http://h{n}"}}})
            for n in (8, 9)
        ],
        [evaluator({"extra": {"args": f"++a=b ++inference.random_seed={n}", "num_repeats": n}}) for n in (1, 2)],
        [evaluator(steps=[{"name": "caching", "config": {"cache_dir": folder}}]) for folder in "xy"],
        [script(f"++policy_model_name={name} ++output_jsonl_fpath=/{name}.jsonl") for name in "xy"],
        [requested(seed=n, model=f"m{n}") for n in (1, 2)],
        [manifest(seed=n, server={"engine": engine}) for n, engine in enumerate(("vllm", "sglang"))],
    ],
)
def test_what_cannot_change_a_score_is_no_problem(runs, before, after):
    before(runs[0]), after(runs[1])
    result = compared(*runs, *MARGIN)[1]
    assert (result["verdict"], result["problems"]) == ("PASS", [])


def test_what_one_side_does_not_record_is_only_listed(tmp_path):
    sides = [write_job(tmp_path / side, "gpqa", 70, stderr=0.3) for side in "ab"]
    results = sides[1] / "artifacts/results.yml"
    results.write_text(results.read_text().partition("results:")[1] + results.read_text().partition("results:")[2])
    result = compared(*sides, *MARGIN)[1]
    assert (result["verdict"], codes(result)) == ("PASS", {"summaries-only"})
    assert {"sampling", "prompt", "context", "checkpoint"} <= set(result["not_checked"])


def test_a_key_among_the_settings_is_never_shown(runs):
    for job, key in zip(runs, ("hunter2-hunter2", "swordfish-swordfish"), strict=True):
        evaluator({"extra": {"search": {"password": key}}})(job)
    printed = nelcraft("compare", *runs, *MARGIN, "--format", "json")
    assert (printed.exit_code, "hunter2" in printed.output) == (0, False)


def test_at_temperature_zero_equal_words_are_no_replay_and_repeats_do_not_help(tmp_path):
    same_words = {"response": {"output": [said("B")]}}
    runs = [write_run(tmp_path / name, [{"reward": n % 2} | same_words for n in range(40)]) for name in "ab"]
    for job in runs:
        requested(temperature=0.0)(job)
    result = compared(*runs, "--margin", 0.02)[1]
    assert (result["verdict"], result["problems"], result["repeats_needed"]["repeats"]) == ("INCONCLUSIVE", [], None)


def test_too_few_tasks_to_see_a_rare_collapse_do_not_pass(tmp_path):
    before = [0.6 + task / 200 for task in range(50)]
    after = [reward + (0.002 if task % 2 else -0.002) for task, reward in enumerate(before)]
    result = compared(write_run(tmp_path / "a", before), write_run(tmp_path / "b", after), "--margin", 0.02)[1]
    assert (result["verdict"], result["delta"]["ci95"][0] > -0.02) == ("INCONCLUSIVE", True)
    assert "50 tasks cannot rule out" in message(result, "too-few-tasks")


def test_losing_every_vote_is_a_fail(tmp_path):
    before = write_run(tmp_path / "a", [votes(ref=(1000, won, 4 - won, 0)) for won in (1, 2, 3) * 20])
    after = write_run(tmp_path / "b", [votes(ref=(1000, 0, 4, 0))] * 60)
    assert compared(before, after, "--margin", 50)[1]["verdict"] == "FAIL"


@pytest.mark.parametrize(
    ("task", "stated", "error"),
    [
        (
            "ns_gpqa",
            {"symbolic_correct": 60, "num_entries": 198, "symbolic_correct_statistics_std_err_across_runs": 0.004},
            0.4,
        ),
        ("ns_gpqa", {"symbolic_correct": figure(50, stderr=0.0502), "num_entries": 100}, 5.02),
        (
            "ns_scicode",
            {
                "subtask_accuracy": 40,
                "num_problems": 65,
                "num_subtasks": 260,
                "subtask_accuracy_statistics_std_err_across_runs": 0.04,
            },
            1,
        ),
    ],
)
def test_a_stated_error_is_found_and_put_on_the_scores_scale(tmp_path, task, stated, error):
    job = write_task(tmp_path, task, {task.removeprefix("ns_"): {"metrics": {"pass@1": scores(**stated)}}})
    (row,) = nelcraft_json("score", job)[1]["benchmarks"]
    assert (row["error_from"], row["standard_error"]) == ("harness", pytest.approx(error))
