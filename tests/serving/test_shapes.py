"""Tensor parallelism and weight estimates, on the sizes of published models."""

import json

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.checkpoints.serving_facts import config_facts, read_facts
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.serving.model import Model, complete
from nelcraft.serving.sizing import size_serving


def config(hidden, layers, heads, kv_heads, mlp, vocabulary=152_000, **more):
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "intermediate_size")
    return dict(zip(names, (hidden, layers, heads, kv_heads, mlp), strict=True), vocab_size=vocabulary, **more)


QWEN_72B = config(8192, 80, 64, 8, 29568)
QWEN_7B = config(3584, 28, 28, 4, 18944)
QWEN_235B = config(4096, 94, 64, 4, 12288, head_dim=128, num_experts=128, moe_intermediate_size=1536)
PHI_MEDIUM = config(5120, 40, 40, 10, 17920, 32_064)
MIXTRAL = config(4096, 32, 32, 8, 14336, 32_000, num_local_experts=8)
SPARSE = {"n_routed_experts": 256, "moe_intermediate_size": 2048, "n_shared_experts": 1, "first_k_dense_replace": 3}
DEEPSEEK = config(7168, 61, 128, 128, 18432, 129_280, v_head_dim=128, kv_lora_rank=512, **SPARSE)
AIR = config(4096, 46, 96, 8, 10944, head_dim=128, **SPARSE | {"n_routed_experts": 128, "moe_intermediate_size": 1408})
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
PACKED = {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": {"num_bits": 4, "group_size": 128}}}}


def sized(tmp_path, model, quantization=None, memory=None, **options):
    (tmp_path / "config.json").write_text(json.dumps(model | {"quantization_config": quantization}))
    given = Model(
        checkpoint="/m/a", config_json=tmp_path / "config.json", context=9, reasoning_parser="none", **options
    )
    inputs = Inputs()
    known = complete(given, inputs, calls_tools=False)
    site = Site({"cluster": {"gpus_per_node": 8} | ({"gpu_memory_gb": memory} if memory else {})})
    serving = size_serving(known, known.engine, site, inputs)
    inputs.settle()
    return serving


@pytest.mark.parametrize(
    ("model", "quantization", "tensor_parallel"),
    [
        (QWEN_72B, None, 8),
        (QWEN_72B, AWQ, 1),
        (QWEN_72B, PACKED, 1),
        (QWEN_72B, BLOCKS, 1),
        (QWEN_72B, AWQ | {"group_size": 32}, 4),
        (QWEN_72B, AWQ | {"group_size": -1}, 8),
        (QWEN_72B, {"quant_algo": "W4A8_AWQ"}, 1),
        (QWEN_72B, {"quant_method": "bitsandbytes", "load_in_4bit": True}, 1),
        ({"text_config": QWEN_72B}, AWQ, 1),
        (QWEN_7B, AWQ, 4),
        (PHI_MEDIUM, None, 2),
        (QWEN_235B, BLOCKS, 8),
        (QWEN_235B | {"num_experts": 60}, BLOCKS, 4),
        (QWEN_235B | {"linear_num_key_heads": 4}, None, 4),
        (DEEPSEEK, BLOCKS, 8),
        (AIR, AWQ, 1),
        (AIR, AWQ | {"modules_to_not_convert": ["mlp.shared_experts"]}, 8),
    ],
)
def test_no_head_group_or_block_is_cut(tmp_path, model, quantization, tensor_parallel):
    assert sized(tmp_path, model, quantization).tensor_parallel == tensor_parallel


def test_gpus_that_quantization_keeps_from_tensor_parallelism_form_a_pipeline_on_one_node(tmp_path):
    for serving, gpus in (sized(tmp_path, QWEN_72B, AWQ, gpus=4), 4), (sized(tmp_path, QWEN_72B, AWQ, memory=40), 2):
        assert (serving.tensor_parallel, serving.pipeline_parallel, serving.nodes) == (1, gpus, 1)
        assert "231 quantization groups" in serving.notes[0]


def test_gpus_that_do_not_divide_the_key_value_heads_are_refused(tmp_path):
    with pytest.raises(NelcraftError, match="10 key-value heads"):
        sized(tmp_path, PHI_MEDIUM, gpus=4)


@pytest.mark.parametrize(
    ("model", "billions"), [(QWEN_72B, 72.7), (QWEN_235B, 235), (MIXTRAL, 46.7), (DEEPSEEK, 671), (PHI_MEDIUM, 14)]
)
def test_the_estimate_is_near_the_published_number_of_parameters(model, billions):
    assert config_facts(model).shape.parameters == pytest.approx(billions * 1e9, rel=0.03)


def test_estimated_weights_choose_the_nodes_or_draw_a_note(tmp_path):
    assert [sized(tmp_path, DEEPSEEK, scheme, memory=80).nodes for scheme in (None, BLOCKS, AWQ)] == [4, 2, 1]
    assert "cluster.gpu_memory_gb" in sized(tmp_path, DEEPSEEK).notes[0]
    assert "raise --gpus" in sized(tmp_path, DEEPSEEK, memory=80, gpus=8).notes[0]


def test_a_mixed_precision_config_of_several_megabytes_is_ordinary(tmp_path):
    layers = {f"model.layers.{n}.mlp.down_proj": {"quant_algo": "NVFP4", "group_size": 16} for n in range(40_000)}
    path = tmp_path / "config.json"
    path.write_text(json.dumps(QWEN_7B | {"quantization_config": {"quantized_layers": layers}}))
    assert path.stat().st_size > 3e6
    assert (read_facts(None, path).shape.group, read_facts(None, path).shape.bits) == (16, 4.5)


@pytest.mark.parametrize(
    ("written", "context"), [(4096.0, 4096), ("4096", 4096), (True, None), (-1, None), (1.5, None)]
)
def test_a_size_is_a_positive_whole_number_however_it_is_written(written, context):
    assert config_facts({"max_position_embeddings": written}).context == context
