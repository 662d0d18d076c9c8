"""`diff` on made-up exports in each format."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nelcraft.api import diff
from nelcraft.checkpoints import file_differences
from nelcraft.checkpoints.model_files import DamagedFileError, parse_source, weight_bytes
from nelcraft.checkpoints.serving_facts import read_facts
from nelcraft.checkpoints.tensors import read_tensors
from tests.support.command import nelcraft, nelcraft_json
from tests.support.exports import BF16, FORMATS, FP8, LAYER, WIDTH, export, gguf_export, original, quantized

WEIGHT, SCALE = f"{LAYER}.weight", f"{LAYER}.weight_scale"


def found(baseline, candidate):
    return diff(baseline, [candidate]).candidates[0]


def errors(result):
    return " ".join(f"{each.code}: {each.message}" for each in result.problems if each.severity == "error")


def shuffled(values):
    return np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)


def times(factor):
    return lambda values: (values.astype(np.float32) * factor).astype(values.dtype)


def changing(name, change):
    return lambda tensors: tensors.update({name: change(tensors[name])})


@pytest.mark.parametrize("form", FORMATS)
def test_a_sound_export_has_the_error_of_its_format(baseline, tmp_path, form):
    result = found(baseline, export(tmp_path / "export", form, shards=3))
    layers, left_alone = result.layers
    usual = {"INT8": 0.008, "INT6": 0.021, "ModelOpt-FP8": 0.026, "block-FP8": 0.026}.get(form, 0.09)
    assert (result.sound, result.problems) == (True, ())
    assert (layers.tensors, layers.median_error) == (12, pytest.approx(usual, rel=0.15))
    assert (left_alone.quantized, left_alone.median_error, "lm_head" in left_alone.kinds) == (False, 0, True)
    assert 4 < result.bits_per_weight < 9


DAMAGE = {"NaN": times(np.nan), "zeroed": np.zeros_like, "shuffled": shuffled, "doubled": times(2)}


def damage_cases():
    for form in FORMATS:
        layer = {WEIGHT: original()[WEIGHT]}
        for name, values in quantized(layer, form).items():
            if not name.endswith(("shape", "input_scale", "zero_point", "qzeros", "g_idx")):
                kinds = set(DAMAGE) if values.dtype.kind not in "iu" else {"zeroed", "shuffled"}
                kinds -= {"shuffled"} if values.size == 1 else set()
                # AWQ changes the factor of a whole row on purpose.
                kinds -= {"doubled"} if form == "AWQ" else set()
                yield from ((form, name, damage) for damage in sorted(kinds))


@pytest.mark.parametrize(("form", "name", "damage"), list(damage_cases()))
def test_damage_to_one_tensor_is_named(baseline, tmp_path, form, name, damage):
    result = found(baseline, export(tmp_path / "export", form, edit=changing(name, DAMAGE[damage])))
    assert LAYER in errors(result)
    assert {each.name for each in result.tensors if each.outlier} <= {WEIGHT}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "model.layers.0.input_layernorm.weight"])
def test_damage_to_a_tensor_that_was_left_alone_is_named(baseline, tmp_path, name, damage):
    assert name in errors(found(baseline, export(tmp_path / "export", "INT4", edit=changing(name, DAMAGE[damage]))))


def one_row(factor):
    def change(values):
        values[17] *= factor
        return values

    return change


def to_four_bits(values):
    return values // 16 * 16 + 8


@pytest.mark.parametrize(
    ("form", "edit", "cause"),
    [
        ("INT4", changing(SCALE, one_row(0)), f"{WEIGHT} (row 17)"),
        ("INT4", changing(SCALE, one_row(2)), f"{WEIGHT} (row 17)"),
        ("INT8", changing(WEIGHT, to_four_bits), "weight-error"),
        ("INT8", lambda tensors: tensors.pop(SCALE), f"no scale: {LAYER}"),
        ("INT4", lambda tensors: tensors.pop(f"{LAYER}.weight_zero_point"), "no weight_zero_point"),
        ("NVFP4", lambda tensors: tensors.pop(f"{LAYER}.weight_global_scale"), "no weight_global_scale"),
        ("NVFP4", changing(f"{LAYER}.weight_global_scale", np.reciprocal), "inverted"),
        ("block-FP8", changing(f"{SCALE}_inv", np.reciprocal), "inverted"),
        ("INT8", changing(SCALE, lambda values: values[:100]), "does not fit"),
        ("ModelOpt-FP8", changing(f"{LAYER}.input_scale", times(0)), f"are zero: {LAYER}.input_scale"),
        ("INT8", lambda tensors: tensors.pop("model.layers.0.input_layernorm.weight"), "missing-tensor"),
        ("INT8", changing("lm_head.weight", lambda values: values[:60]), "60x128 and not 64x128"),
        ("INT8", lambda tensors: (tensors.pop(SCALE), tensors.update({WEIGHT: original()[WEIGHT]})), "not quantized"),
    ],
)
def test_each_fault_has_its_cause(baseline, tmp_path, form, edit, cause):
    assert cause in errors(found(baseline, export(tmp_path / "export", form, edit=edit)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "names no quantization"),
        ({"ignore": ["lm_head", "re:.*down_proj"]}, "leaves these layers out"),
        (FORMATS["INT6"][1], "stored as INT4 in groups of 32"),
        (FORMATS["NVFP4"][1], "stored as INT4 in groups of 32"),
    ],
)
def test_layers_must_agree_with_the_config(baseline, tmp_path, change, cause):
    config = {"quantization_config": change and FORMATS["INT4"][1] | change}
    assert cause in errors(found(baseline, export(tmp_path / "export", "INT4", config=config)))


@pytest.mark.parametrize(
    "weights", [{"num_bits": 4}, {"num_bits": 8, "type": "float"}, {"num_bits": 8, "group_size": 32}]
)
def test_bytes_by_row_must_agree_with_the_config_too(baseline, tmp_path, weights):
    quantization = FORMATS["INT8"][1] | {"config_groups": {"only": {"targets": ["Linear"], "weights": weights}}}
    result = found(baseline, export(tmp_path / "export", "INT8", config={"quantization_config": quantization}))
    assert "stored as INT8 by row" in errors(result)


def test_layers_that_exports_leave_alone_without_saying_so_are_no_fault(tmp_path):
    unlisted = ["visual.blocks.0.self_attn.q_proj.weight", "model.layers.0.self_attn.indexer.weights_proj.weight"]
    more = dict.fromkeys(unlisted, original()[WEIGHT])
    before = export(tmp_path / "bf16", tensors=original() | more)
    assert (
        found(before, export(tmp_path / "fp8", "block-FP8", edit=lambda tensors: tensors.update(more))).problems == ()
    )


def test_fp8_with_a_scale_of_one_is_not_inverted(baseline, tmp_path):
    cast = {WEIGHT: original()[WEIGHT].astype(FP8), SCALE: np.float32(1)}
    assert found(baseline, export(tmp_path / "export", "ModelOpt-FP8", edit=lambda tensors: tensors.update(cast))).sound


@pytest.mark.parametrize(("algorithm", "is_sound"), [("FP8", False), ("FP8_PER_CHANNEL_PER_TOKEN", True)])
def test_static_activations_need_their_scale(baseline, tmp_path, algorithm, is_sound):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8}, "input_activations": {"dynamic": False}}
    config = {
        "quantization_config": FORMATS["ModelOpt-FP8"][1] | {"quant_algo": algorithm, "config_groups": {"a": group}}
    }
    lacking = export(
        tmp_path / "export", "ModelOpt-FP8", config=config, edit=lambda each: each.pop(f"{LAYER}.input_scale")
    )
    assert found(baseline, lacking).sound == is_sound


def test_every_scale_doubled_is_no_norm_to_measure_by(baseline, tmp_path):
    def edit(tensors):
        tensors.update({name: values * 2 for name, values in tensors.items() if name.endswith("scale")})

    assert "in 12 tensors" in errors(found(baseline, export(tmp_path / "export", "INT4", edit=edit)))


@pytest.mark.parametrize("wider", [False, True])
def test_no_change_at_all_is_a_fault(baseline, tmp_path, wider):
    tensors = {name: values.astype(np.float32 if wider else BF16) for name, values in original().items()}
    assert "unchanged-weights" in errors(found(baseline, export(tmp_path / "copy", tensors=tensors, shards=2)))


def test_scales_for_the_cache_alone_are_a_change(baseline, tmp_path):
    scales = {f"model.layers.{block}.self_attn.k_scale": np.float32(0.1) for block in (0, 1)}
    config = {"quantization_config": {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}}
    assert found(baseline, export(tmp_path / "kv", edit=lambda tensors: tensors.update(scales), config=config)).sound


def smoothed(tensors):
    """As AWQ and SmoothQuant do, from each norm into the layers after it, and from up_proj into down_proj."""
    tensors, random = {name: values.astype(np.float32) for name, values in tensors.items()}, np.random.default_rng(3)
    for block in ("model.layers.0", "model.layers.1"):
        for norm, layers in {"input": [f"self_attn.{part}" for part in "qkv"], "post_attention": ["mlp.up"]}.items():
            factors = random.lognormal(0, 0.6, WIDTH).astype(np.float32)
            tensors[f"{block}.{norm}_layernorm.weight"] /= factors
            for layer in layers:
                tensors[f"{block}.{layer}_proj.weight"] *= factors
        factors = random.lognormal(0, 0.6, 2 * WIDTH).astype(np.float32)
        tensors[f"{block}.mlp.up_proj.weight"] /= factors[:, None]
        tensors[f"{block}.mlp.down_proj.weight"] *= factors
    return tensors


@pytest.mark.parametrize("form", ["INT8", "INT4", "AWQ"])
def test_rescaled_weights_are_sound_and_damage_to_them_still_shows(baseline, tmp_path, form):
    result = found(baseline, export(tmp_path / "sound", form, tensors=smoothed(original())))
    assert (errors(result), "rescales them on purpose" in result.not_checked[0]) == ("", True)
    damaged = smoothed(original()) | {WEIGHT: shuffled(original()[WEIGHT])}
    assert WEIGHT in errors(found(baseline, export(tmp_path / "damaged", form, tensors=damaged)))


def test_changed_norms_alone_are_no_rescaling(baseline, tmp_path):
    tensors = {name: values + BF16(1) if "norm" in name else values for name, values in original().items()}
    assert "in 4 tensors" in errors(found(baseline, export(tmp_path / "export", "INT8", tensors=tensors)))


def test_a_rotated_export_says_that_its_error_cannot_be_compared(baseline, tmp_path):
    rotation = np.linalg.qr(np.random.default_rng(4).normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
    tensors = {
        name: np.ones_like(values) if values.ndim == 1 else values @ rotation if values.shape[1] == WIDTH else values
        for name, values in original().items()
    }
    printed = nelcraft("diff", baseline, export(tmp_path / "export", "INT4", tensors=tensors))
    assert (printed.exit_code, printed.stdout.split(":")[0]) == (0, "NO FAULT FOUND")
    assert "not checked: the weights' errors, because this export is rotated on purpose" in printed.stdout


def test_another_models_weights_are_no_export(baseline, tmp_path):
    assert "made from this baseline" in errors(
        found(baseline, export(tmp_path / "export", "INT4", tensors=original(1)))
    )


def test_an_unknown_format_gets_the_other_checks(baseline, tmp_path):
    config = {"quantization_config": {"quant_method": "hqq"}}
    result = found(baseline, export(tmp_path / "sound", "INT4", config=config))
    assert (result.sound, result.not_checked) == (
        True,
        ("the values of 12 tensors in a format that nelcraft cannot dequantize (hqq)",),
    )
    assert "NaN" in errors(
        found(baseline, export(tmp_path / "nan", "INT4", config=config, edit=changing(SCALE, times(np.nan))))
    )


def test_tensors_that_transformers_renames_ties_or_fuses_are_not_missing(tmp_path):
    tensors, experts = original(), np.ones((2, 32, WIDTH), BF16)
    buffers = {
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, BF16),
        "model.layers.0.mlp.experts.up": experts,
    }
    before = export(tmp_path / "bf16", tensors=tensors | buffers | {"mtp.fc.weight": experts[0]})
    split = {f"model.layers.0.mlp.experts.{number}.up.weight": experts[number] for number in (0, 1)}
    renamed = {name.replace("model.", "model.language_model."): each for name, each in (tensors | split).items()}
    del renamed["lm_head.weight"]
    result = found(before, export(tmp_path / "export", "INT8", tensors=renamed, config={"tie_word_embeddings": True}))
    assert (result.sound, [each.code for each in result.problems]) == (True, ["missing-tensor"])
    assert ("another layout" in result.not_checked[0], result.layers[0].median_error > 0) == (True, True)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 500_000}}, None),
        (
            {"rope_scaling": YARN},
            {"rope_theta": None, "rope_parameters": YARN | {"type": "yarn", "rope_theta": 5e5}},
            None,
        ),
        ({"sliding_window": 4096, "use_sliding_window": False}, {"sliding_window": None, "head_dim": 64}, None),
        ({"torch_dtype": "bfloat16", "use_cache": True}, {"dtype": "bfloat16", "use_cache": False}, None),
        ({"rope_scaling": YARN}, {}, "rope type is yarn in the baseline and default in the candidate"),
        ({}, {"rope_scaling": YARN}, "rope type is default in the baseline and yarn"),
        ({"rope_scaling": YARN}, {"rope_scaling": YARN | {"factor": 2}}, "rope factor is 4.0"),
        ({}, {"rope_theta": None}, "rope theta is 500000.0 in the baseline and unset"),
        ({}, {"max_position_embeddings": 2048}, "max_position_embeddings is 40960"),
        ({"sliding_window": None}, {"sliding_window": 512}, "sliding_window is off"),
        ({"text_config": {"sliding_window": 512}}, {"text_config": {}}, "sliding_window is 512"),
    ],
)
def test_a_rope_or_context_setting_counts_by_its_meaning(tmp_path, before, after, cause):
    result = found(export(tmp_path / "bf16", config=before), export(tmp_path / "export", "INT8", config=after))
    assert cause in errors(result) if cause else result.problems == ()


def test_the_command_repairs_a_tokenizer_that_was_only_saved_differently(baseline, tmp_path):
    candidate = export(tmp_path / "my export", "INT8")
    tokenizer = json.loads((candidate / "tokenizer.json").read_text())
    (tmp_path / "blob").write_text(text := json.dumps(tokenizer | {"pre_tokenizer": {"type": "Digits"}}))
    (candidate / "tokenizer.json").unlink()
    (candidate / "tokenizer.json").symlink_to(tmp_path / "blob")
    [problem] = found(baseline, candidate).problems
    assert (problem.severity, "adds the step Digits" in problem.message) == ("warning", True)
    assert "nelcraft new study" not in nelcraft("diff", baseline, candidate).stdout
    subprocess.run(shlex.split(problem.message.partition("run: ")[2]), check=True)
    assert (found(baseline, candidate).problems, (tmp_path / "blob").read_text()) == ((), text)
    assert "nelcraft new study" in nelcraft("diff", baseline, candidate).stdout


def test_the_baselines_files_are_read_once_for_all_candidates(baseline, tmp_path, monkeypatch):
    read, real = [], file_differences._read
    monkeypatch.setattr(file_differences, "_read", lambda source: read.append(source.name) or real(source))
    assert diff(baseline, [export(tmp_path / name, "INT8") for name in "ab"]).sound
    assert read == [parse_source(baseline).name, "a", "b"]


def test_the_shards_of_an_earlier_export_do_not_add_to_a_models_size(tmp_path):
    folder = export(tmp_path / "export", "INT8", shards=3)
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    (folder / "model-00001-of-00002.safetensors").write_bytes(b"left behind")
    assert (weight_bytes(parse_source(folder)), read_facts(parse_source(folder)).weight_bytes) == (size, size)


def test_gguf_files_down_to_the_expert(tmp_path):
    def edit(tensors):
        tensors["blk.0.ffn_up_exps.weight"][2] *= 2

    files = [gguf_export(tmp_path / "f32.gguf"), gguf_export(tmp_path / "q4.gguf", "Q4_0")]
    files += [
        gguf_export(tmp_path / "bad.gguf", "Q4_0", edit=edit),
        gguf_export(tmp_path / "short.gguf", "Q8_0", context_length=512),
    ]
    status, result = nelcraft_json("diff", *files)
    sound, bad, short = result["candidates"]
    assert (status, sound["sound"], sound["layers"][0]["format"]) == (1, True, "Q4_0")
    assert [each["name"] for each in bad["tensors"] if each["outlier"]] == ["blk.0.ffn_up_exps.weight (expert 2)"]
    assert [each["code"] for each in short["problems"]] == ["other-rope-or-context"]


def test_a_gguf_file_against_a_folder_says_what_it_left_out(baseline, tmp_path):
    result = found(baseline, gguf_export(tmp_path / "q4.gguf", "Q4_0"))
    assert (result.sound, "only one is a GGUF file" in result.not_checked[-1]) == (True, True)


def test_a_damaged_candidate_is_broken_and_a_damaged_baseline_is_unreadable(baseline, tmp_path):
    short, lacking = export(tmp_path / "short", "INT8"), export(tmp_path / "lacking", "INT8", shards=2)
    os.truncate(short / "model.safetensors", 50_000)
    (lacking / "model-1.safetensors").unlink()
    printed = nelcraft("diff", baseline, short, lacking)
    assert (
        printed.exit_code,
        "it has 50,000 of its" in printed.stdout,
        "model-1.safetensors is missing" in printed.stdout,
    ) == (1, True, True)
    assert [
        nelcraft("diff", each, baseline).exit_code for each in (short, tmp_path, tmp_path / "absent", "http://a/v1")
    ] == [2] * 4


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    files = [export(folder / form, form) / "model.safetensors" for form in ("INT4", "GPTQ")]
    return [(file, file.read_bytes()) for file in (*files, gguf_export(folder / "q4.gguf", "Q4_0"))], gguf_export(
        folder / "f32.gguf"
    )


JUNK = st.one_of(
    st.binary(min_size=1, max_size=8), st.sampled_from([b"\xff" * 8, b"\0" * 8, b"9" * 8, b"0", b"1", b"7"])
)


@settings(max_examples=120, deadline=None)
@given(which=st.integers(0, 2), at=st.one_of(st.integers(0, 40), st.integers(0, 1400)), junk=JUNK)
def test_no_damage_to_a_header_crashes(baseline, whole_files, which, at, junk):
    file, content = whole_files[0][which]
    file.write_bytes(content[:at] + junk + content[at + len(junk) :])
    result = found(whole_files[1], file) if file.suffix == ".gguf" else found(baseline, file.parent)
    assert result.sound == (not errors(result))


@settings(max_examples=40, deadline=None)
@given(which=st.integers(0, 2), share=st.floats(0, 0.999))
def test_a_file_that_is_cut_anywhere_is_refused(whole_files, which, share):
    file, content = whole_files[0][which]
    file.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(DamagedFileError, match=file.name):
        read_tensors(file if file.suffix == ".gguf" else file.parent)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("model.safetensors", (2**36).to_bytes(8, "little") + b"{"),
        ("model.gguf", b"GGUF\3\0\0\0" + (2**40).to_bytes(8, "little") * 2),
    ],
)
def test_an_oversize_header_is_refused_without_reading_it(tmp_path, name, start):
    (file := tmp_path / name).write_bytes(start)
    os.truncate(file, 2**37)
    with pytest.raises(DamagedFileError):
        read_tensors(file if file.suffix == ".gguf" else tmp_path)
