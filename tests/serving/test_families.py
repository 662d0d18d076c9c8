"""Which parsers, thinking switch and family flags a model gets."""

import json

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.families import FAMILIES, family_of
from nelcraft.config.inputs import Inputs
from nelcraft.serving.model import Model, complete
from tests.support.checkpoints import ALWAYS, PLAIN, SWITCHED, WITH_TOOLS, folder

RELEASES = [
    ("qwen3_moe", "Qwen3-Coder-480B-A35B-Instruct-FP8", "qwen3-coder"),
    ("qwen3_next", "Qwen3-Coder-Next", "qwen3-coder"),
    ("qwen3_moe", "Qwen3-30B-A3B-Instruct-2507", "qwen3-instruct"),
    ("qwen3_next", "qwen3_next_80b_a3b_instruct_nvfp4", "qwen3-instruct"),
    ("qwen3_vl", "Qwen3-VL-8B-Instruct", "qwen3-instruct"),
    ("qwen3_moe", "Qwen3-235B-A22B-Thinking-2507", "qwen3-thinking"),
    ("qwen3", "Qwen3-8B-encoder-ablation", "qwen3"),
    ("qwen3", "DeepSeek-R1-0528-Qwen3-8B", "deepseek-r1-distill"),
    ("llama", "DeepSeek-R1-Distill-Llama-70B", "deepseek-r1-distill"),
    ("qwen3_5_moe", "Qwen3.5-397B-A17B", "qwen3.5"),
    ("kimi_k2", "Kimi-K2-Instruct-0905", "kimi-k2-instruct"),
    ("kimi_k2", "Kimi-K2-0905-NVFP4", "kimi-k2-instruct"),
    ("kimi_k2", "Kimi-K2-Thinking-NVFP4", "kimi-k2-thinking"),
    ("kimi_k25", "Kimi-K2.7-Code", "kimi-k2.5"),
    ("deepseek_v3", "DeepSeek-V3-0324", "deepseek-v3"),
    ("deepseek_v3", "DeepSeek-V3.1-Terminus", "deepseek-v3.1"),
    ("deepseek_v3", "DeepSeek-R1-0528-FP4", "deepseek-r1"),
    ("deepseek_v32", "DeepSeek-V3.2", "deepseek-v3.2"),
    ("glm4_moe", "GLM-4.7-FP8", "glm-4.7"),
    ("glm4_moe", "GLM-4.5-Air-step147", "glm-4.5"),
    ("llama", "Meta-Llama-3.1-8B-Instruct-AWQ", "llama-3"),
    ("qwen2", "Qwen2.5-Coder-32B-Instruct", "qwen2.5"),
    ("minimax_m2", "MiniMax-M2.5", "minimax-m2"),
]


def known(tmp_path, name, model_type, template=None, *, calls_tools=True, **options):
    path = folder(tmp_path / name, {"config.json": {"model_type": model_type}, "chat_template.jinja": template})
    inputs = Inputs()
    model = complete(Model(checkpoint=path, **options), inputs, calls_tools=calls_tools)
    inputs.settle()
    return model


@pytest.mark.parametrize(("model_type", "name", "family"), RELEASES)
def test_a_release_is_known_by_its_type_and_name_or_by_its_name_alone(model_type, name, family):
    assert family_of(model_type, [name]).name == family_of(None, [name]).name == family


@pytest.mark.parametrize(
    ("model_type", "name"),
    [("llama", "Llama-3.3-Nemotron-Super-49B-v1"), ("deepseek_v3", "user1-export"), ("mistral", "Magistral-Small")],
)
def test_a_relative_that_may_reason_is_not_guessed(model_type, name):
    assert family_of(model_type, [name]) is None


def test_only_a_family_that_thinks_has_a_reasoning_parser_and_only_one_with_a_choice_has_a_switch():
    for family in FAMILIES.values():
        assert (bool(family.reasoning_parser), bool(family.switch)) == (
            family.thinks != "never",
            family.thinks == "on request",
        )


@pytest.mark.parametrize("path", ["coder/instruct/Qwen3-8B", "models--Qwen--Qwen3-8B/snapshots/ab12"])
def test_the_folders_above_a_model_do_not_name_its_family(tmp_path, path):
    model = known(tmp_path, path, "qwen3")
    assert (model.name, model.family.name) == ("Qwen3-8B", "qwen3")


@pytest.mark.parametrize(
    ("model_type", "template", "parser", "switched"),
    [
        ("qwen3", WITH_TOOLS, None, False),
        ("qwen3", ALWAYS, "qwen3", False),
        ("qwen3", SWITCHED, "qwen3", True),
        ("kimi_k2", WITH_TOOLS, None, False),
        ("unheard_of", PLAIN, None, False),
    ],
)
def test_the_chat_template_decides_for_a_renamed_checkpoint(tmp_path, model_type, template, parser, switched):
    model = known(tmp_path, "export", model_type, template, calls_tools=False)
    assert (model.arguments.value("reasoning_parser"), bool(model.thinking), model.notes) == (parser, switched, ())


def test_a_renamed_checkpoint_whose_template_is_out_of_reach_gets_a_note(tmp_path):
    (note,) = known(tmp_path, "export", "qwen3").notes
    assert "--reasoning-parser none" in note
    assert known(tmp_path, "Qwen3-8B", "qwen3").notes == ()


def test_the_name_in_config_json_survives_renaming(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model_type": "qwen3_moe", "_name_or_path": "/coder/Qwen3-30B-A3B-Instruct-2507"}))
    assert complete(Model(checkpoint="/m/fp8", config_json=config), Inputs()).family.name == "qwen3-instruct"


def test_a_reasoning_parser_is_refused_for_a_model_that_never_reasons(tmp_path):
    with pytest.raises(NelcraftError, match="empty answer"):
        known(tmp_path, "Qwen3-Coder-30B", "qwen3_moe", WITH_TOOLS, reasoning_parser="qwen3")


@pytest.mark.parametrize(("name", "ending"), [("DeepSeek-R1", "r1"), ("DeepSeek-V3", "v3"), ("DeepSeek-V3.1", "v31")])
def test_deepseek_is_shown_its_tools(tmp_path, name, ending):
    assert known(tmp_path, name, "deepseek_v3").arguments.value("chat_template").endswith(f"deepseek{ending}.jinja")
    assert known(tmp_path / "b", name, "deepseek_v3", calls_tools=False).arguments.value("chat_template") is None
    assert "never lists the tools" in known(tmp_path / "c", name, "deepseek_v3", engine="sglang").notes[0]


def test_a_required_cache_type_is_set_once_and_cannot_be_undone(tmp_path):
    own = known(tmp_path, "a", "deepseek_v4", engine_args="--kv_cache_dtype=fp8_ds_mla").arguments
    assert (own.value("cache_type"), str(own).count("dtype")) == ("fp8_ds_mla", 1)
    assert known(tmp_path, "b", "deepseek_v4").arguments.value("cache_type") == "fp8"
    with pytest.raises(NelcraftError, match="only with --kv-cache-dtype fp8"):
        known(tmp_path, "c", "deepseek_v4", engine_args="--kv-cache-dtype auto")
