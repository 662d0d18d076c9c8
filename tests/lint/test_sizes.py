"""Whether the model and the concurrency fit the nodes, in what `new` writes and after an edit."""

import json

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.configs import SITE
from tests.support.lint_cases import AGENT, case, check

# About 140 GB in BF16.
MODEL = {"model_type": "qwen3", "max_position_embeddings": 262144, "num_attention_heads": 64, "num_key_value_heads": 8}
MODEL |= {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
NODE = [f"--set=cluster.{fact}" for fact in ("gpus_per_node=8", "gpu_memory_gb=80", "cpus_per_node=48")]


def options(folder, *recipe):
    (folder / "config.json").write_text(json.dumps(MODEL))
    model = ["--checkpoint", "/models/Qwen3-70B", "--model-config", folder / "config.json"]
    return ["new", *recipe, *model, "--site", SITE, *NODE, "-o", folder / "a.yaml"]


def written(folder, *recipe):
    status, report = nelcraft_json(*options(folder, *recipe))
    assert (status, report["findings"]) == (0, [])
    return (folder / "a.yaml").read_text(), report["notes"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return written(tmp_path_factory.mktemp("new"), "gdpval")[0]


@pytest.mark.parametrize(
    ("expected", "edits"),
    [
        ("node-capacity?", {"tensor_parallel_size: 8": "tensor_parallel_size: ▸1"}),
        ("", {"tensor_parallel_size: 8": "tensor_parallel_size: 2"}),
        ("", {"tensor_parallel_size: 8": "tensor_parallel_size: 1", "  partition: ": "  partition: larger-"}),
        ("node-capacity?", {"concurrency: 32": "concurrency: ▸64"}),
        ("", {"concurrency: 32": "concurrency: 48"}),
    ],
)
def test_edits_are_checked_against_the_size_of_a_node(tmp_path, config, expected, edits):
    for old, new in edits.items():
        assert old in config
        config = config.replace(old, new, 1)
    check(tmp_path, expected, config)


def test_new_says_once_that_the_gpus_asked_for_are_too_few(tmp_path):
    _, notes = written(tmp_path, "suite", "gpqa", "--gpus", 1)
    assert sum("GPU(s) hold 80 GB" in note for note in notes) == 1


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ("-dp 2", ["tensor_parallel_size: 4", "gres: gpu:8"]),
        ("-tp 2 --pipeline-parallel-size=2", ["tensor_parallel_size: 2", "gres: gpu:4"]),
        ("--max-model-len 64K", ["context_tokens: 65536", "max_new_tokens: 32768"]),
    ],
)
def test_sizes_in_the_engines_flags_reach_the_rest_of_the_config(tmp_path, flags, lines):
    text, _ = written(tmp_path, "suite", "gpqa", f"--vllm-args={flags}")
    assert [line for line in lines if line not in text] == []


def test_groups_that_do_not_divide_the_node_are_refused(tmp_path):
    refused = nelcraft(*options(tmp_path, "suite", "gpqa", "--vllm-args=-dp 3"))
    assert (refused.exit_code, "3 equal groups" in refused.stderr) == (2, True)


@pytest.mark.parametrize("flags", ["-qfp8", "--load-format gguf", "--kv-cache-dtype-skip-layers 0 1"])
def test_rarer_quantization_flags_do_not_reach_the_baseline(tmp_path, flags):
    text, _ = written(tmp_path, "suite", "gpqa", "--baseline", "/models/bf16", f"--vllm-args={flags}")
    assert flags in text
    assert flags not in (tmp_path / "a-baseline.yaml").read_text()


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        case("node-capacity?", execution="sbatch_extra_flags: {exclusive: false, mincpus: 8}"),
        case("", execution="sbatch_extra_flags: {mincpus: 8}"),
        case("thinking-budget?", overrides=f"++{AGENT}.max_completion_tokens_cap=▸1024"),
        case("lost-parameter?", params="▸max_new_tokens: 65536"),
        case("", params="max_new_tokens: 65536", overrides=f"++{AGENT}.max_completion_tokens_cap=65536"),
        case("unknown-gym-key?", overrides="▸++max_turns=50"),
        case("thinking-switch?", params="extra: {▸enable_thinking: true}"),
    ],
)
def test_limits_in_a_config_that_is_written_by_hand(tmp_path, expected, text):
    check(tmp_path, expected, text)
