"""`nelcraft new suite`."""

import json
import os
import subprocess

import pytest

from nelcraft.catalog.benchmarks import BENCHMARKS, SETS
from nelcraft.launcher.lint.linter import lint
from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT, without_network
from tests.support.command import nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, checkpoint, resolved
from tests.support.suite_configs import new_suite, try_suite

# The launcher parses its task table again for each task, which takes seconds; here it does so once, in C.
WATCHED_LAUNCHER = """
import functools, sys, yaml
yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)
from nemo_evaluator_launcher.common import mapping
mapping.load_tasks_from_tasks_file = functools.cache(mapping.load_tasks_from_tasks_file)
from nemo_evaluator_launcher.cli.main import main
sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.getaddrinfo") and print("CONTACTED", args))
main()
"""


def tasks_of(config):
    return resolved(config)["evaluation"]["tasks"]


def names_of(config):
    return [task["name"] for task in tasks_of(config)]


def params_of(task):
    return task["nemo_evaluator_config"]["config"]["params"]


def differences(ours, theirs, path=""):
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return {path} if ours != theirs else set()
    return {found for key in ours | theirs for found in differences(ours.get(key), theirs.get(key), f"{path}.{key}")}


def with_a_baseline(folder, name):
    return new_suite(folder, name, "--checkpoint", checkpoint(folder, vision_config={}), "--baseline", "/models/old")


@pytest.mark.parametrize("name", SETS)
def test_every_set_lints_clean_and_is_a_part_of_all(tmp_path, name):
    config = with_a_baseline(tmp_path, name)
    assert lint(sorted(tmp_path.glob("*.yaml")), strict=True).findings == ()
    assert set(names_of(config)) == {BENCHMARKS[member].task for member in SETS[name] if member != "gdpval"}
    assert set(SETS[name]) <= set(SETS["all"])


def test_all_passes_the_real_dry_run_offline(tmp_path):
    config = with_a_baseline(tmp_path, "all")
    python = launcher_environment() / "bin" / "python"
    keys = dict.fromkeys(("HF_TOKEN", "JUDGE_API_KEY", "USER"), "made-up")
    done = subprocess.run(
        [*without_network(), python, "-c", WATCHED_LAUNCHER, "run", "--config", config, "--dry-run"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), **keys, **QUIET_ENVIRONMENT},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("#SBATCH --job-name") >= len(names_of(config))
    assert "CONTACTED" not in done.stdout


@pytest.mark.live
@pytest.mark.parametrize(
    "model",
    [ENDPOINT, (*SERVED, "--gpus", 8, "--instances", 2, "--set=mlflow=", "--set=images.nemo_skills=/i/ns.sqsh")],
)
def test_other_ways_to_serve_pass_a_canarys_dry_run(tmp_path, model):
    config = new_suite(tmp_path, "hle", *model)
    status, report = nelcraft_json("launch", "--dry-run", "--canary", 2, config)
    assert (status, report["step"], report["findings"], report["problems"]) == (0, "dry-run", [], [])


def test_the_pair_differs_only_in_the_model_and_fits_the_larger(tmp_path):
    candidate = checkpoint(tmp_path, weight_gb=100, name="fp8")
    baseline = checkpoint(tmp_path, 400, "bf16", quantization_config=None, max_position_embeddings=200_000)
    new_suite(tmp_path, "--checkpoint", candidate, "--baseline", baseline, "--set=cluster.gpu_memory_gb=80")
    for ending in ("", "-gdpval"):
        after, before = (resolved(tmp_path / f"suite{side}{ending}.yaml") for side in ("", "-baseline"))
        assert differences(after, before) - {".deployment.command", ".deployment.base_command"} == {
            ".deployment.checkpoint_path",
            ".deployment.served_model_name",
            ".export.mlflow.tags.model",
            ".export.mlflow.tags.quantization",
        }
        assert (before["deployment"]["checkpoint_path"], after["execution"]["num_nodes"]) == (str(baseline), 2)
        assert "--max-model-len 200000" in after["deployment"]["extra_args"]


def test_a_pair_of_endpoints_may_share_a_name(tmp_path):
    config = new_suite(tmp_path, "gpqa", *ENDPOINT, "--baseline=https://old.example.com/v1", "--baseline-name=acme")
    assert differences(resolved(config), resolved(tmp_path / "suite-baseline.yaml")) == {".target.api_endpoint.url"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((*SERVED, "--baseline", "/models/acme/"), "is the candidate itself"),
        ((*SERVED, "--baseline", "/old/acme"), "both models are called acme"),
        ((*SERVED, "--baseline", "https://old.example.com/v1"), "or both be URLs"),
        ((*SERVED, "--baseline", "/old/a b"), "--baseline: contains ' '"),
        ((*ENDPOINT, "--baseline", "https://old.example.com/v1"), "--baseline-name"),
        ((*SERVED, "--baseline-name", "old"), "--baseline (for"),
        (("gpqq", *SERVED), "did you mean `gpqa`"),
        (("gpqa", "--without", "all", *SERVED), "no benchmark is left"),
        (("mmmu-pro", *SERVED), "reads only text"),
        (("aa-lcr", *SERVED, "--context", 131072), "needs 196608 tokens"),
        ((*SERVED, "--max-output-tokens", 262144), "leave room"),
        (("tau2", *SERVED, "--set=user_simulator.url=https://sim.example.com/v1"), "user_simulator.model"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_written(tmp_path, options, cause):
    result = try_suite(tmp_path, *options)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.stderr


def test_gdpval_stands_alone_with_its_cost_and_can_be_left_out(tmp_path):
    report = json.loads(try_suite(tmp_path, *SERVED, "--baseline", "/models/old", "--format", "json").stdout)
    assert [config["judge_calls"] for config in report["configs"]] == [None, None, 220, 220]
    assert any("440 paid judge calls" in note and "--without gdpval" in note for note in report["notes"])
    assert names_of(tmp_path / "suite-gdpval.yaml") == ["nemo_gym"]
    assert "nemo_gym" not in names_of(tmp_path / "suite.yaml")
    new_suite(tmp_path / "less", *SERVED, "--without", "gdpval")
    assert [path.name for path in (tmp_path / "less").iterdir()] == ["suite.yaml"]


def test_a_set_sheds_what_the_model_cannot_take_and_says_so(tmp_path):
    result = try_suite(tmp_path, *SERVED, "--context", 40960, "--without", "gdpval")
    assert all(f"{name} is left out" in result.stdout for name in ("aa-lcr", "scicode", "mmmu-pro"))
    config = tmp_path / "suite.yaml"
    assert names_of(config) == ["ns_gpqa", "ns_hle_aa", "ns_ifbench", "tau2_bench_telecom", "ns_omniscience"]
    assert params_of(resolved(config)["evaluation"])["max_new_tokens"] == 20480


def test_benchmarks_go_by_any_of_their_names_and_scicode_runs_eight_times(tmp_path):
    config = new_suite(tmp_path, "GPQA Diamond,MMMU_Pro", "ns_gpqa", "scicode", *ENDPOINT)
    assert names_of(config) == ["ns_gpqa", "ns_mmmu_pro", *["ns_scicode"] * 8]


def test_the_simulator_gets_the_key_of_the_host_that_serves_it(tmp_path):
    own = ("--set=user_simulator.url=https://sim.example.com/v1", "--set=user_simulator.model=sim")
    for options, url, model, key in [
        (("--set=judge.suite_model=cheap",), "https://judge.example.com/v1/chat/completions", "cheap", "JUDGE"),
        (own, "https://sim.example.com/v1/chat/completions", "sim", "USER"),
    ]:
        (task,) = tasks_of(new_suite(tmp_path, "tau2", *SERVED, "--force", *options))
        assert params_of(task)["extra"]["user"] == {"url": url, "model_id": model, "api_key": "USER_API_KEY"}
        assert task["env_vars"]["USER_API_KEY"] == f"host:{key}_API_KEY"


def test_all_that_is_missing_comes_at_once_and_only_what_is_needed(tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text("format: 1")
    everything, modest = (try_suite(tmp_path, name, site=site).stderr for name in ("aa", "no-judge"))
    assert all(key in modest for key in ("--checkpoint", "cluster.account", "paths.cache"))
    for key in ("judge.url", "paths.sandbox", "--tool-parser"):
        assert (everything.count(key), modest.count(key)) == (1, 0)


def test_a_model_that_does_not_reason_needs_no_parser(tmp_path):
    model = checkpoint(tmp_path, model_type="llama")
    config = resolved(new_suite(tmp_path, "ifbench", "--checkpoint", model, "--reasoning-parser", "none"))
    assert "parser" not in config["deployment"]["extra_args"]
    assert "thinking" not in json.dumps(config)


def test_no_file_is_written_while_one_is_in_the_way(tmp_path):
    (tmp_path / "suite-baseline.yaml").write_text("mine")
    result = try_suite(tmp_path, *SERVED, "--baseline", "/models/old")
    assert (result.exit_code, [path.read_text() for path in tmp_path.iterdir()]) == (2, ["mine"])
