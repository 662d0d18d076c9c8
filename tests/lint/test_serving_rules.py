"""Edits to the server, the thinking switch and the tasks of a config that `nelcraft new suite` wrote."""

import pytest

from tests.support.configs import checkpoint
from tests.support.lint_cases import check
from tests.support.suite_configs import new_suite

FLAGS = "--max-num-seqs ${suite.concurrency}"
SWITCH = "            chat_template_kwargs:\n              enable_thinking: true"
PARSER = "--reasoning-parser qwen3"
REPEATS = "num_repeats: 16"
EXTRA = f"{REPEATS}\n              "
NAME = "served_model_name: acme"
LIMIT = "max_new_tokens: 65536"


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    model = checkpoint(folder, name="acme", num_attention_heads=32)
    made = {}

    def text(engine):
        if engine not in made:
            weights = ["--checkpoint", "/models/acme.gguf", "--context", 262144] * (engine == "llama.cpp")
            options = [*(weights or ["--checkpoint", model, "--gpus", 4]), "--engine", engine, "--set=mlflow="]
            made[engine] = new_suite(folder, "gpqa", "tau2", *options, "--force").read_text()
        return made[engine]

    return text


def edited(text, edits):
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new, 1)
    return text


@pytest.mark.parametrize(
    ("expected", "edits"),
    [
        ("unknown-flag", {FLAGS: f"{FLAGS} ▸--go-faster"}),
        ("unknown-flag?", {FLAGS: f"{FLAGS} ▸--go-faster", "v0.36.0": "v0.30.0"}),
        ("unknown-flag", {FLAGS: f"{FLAGS} ▸--kv-cache-type fp8", "v0.36.0": "v0.30.0"}),
        ("unknown-flag", {FLAGS: f"{FLAGS} ▸kv-cache-dtype fp8"}),
        ("unknown-flag", {"--tool-call-parser hermes": "--tool-call-parser ▸hermez"}),
        ("", {FLAGS: f"{FLAGS} --no-enable-prefix-caching --kv_cache_dtype=fp8 --compilation-config.mode 3 -O3"}),
        ("unknown-flag", {FLAGS: f"{FLAGS} ▸-kv-cache-dtype fp8"}),
        ("unknown-flag?", {FLAGS: f"{FLAGS} ▸--enable-prefix-cach"}),
        ("flag-value", {FLAGS: "▸--max-num-seqs"}),
        ("flag-value", {FLAGS: "--max-num-seqs ▸many"}),
        ("flag-value", {FLAGS: f"{FLAGS} --gpu-memory-utilization ▸90"}),
        ("flag-value", {FLAGS: f"{FLAGS} --kv-cache-dtype ▸int4"}),
        ("ineffective-flag?", {FLAGS: FLAGS + """ --override-generation-config '{"temperature": 0.6}'"""}),
        ("", {FLAGS: FLAGS + """ --override-generation-config '{"temperature": 1, "top_k": 20}'"""}),
        ("skills-override?", {"4choices": "4choices ▸++inference.temperature=0.6"}),
        ("skills-override?", {"4choices": "4choices ▸++inference.temprature=0.6"}),
        ("skills-override?", {"4choices": "4choices ▸++max_new_tokens=99999"}),
        ("skills-override?", {"4choices": "4choices ▸++enable_thinking=true"}),
        ("", {"4choices": "4choices ++inference.top_k=20 ++inference.top_p=0.95 ++eval_type=multichoice"}),
        ("empty-value", {"user_model: ": "▸user_model: '' # "}),
        ("ineffective-flag?", {FLAGS: f"{FLAGS} ▸--max-num-seqs 8"}),
        ("model-limit", {"tensor_parallel_size: 4": "tensor_parallel_size: ▸3"}),
        ("model-limit", {"context_tokens: 262144": "context_tokens: ▸999999"}),
        (
            "several-nodes?",
            {
                "tensor_parallel_size: 4": "tensor_parallel_size: 4\n  pipeline_parallel_size: 2",
                "  walltime:": "  num_nodes: ▸2\n  walltime:",
            },
        ),
        ("thinking-switch?", {SWITCH: "            ▸enable_thinking: true"}),
        ("thinking-switch?", {SWITCH: "            extra_body: {chat_template_kwargs: {▸enable_thinking: true}}"}),
        ("thinking-switch?", {"enable_thinking: true": "▸thinking: true"}),
        ("thinking-switch?", {"enable_thinking: true": "enable_thinking: '▸false'"}),
        ("thinking-switch?", {REPEATS: f"{EXTRA}▸enable_thinking: true"}),
        ("reasoning-parser?", {PARSER: ""}),
        ("reasoning-parser?", {NAME: f"{NAME}-Coder", PARSER: "--reasoning-parser ▸qwen3"}),
        ("reasoning-parser?", {"thinking: true": "thinking: false", PARSER: "--reasoning-parser ▸deepseek_r1"}),
        ("", {"thinking: true": "thinking: false", LIMIT: "max_new_tokens: 2048"}),
        ("thinking-budget?", {LIMIT: "max_new_tokens: ▸2048"}),
        ("thinking-budget?", {SWITCH: f"{SWITCH}\n            max_tokens: ▸4096"}),
        ("out-of-range", {LIMIT: "max_new_tokens: ▸0"}),
        ("out-of-range", {"top_p: 0.95": "top_p: ▸0"}),
        ("unknown-task", {"name: ns_gpqa": "name: ▸ns_gqpa"}),
        ("unknown-task", {"name: ns_gpqa": "name: ▸NS-gpqa\n      container: /a.sqsh"}),
        ("unknown-task?", {"name: ns_gpqa": "name: ▸something_of_our_own"}),
        ("", {"name: ns_gpqa": "name: something_of_our_own\n      container: /a.sqsh"}),
        ("", {"name: ns_gpqa": "name: nemo_skills.ns_aime2025"}),
        ("unread-extra", {"model_id: ": "▸modelid: a\n                model_id: "}),
        ("fragile-benchmark?", {"skip_failed_samples: true": "skip_failed_samples: ▸false"}),
        ("shared-cache?", {"/results/native_cache": "▸/cache/tau2"}),
        ("empty-value second-model", {"user_url: ": "▸user_url: # "}),
        ("benchmark-repeats", {REPEATS: "num_repeats: ▸many"}),
        ("own-judge?", {"user_model: ": "user_model: ▸acme # "}),
        ("unread-extra?", {REPEATS: f"{EXTRA}▸temperature: 0.6"}),
        ("shared-cache?", {"  config:\n      params:": "  config:\n      output_dir: ▸/cache/results\n      params:"}),
        (
            "exported-secret export-not-run?",
            {"\nevaluation:": "\nexport: {mlflow: {▸only_required: false}}\nevaluation:"},
        ),
    ],
)
def test_edits_for_vllm(tmp_path, configs, expected, edits):
    check(tmp_path, expected, edited(configs("vllm"), edits))


@pytest.mark.parametrize(
    ("engine", "expected", "edits"),
    [
        ("sglang", "unknown-flag", {"--context-length": "▸--max-model-len"}),
        ("sglang", "unknown-flag", {PARSER: "--reasoning-parser ▸openai_gptoss", SWITCH: "            seed: 1"}),
        ("sglang", "benchmark-server", {"--tool-call-parser qwen": "--random-seed 1"}),
        ("sglang", "gpu-count", {"gpu:${deployment.tensor_parallel_size}": "gpu:2"}),
        ("trtllm", "unknown-flag", {"--max_seq_len": "▸--max-model-len"}),
        ("trtllm", "benchmark-context", {"context_tokens: 262144": "context_tokens: 65536"}),
        ("llama.cpp", "unknown-flag", {"--jinja": "--jinja ▸--tool-call-parser hermes"}),
        ("llama.cpp", "benchmark-context", {"--parallel 1": "--parallel 4"}),
        ("llama.cpp", "model-limit", {"model_file: acme.gguf": "model_file: acme"}),
        ("llama.cpp", "served-name", {"--port ${deployment.port}": "--port ▸9000"}),
    ],
)
def test_edits_for_the_other_engines(tmp_path, configs, engine, expected, edits):
    check(tmp_path, expected, edited(configs(engine), edits))
