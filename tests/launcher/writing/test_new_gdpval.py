import re

import pytest

from nelcraft.base.locations import SKILL
from tests.support.command import nelcraft, nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, SITE, checkpoint, new, resolved, try_new

TEMPLATE = SKILL / "recipes" / "examples" / "gdpval.yaml"


def request_fields(config):
    adapter = config["evaluation"]["nemo_evaluator_config"]["target"]["api_endpoint"]["adapter_config"]
    return adapter.get("params_to_add")


def test_the_checkpoint_decides_context_parsers_gpus_and_tags(tmp_path):
    config = resolved(new(tmp_path, "--checkpoint", checkpoint(tmp_path, max_position_embeddings=163840)))
    assert config["deployment"]["extra_args"] == (
        "--max-model-len 163840 --max-num-seqs 32 --enable-expert-parallel "
        "--enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3"
    )
    assert config["gdpval"]["context_tokens"] == 163840
    assert config["execution"]["gres"] == "gpu:4"
    assert request_fields(config) == {"chat_template_kwargs": {"enable_thinking": True}}
    assert config["export"]["mlflow"]["tags"] == {
        "model": "checkpoint",
        "temperature": "1.0",
        "top_p": "0.95",
        "quantization": "fp8",
        "mode": "rubric",
    }


@pytest.mark.parametrize(
    ("facts", "context"),
    [
        ({"max_position_embeddings": 1_000_000}, 262144),
        ({"max_position_embeddings": None, "text_config": {"max_position_embeddings": 131072}}, 131072),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}, 131072),
    ],
)
def test_context_is_read_wherever_checkpoints_keep_it(tmp_path, facts, context):
    config = resolved(new(tmp_path, "--checkpoint", checkpoint(tmp_path, **facts)))
    assert config["gdpval"]["context_tokens"] == context


@pytest.mark.parametrize(
    ("model_type", "name", "tool_parser", "thinking"),
    [
        ("gpt_oss", "oss", "openai", {"reasoning_effort": "high"}),
        ("glm4_moe", "GLM-4.7-FP8", "glm47", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("glm4_moe", "GLM-4.6-FP8", "glm45", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("minimax_m2", "m2", "minimax_m2", None),
    ],
)
def test_each_family_gets_its_own_parser_and_thinking_switch(tmp_path, model_type, name, tool_parser, thinking):
    config = resolved(new(tmp_path, "--checkpoint", checkpoint(tmp_path, name=name, model_type=model_type)))
    assert f"--tool-call-parser {tool_parser} " in config["deployment"]["extra_args"]
    assert request_fields(config) == thinking


def test_the_templates_comments_and_scripts_are_kept(tmp_path):
    written = new(tmp_path, *SERVED).read_text()
    template = TEMPLATE.read_text()
    comments = re.findall(r"(?<= )# .*", template)
    assert len(comments) > 10
    assert [comment for comment in comments if comment not in written] == []
    assert template[template.index("  pre_cmd:") : template.index("\nexport:")] in written
    assert "???" not in written


def test_every_missing_value_is_in_one_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GDPVAL_SIF_DIR", raising=False)
    result = nelcraft("new", "gdpval")
    assert result.exit_code == 2
    for name in (
        *("cluster.hostname", "cluster.account", "cluster.partition", "cluster.gpus_per_node"),
        *("paths.output", "paths.cache", "paths.sandbox", "judge.url", "judge.models"),
        *("--checkpoint", "--context", "--tool-parser", "--reasoning-parser"),
    ):
        assert name in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_family_needs_its_parsers_named(tmp_path):
    model = ("--checkpoint", checkpoint(tmp_path, model_type="novel"))
    assert "--tool-parser (nelcraft knows none for model_type novel)" in try_new(tmp_path, *model).stderr
    result = try_new(tmp_path, *model, "--tool-parser", "hermes", "--reasoning-parser", "qwen3")
    assert result.exit_code == 0
    assert "Give --thinking" in result.stdout


def test_a_file_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "gdpval.yaml").write_text("mine")
    refused = try_new(tmp_path, *SERVED)
    assert (refused.exit_code, (tmp_path / "gdpval.yaml").read_text()) == (2, "mine")
    assert "--force" in refused.stderr
    assert "nemo_gym" in new(tmp_path, *SERVED, "--force").read_text()


def test_an_endpoint_takes_no_gpu_and_a_key_from_the_host(tmp_path):
    config = resolved(new(tmp_path, *ENDPOINT))
    assert config["deployment"]["type"] == "none"
    assert config["target"]["api_endpoint"]["url"] == "https://policy.example.com/v1/chat/completions"
    assert (config["execution"]["gres"], config["execution"]["partition"]) == (None, "cpu")
    assert config["evaluation"]["env_vars"]["POLICY_API_KEY"] == "host:POLICY_API_KEY"


def test_a_job_for_this_machine_needs_no_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ("judge.url=https://judge.example.com/v1", "judge.models=one", "paths.sandbox=/images")
    result = nelcraft("new", "gdpval", "--here", *ENDPOINT, *(f"--set={setting}" for setting in settings))
    assert result.exit_code == 0, result.output
    config = resolved(tmp_path / "gdpval.yaml")
    assert config["execution"]["output_dir"] == str(tmp_path / "runs")
    assert "export" not in config


def test_what_would_fail_lint_is_not_written(tmp_path):
    refused = try_new(tmp_path, *SERVED, "--vllm-args", "--served-model-name other --gpu-memory-utilization 90")
    assert (refused.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "must be above 0 and at most 1 [flag-value]" in refused.stdout


def test_a_config_that_would_fail_lint_is_reported_with_its_findings(tmp_path):
    options = ("--site", SITE, "--output", tmp_path / "gdpval.yaml", "--vllm-args", "--served-model-name other")
    status, report = nelcraft_json("new", "gdpval", *SERVED, *options)
    assert (status, report["passed"]) == (1, False)
    assert report["findings"][0]["file"] == str(tmp_path / "gdpval.yaml")


def test_a_flag_that_only_the_users_own_image_may_have_is_a_note(tmp_path):
    made = try_new(tmp_path, *SERVED, "--set", "images.vllm=acme/vllm:next", "--vllm-args=--brand-new-switch")
    assert "has no flag `--brand-new-switch`" in made.stdout
    assert nelcraft_json("lint", tmp_path / "gdpval.yaml")[1]["findings"] == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--temperature", 0), "replaces 0"),
        (("--context", 300000), "allows 262144"),
        (("--endpoint", "https://policy.example.com/v1"), "not both"),
        (("--thinking", "[]"), "JSON object"),
        (("--vllm-args", "--x 'open"), "closing quotation"),
        (("--set", "judge.models=[a, b]"), "three"),
        (("--set", "paths.sandbox=/shared/evals/cache"), "mounted only once"),
        (("--model-config", SITE), "not valid JSON"),
        (("--output", "gdpval.yml"), "ends in .yaml"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, options, reason):
    result = try_new(tmp_path, *SERVED, *options)
    assert result.exit_code == 2
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("uri", "mounts", "variables"),
    [
        ("sqlite:////shared/evals/runs/mlflow.db", None, None),
        ("file:///stores/mlruns", {"/stores": "/stores"}, {"MLFLOW_ALLOW_FILE_STORE": "lit:true"}),
    ],
)
def test_a_store_on_disk_is_within_the_export_jobs_reach(tmp_path, uri, mounts, variables):
    config = resolved(new(tmp_path, *SERVED, "--set", f"mlflow.tracking_uri={uri}"))
    assert config["execution"]["auto_export"].get("export_mounts") == mounts
    assert config["export"].get("env_vars") == variables


def test_a_relative_checkpoint_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = try_new(tmp_path, "--checkpoint", checkpoint(tmp_path).name)
    assert f"the cluster must see the checkpoint at {tmp_path}/checkpoint" in result.stdout
