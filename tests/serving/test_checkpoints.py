"""Where a model is, and how it differs from its baseline."""

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.checkpoints.file_differences import BaselineFiles
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.checkpoints.serving_facts import read_facts
from nelcraft.config.inputs import Inputs
from nelcraft.serving.model import Model, complete, parse_model
from nelcraft.serving.pairing import as_baseline
from tests.support.checkpoints import SWITCHED, folder, gguf
from tests.support.command import nelcraft, nelcraft_json
from tests.support.configs import CONFIG_JSON, SITE, resolved
from tests.support.suite_configs import new_suite, try_suite


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("/models/acme/", "folder", "acme"),
        ("fp8=/models/lr=0.1", "folder", "fp8"),
        ("/models/lr=0.1", "folder", "lr=0.1"),
        ("Qwen/Qwen3-8B", "hub", "Qwen3-8B"),
        ("https://huggingface.co/Qwen/Qwen3-8B", "hub", "Qwen3-8B"),
        ("acme/small-GGUF:Q4_K_M", "hub", "small-GGUF-Q4_K_M"),
        ("/models/big-00001-of-00003.gguf", "gguf", "big"),
        ("Qwen/Qwen3-8B=http://127.0.0.1:8000/v1", "endpoint", "Qwen/Qwen3-8B"),
        ("qwen3:8b=http://127.0.0.1:11434/v1", "endpoint", "qwen3:8b"),
    ],
)
def test_a_model_is_told_by_its_text(text, kind, name):
    model = parse_model(text)
    source = parse_source(model.endpoint or model.checkpoint)
    assert (source.kind, model.name or source.name, bool(model.endpoint)) == (kind, name, kind == "endpoint")


def test_what_exists_here_is_never_taken_for_a_hugging_face_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_source("models/acme").kind == "hub"
    path = folder(tmp_path / "models" / "acme")
    assert parse_source("models/acme") == ModelSource("folder", str(path))
    assert parse_source("models/mistyped").kind == "folder"


@pytest.mark.live
def test_a_hugging_face_model_is_read_without_its_weights():
    inputs = Inputs()
    model = complete(Model(checkpoint="HuggingFaceTB/SmolLM2-135M-Instruct"), inputs, calls_tools=False)
    inputs.settle()
    assert (model.context, model.thinking, str(model.arguments)) == (8192, {}, "")
    assert model.facts.shape.parameters == pytest.approx(135e6, rel=0.01)


@pytest.mark.parametrize("keep", [0, 30, 100])
def test_a_damaged_gguf_file_is_named(tmp_path, keep):
    path = gguf(tmp_path / "a.gguf")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(NelcraftError, match=r"a\.gguf is not a GGUF file"):
        read_facts(parse_source(path))


@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_a_gguf_file_without_a_tokenizer_is_refused_before_a_study_is_written(tmp_path, monkeypatch, side):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quiz.csv").write_text("question,answer\nWhat is 1 + 1?,2\n")
    gguf(tmp_path / "baseline.gguf")
    gguf(tmp_path / "candidate.gguf")
    gguf(tmp_path / f"{side}.gguf", {"tokenizer.ggml.tokens": None})
    models = ["--baseline", "baseline.gguf", "--candidate", "candidate.gguf"]
    result = nelcraft("new", "study", *models, "--tasks", "quiz.csv", "--margin", "2%", "--here")
    assert result.exit_code == 2
    assert result.stderr.count("has no tokenizer") == 1
    assert f"{side}.gguf has no tokenizer" in result.stderr
    assert not (tmp_path / "study.yaml").exists()


def compared(baseline, candidate):
    return BaselineFiles(parse_source(baseline)).compare(parse_source(candidate))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"generation_config.json": None}, "candidate has no generation_config.json"),
        ({"generation_config.json": {"eos_token_id": 1}}, "eos_token_id is 1 and 2 in the baseline and 1 in"),
        ({"generation_config.json": {"repetition_penalty": 1.05}}, "repetition_penalty is unset"),
        ({"chat_template.jinja": None}, "only the baseline has a chat template"),
        ({"chat_template.jinja": SWITCHED + "\n<think>"}, "differ from line 2"),
        ({"tokenizer.json": None}, "lacks the baseline's tokenizer.json"),
        ({"tokenizer.json": {"added_tokens": [{"id": 2, "content": "[PAD]"}]}}, "1 token(s), from id 2"),
        ({"tokenizer.json": {"truncation": {"max_length": 512}}}, "truncation"),
        ({"tokenizer.json": {"post_processor": {"single": [{"SpecialToken": {"id": "a"}}]}}}, "added to each prompt"),
        ({"tokenizer_config.json": {"eos_token": "a"}}, "eos_token"),
        ({"tokenizer_config.json": {"added_tokens_decoder": {"5": {"content": "<x>"}}}}, "1 token(s), from id 5"),
    ],
)
def test_what_an_export_lost_or_changed_is_found(tmp_path, changes, words):
    (difference,) = compared(folder(tmp_path / "a"), folder(tmp_path / "b", changes)).differences
    assert words in difference.message


def test_saving_again_with_a_newer_transformers_is_no_difference(tmp_path):
    changes = {
        "generation_config.json": {"eos_token_id": [2, 1], "transformers_version": "5.0", "temperature": 1.0},
        "tokenizer.json": {"model": {"vocab": {"b": 1, "a": 0}, "merges": [["a", "b"]]}},
        "tokenizer_config.json": {"eos_token": {"content": "b"}, "chat_template": SWITCHED + "\n"},
        "chat_template.jinja": None,
    }
    comparison = compared(folder(tmp_path / "a"), folder(tmp_path / "b", changes))
    assert (comparison.differences, comparison.unchecked) == ((), ())


def test_gguf_files_are_compared_with_each_other_and_with_a_folder(tmp_path):
    intact = gguf(tmp_path / "a.gguf", {"tokenizer.chat_template": SWITCHED})
    other = gguf(tmp_path / "b.gguf", {"tokenizer.ggml.pre": "default"})
    assert [each.part for each in compared(intact, other).differences] == ["tokenizer", "chat template"]
    across = compared(folder(tmp_path / "c"), intact)
    assert (across.differences, across.unchecked) == ((), ("generation_config.json",))
    assert compared(intact, "/elsewhere/b.gguf").checked == ()


def test_quantizing_flags_stay_with_the_candidate_and_differences_are_noted(tmp_path):
    candidate, baseline = folder(tmp_path / "int4", {"generation_config.json": None}), folder(tmp_path / "bf16")
    status, report = nelcraft_json(
        *("new", "suite", "ifbench", "--site", SITE, "-o", tmp_path / "s.yaml", "--checkpoint", candidate),
        *("--baseline", baseline, "--vllm-args", "-q awq --kv_cache_dtype=fp8 --seed 3"),
    )
    flags = [resolved(tmp_path / name)["deployment"]["extra_args"] for name in ("s.yaml", "s-baseline.yaml")]
    assert (status, flags[0].replace("-q awq --kv_cache_dtype=fp8 ", "")) == (0, flags[1])
    assert "-q awq" in flags[0]
    assert ["-q awq" in report["notes"][0], "generation_config.json" in report["notes"][1]] == [True, True]


@pytest.mark.parametrize(
    ("checkpoint", "engine", "words"),
    [
        ("/m/a", "vllm", "--load-format bitsandbytes --quantization-config.moe x"),
        ("/m/a", "vllm", """--hf-overrides '{"quantization_config": {}}' """),
        ("/m/a", "sglang", "--quantization=modelopt_fp4 --quantize-and-serve"),
        ("/m/a.gguf", None, "-ctk q4_0 --cache-type-v q4_0"),
    ],
)
def test_no_way_of_quantizing_reaches_the_baseline(checkpoint, engine, words):
    model = Model(checkpoint=checkpoint, engine=engine, engine_args=f"{words} --chat-template /quantized/t.jinja")
    assert as_baseline(model).engine_args == "--chat-template /quantized/t.jinja"


def test_the_baselines_name_shows_the_release_of_a_renamed_export(tmp_path):
    pair = ("--checkpoint", "/m/fp8", "--baseline", "/m/Qwen3-30B-A3B-Instruct-2507", "--model-config", CONFIG_JSON)
    assert "reasoning" not in resolved(new_suite(tmp_path, "ifbench", *pair))["deployment"]["extra_args"]


def test_a_link_to_the_candidate_is_no_baseline(tmp_path):
    (tmp_path / "link").symlink_to(folder(tmp_path / "int4"))
    result = try_suite(tmp_path, "ifbench", "--checkpoint", tmp_path / "int4", "--baseline", tmp_path / "link")
    assert (result.exit_code, "is the candidate itself" in result.stderr) == (2, True)
