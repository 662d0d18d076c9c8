"""Each trap of a benchmark, made by one edit of a clean config."""

from functools import cache

import pytest

from nelcraft.launcher.lint.linter import lint
from tests.support.configs import checkpoint, edit
from tests.support.suite_configs import new_suite

EXTRA = " " * 14
PARAM = " " * 12
JUDGE = f'{EXTRA}  url: "${{suite.judge_url}}"\n'
JUDGE_KEY = f"{EXTRA}  api_key: JUDGE_API_KEY\n"
TOOLS = "--enable-auto-tool-choice --tool-call-parser hermes"
IMAGE = "image: vllm/vllm-openai:v0.36.0"
B300 = {"partition: gpu": "partition: gb300", "served_model_name: checkpoint": "served_model_name: acme-NVFP4"}
GPQA_PROMPT = 'args: "++prompt_config=eval/aai/mcq-4choices"'
ADAPTER = "          params_to_add:"

CASES = [
    ("gpqa", {GPQA_PROMPT: "args: null"}, "benchmark-variant warning"),
    ("gpqa", {GPQA_PROMPT: "prompt_config: eval/aai/mcq-4choices"}, None),
    ("mmlu-pro", {"10choices-boxed": "10choices"}, "benchmark-variant warning"),
    ("omniscience", {"++parse_reasoning=False": "++max_samples=-1"}, "benchmark-variant warning"),
    ("omniscience", {f'{EXTRA}args: "++parse_reasoning=False"\n': ""}, None),
    ("livecodebench", {"test_v6_2408_2505": "test_v5_2407_2412"}, "benchmark-variant warning"),
    ("hle", {JUDGE: ""}, "second-model warning"),
    ("hle", {JUDGE_KEY: ""}, "second-model warning"),
    ("aa-lcr", {JUDGE: ""}, "second-model error"),
    ("aime", {JUDGE: ""}, "second-model error"),
    ("aime", {JUDGE_KEY: ""}, None),
    ("aime", {'judge_url}"': 'judge_url}/chat/completions"'}, "second-model error"),
    ("aime", {'judge_url}"': f'judge_url}}/chat/completions"\n{EXTRA}  backend: generic'}, None),
    ("tau2", {"user_url}/chat/completions": "user_url}"}, "second-model note"),
    ("hle", {"api_key: JUDGE_API_KEY": "api_key: $JUDGE_API_KEY"}, "value-for-name error"),
    ("gpqa", {"    POLICY_API_KEY: lit:dummy": "    OTHER: lit:1"}, "unset-variable warning"),
    ("gpqa", {"        api_key_name: POLICY_API_KEY\n": ""}, "benchmark-key warning"),
    ("gpqa", {"    HF_TOKEN: host:HF_TOKEN\n": ""}, "benchmark-key warning"),
    ("ifbench", {"    HF_TOKEN: host:HF_TOKEN\n": ""}, None),
    ("aime", {"n_samples": "num_repeats"}, "benchmark-repeats warning"),
    ("gpqa", {"num_repeats: 16": "num_repeats: 2"}, "benchmark-repeats note"),
    ("aa-lcr", {f"{PARAM}parallelism: 32\n": ""}, "benchmark-parallelism warning"),
    ("gpqa", {"concurrency: 64": "concurrency: 4"}, "benchmark-parallelism warning"),
    ("aime", {"        request_timeout: 7200\n": ""}, "benchmark-limits warning"),
    ("aime", {"        max_new_tokens: 65536\n": ""}, "benchmark-limits warning"),
    ("gpqa", {f"{PARAM}extra:": f"{PARAM}max_retries: 9\n{PARAM}extra:"}, "benchmark-limits warning"),
    ("gpqa", {ADAPTER: f"          caching_dir: /cache/responses\n{ADAPTER}"}, "shared-cache warning"),
    ("gpqa", {ADAPTER: f"          caching_dir: /results/responses\n{ADAPTER}"}, None),
    ("aa-lcr", {"context_tokens: 262144": "context_tokens: 131072"}, "benchmark-context error"),
    ("gpqa", {"context_tokens: 262144": "context_tokens: 65536"}, "benchmark-context error"),
    ("tau2", {TOOLS: "--enable-auto-tool-choice"}, "benchmark-server error"),
    ("gpqa", {TOOLS: "--language-model-only"}, None),
    ("mmmu-pro", {TOOLS: "--language-model-only"}, "benchmark-server error"),
    ("mmmu-pro", {TOOLS: """--limit-mm-per-prompt '{"image": 0}'"""}, "benchmark-server error"),
    ("gpqa", {"    mount_home: false\n": ""}, "fragile-deployment warning"),
    ("gpqa", {IMAGE: f"{IMAGE}\n  hf_model_handle: acme/model"}, "fragile-deployment warning"),
    ("gpqa", B300 | {"v0.36.0": "v0.19.1"}, "cuda-version error"),
    ("gpqa", B300 | {"v0.36.0": "v0.19.1-cu130"}, None),
    ("gpqa", B300, None),
    ("gpqa", {"v0.36.0": "v0.19.1"}, None),
]


@pytest.fixture(scope="module")
def clean_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    options = ["--checkpoint", checkpoint(folder, vision_config={}), "--set=mlflow=", "--force"]
    return cache(lambda benchmark: new_suite(folder, benchmark, *options).read_text())


@pytest.mark.parametrize(("benchmark", "edits", "expected"), CASES)
def test_an_edit_gives_its_finding_and_no_other(tmp_path, clean_text, benchmark, edits, expected):
    config = tmp_path / "suite.yaml"
    config.write_text(clean_text(benchmark))
    for old, new in edits.items():
        edit(config, old, new)
    found = [f"{finding.rule} {finding.severity}" for finding in lint(config).findings]
    assert found == [expected] * bool(expected)
