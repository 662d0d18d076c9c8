"""Faults that show only in an unusual place, each beside the honest run that looks like it."""

import gzip
import shutil

import pytest

from tests.support.command import nelcraft_json
from tests.support.gym_runs import codes, compared, edit_lines, file_of, message, said, write_json, write_run
from tests.support.harness_runs import lm_eval_rows, only_run, write_lm_eval, write_nemo_skills
from tests.support.suite_runs import figure, scores, write_job, write_responses, write_task

HALF_RIGHT = [1, 0] * 30
PASSES = ("PASS", set())


def verdict(*words):
    result = compared(*words, "--margin", 10)[1]
    return result["verdict"], codes(result, "error")


@pytest.fixture
def runs(tmp_path):
    return write_run(tmp_path / "a", HALF_RIGHT), write_run(tmp_path / "b", HALF_RIGHT)


def with_system_prompt(job, text):
    prompt = {"role": "system", "content": text}
    edit_lines(file_of(job), lambda row: row["responses_create_params"]["input"].insert(0, prompt))


def configured(job, **params):
    return write_json(job, "run_config.yml", {"config": {"params": params}})


def test_a_system_prompt_that_only_the_rows_have(runs):
    with_system_prompt(runs[1], "/no_think")
    assert verdict(*runs) == ("INVALID", {"other-tasks"})
    with_system_prompt(runs[0], "/no_think")
    assert verdict(*runs) == PASSES


def test_an_agent_with_tools_may_rewrite_the_prompt(runs):
    call = {"type": "function_call", "name": "ls", "arguments": "{}"}
    for job in runs:
        with_system_prompt(job, f"Work in {job}")
        edit_lines(file_of(job), lambda row: row["response"]["output"].append(call))
    assert verdict(*runs) == PASSES


def test_sampling_that_only_the_responses_record(runs):
    edit_lines(file_of(runs[0]), lambda row: row["response"].update(temperature=1.0))
    assert verdict(*runs) == PASSES
    edit_lines(file_of(runs[1]), lambda row: row["response"].update(temperature=0.2))
    assert verdict(*runs) == ("INVALID", {"other-sampling"})


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("prompt_fpath", {"other-tasks"}),
        ("fewshot_seed", {"other-tasks"}),
        ("reference_deliverables_dir", {"other-anchors"}),
        ("judge_support", {"other-judge"}),
        ("use_logprobs", {"other-setup"}),
        ("server_port", set()),
        ("output_fpath", set()),
    ],
)
def test_settings_whose_names_look_harmless(runs, name, reasons):
    assert verdict(*(configured(job, extra={name: at}) for at, job in enumerate(runs, 1)))[1] == reasons


@pytest.mark.parametrize(
    ("flag", "reasons"), [("--max-model-len 32K", set()), ("--max_model_len 32k", {"other-setup"})]
)
def test_other_spellings_of_the_context(runs, flag, reasons):
    for job, flags in zip(runs, ("--max-model-len 32768", flag), strict=True):
        write_json(job, "config.yml", {"deployment": {"extra_args": flags}})
    assert verdict(*runs)[1] == reasons


def test_the_context_that_lm_eval_found_by_itself(tmp_path):
    for side, context in (("a", 4096), ("b", 512)):
        write_lm_eval(tmp_path / side, {"sums": lm_eval_rows(HALF_RIGHT)}, max_length=context)
    assert verdict(tmp_path / "a", tmp_path / "b") == ("INVALID", {"other-setup"})


def test_runs_whose_rows_are_alike_are_not_one_run(tmp_path):
    """These have equal sums of CRCs for some pairs of names."""
    jobs = [write_run(tmp_path / f"r{at}", [1] * 8) for at in range(10, 26)]
    results = nelcraft_json("compare", *jobs, "--tail", 0, "--output-dir", tmp_path)[1]["candidates"]
    assert [codes(result, "error") for result in results] == [set()] * 15


def test_two_short_runs_of_zeros(tmp_path):
    assert verdict(*(write_run(tmp_path / side, [0] * 8) for side in "ab")) == ("INVALID", {"broken-run"})


def test_a_failed_response_is_no_fault_of_the_model(tmp_path, runs):
    failed = {"reward": 0, "response": {"status": "failed", "output": [said("")]}}
    assert verdict(runs[0], write_run(tmp_path / "c", [failed] * 60)) == ("INVALID", {"incomplete-run"})


@pytest.mark.parametrize(
    ("counts", "reasons"),
    [({"length": 55}, {"broken-run"}), ({"refused": {"400": 55}}, {"refused-requests"}), ({"length": 1}, set())],
)
def test_the_adapters_counts_of_a_gym_run(tmp_path, counts, reasons):
    job = write_run(tmp_path, [1] * 5 + [0] * 55)
    write_responses(job, stop=5, **counts)
    assert codes(nelcraft_json("score", job)[1], "error") == reasons


@pytest.mark.parametrize(("value", "reasons"), [(3, {"failed-rollouts"}), (60, set())])
def test_few_responses_are_a_fault_unless_a_cache_gave_the_rest(tmp_path, value, reasons):
    job = write_job(tmp_path, "gpqa", value, responses={"stop": 10})
    assert codes(nelcraft_json("score", job)[1], "error") == reasons


def test_a_content_filter_refuses(tmp_path):
    job = write_job(tmp_path, "gpqa", 30)
    endings = {"finish_reason": {"stop": 70, "content_filter": 130}}
    write_json(job, "eval_factory_metrics.json", {"response_stats": endings})
    assert codes(nelcraft_json("score", job)[1], "error") == {"refused-requests"}


@pytest.mark.parametrize(("limit", "health"), [(12, "HEALTHY"), (2, "UNHEALTHY")])
def test_a_gym_canary_by_the_evaluators_limit_if_gym_got_it(tmp_path, limit, health):
    job = configured(write_run(tmp_path, [0] * 12), limit_samples=limit)
    assert nelcraft_json("check", job)[1]["verdict"] == health


@pytest.mark.parametrize(
    ("tops", "reasons"), [((10, 100), {"other-scale"}), ((1, 2), {"other-scale"}), ((9, 10), set())]
)
def test_scales_without_known_bounds(tmp_path, tops, reasons):
    assert verdict(*(write_run(tmp_path / str(top), [top, 0, 0] * 20) for top in tops))[1] == reasons


@pytest.mark.parametrize(("model", "reasons"), [("int4", {"mixed-runs"}), ("fp8", set())])
def test_a_pool_whose_benchmarks_come_from_different_models(tmp_path, model, reasons):
    write_job(tmp_path / "a", "gpqa", 70), write_job(tmp_path / "a", "hle", 30)
    pool = write_job(tmp_path / "b", "gpqa", 70, model="fp8"), write_job(tmp_path / "c", "hle", 30, model=model)
    assert verdict(tmp_path / "a", *pool, "--pool")[1] == reasons


def test_a_summary_that_may_be_a_copy_gets_a_warning(tmp_path):
    job = write_job(tmp_path / "a", "gpqa", 70)
    (job / "artifacts/eval_factory_metrics.json").unlink()
    result = compared(tmp_path / "a", shutil.copytree(tmp_path / "a", tmp_path / "b"))[1]
    assert "copy" in message(result, "replayed-responses")


def test_an_error_in_points_beside_a_share(tmp_path):
    job = write_task(tmp_path, "own", {"own": {"metrics": {"acc": scores(acc=figure(0.8, stderr=4), num_entries=100)}}})
    assert nelcraft_json("score", job)[1]["benchmarks"][0]["standard_error"] == pytest.approx(0.04)


def test_nemo_skills_states_its_error_and_its_rows_may_be_packed(tmp_path):
    rows = [{"problem": f"q{at}", "generation": "Text", "symbolic_correct": at < 2} for at in range(4)]
    figures = {"symbolic_correct": 50, "symbolic_correct_statistics": {"std_err_across_runs": 0.02}}
    write_nemo_skills(tmp_path, "gpqa", [rows, rows], figures)
    for path in list(tmp_path.rglob("*.jsonl")):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    run = only_run(tmp_path)
    assert (len(run.scored), run.stated.standard_error) == (8, 2)


def test_compare_does_not_advise_an_option_that_it_lacks(runs):
    file_of(runs[1], "_materialized_inputs.jsonl").unlink()
    assert "--min-coverage" not in message(compared(*runs)[1], "coverage-unknown")
