"""The settings that the suite's harnesses need in order to finish, and to give independent runs."""

import pytest

from tests.support.command import nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, SITE, resolved


def written(tmp_path, *options):
    status, report = nelcraft_json("new", "suite", "--site", SITE, "-o", tmp_path / "suite.yaml", *options)
    assert (status, report["findings"]) == (0, [])
    return resolved(tmp_path / "suite.yaml"), " ".join(report["notes"])


def extras(config):
    return [job["nemo_evaluator_config"]["config"]["params"]["extra"] for job in config["evaluation"]["tasks"]]


def adapter(config):
    return config["evaluation"]["nemo_evaluator_config"]["target"]["api_endpoint"].get("adapter_config", {})


@pytest.mark.parametrize(("judge", "top_p"), [("openai/gpt-5.5", 0.95), ("o3", 0.95), ("gemini-3", None)])
def test_a_reasoning_judge_gets_the_only_sampling_that_the_harness_allows(tmp_path, judge, top_p):
    config, notes = written(tmp_path, "aa-lcr", *SERVED, f"--set=judge.suite_model={judge}")
    assert extras(config)[0]["judge"].get("top_p") == top_p
    assert "1,600 paid judge calls" in notes


def test_tau2_survives_a_failed_dialogue_and_a_resume_and_keeps_its_keys_private(tmp_path):
    config, _ = written(tmp_path, "tau2", *SERVED)
    (extra,) = extras(config)
    assert (extra["skip_failed_samples"], extra["cache"]["cache_dir"]) == (True, "/results/native_cache")
    assert config["evaluation"]["tasks"][0]["env_vars"]["SLURM_UMASK"] == "lit:0077"
    assert config["export"]["mlflow"]["only_required"] is True


def test_our_own_server_never_sees_the_fixed_seeds(tmp_path):
    config, notes = written(tmp_path, "hle", *SERVED)
    assert "seed" in adapter(config)["params_to_rename"]
    assert ("seed" in notes, "cais/hle" in notes) == (False, True)


def test_an_endpoint_gets_another_seed_in_each_run_and_no_unknown_field(tmp_path):
    config, notes = written(tmp_path, "scicode", *ENDPOINT, "--reasoning-parser", "none")
    assert len({extra["args"] for extra in extras(config)}) == 8
    assert (adapter(config), "fixed seeds" in notes) == ({}, True)


@pytest.mark.parametrize(("tokens", "is_noted"), [(100_000, True), (30_000, False)])
def test_a_benchmark_that_keeps_its_own_token_limit_says_so(tmp_path, tokens, is_noted):
    _, notes = written(tmp_path, "gpqa", "aa-lcr", *SERVED, "--max-output-tokens", tokens)
    assert ("aa-lcr keeps its own limit of 65,536" in notes) == is_noted
