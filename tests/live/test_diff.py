"""`diff` on what llm-compressor, ModelOpt, AutoRound and llama.cpp really make of SmolLM2-135M."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import gguf
import numpy as np
import pytest

from nelcraft.api import diff
from nelcraft.base.progress import silent
from nelcraft.checkpoints.export_check import Checkpoint, own_faults
from nelcraft.checkpoints.tensors import read_tensors
from nelcraft.checkpoints.weight_error import weight_errors
from tests.support.real_exports import export, original, weights_by_its_library
from tests.support.real_models import HEAVY, LIGHT, ORIGINAL, gguf_file

pytestmark = pytest.mark.live
ERRORS = {
    "W8A8": 0.009,
    "FP8_DYNAMIC": 0.026,
    "W4A16": 0.107,
    "NVFP4A16": 0.095,
    "ModelOpt FP8": 0.026,
    "ModelOpt NVFP4": 0.095,
}


def faults(result):
    return [problem.message for problem in result.problems if problem.severity == "error"]


@pytest.mark.parametrize("scheme", ERRORS)
def test_an_export_is_sound_and_its_weights_equal_its_librarys(scheme):
    [result] = diff(original(), [export(scheme)]).candidates
    assert (faults(result), result.not_checked) == ([], ())
    assert (result.layers[0].tensors, result.layers[0].median_error) == (210, pytest.approx(ERRORS[scheme], rel=0.05))

    weights, theirs = Checkpoint.at(export(scheme)).weights, read_tensors(weights_by_its_library(export(scheme)).parent)
    assert len(theirs) == 14
    for name, tensor in theirs.items():
        # A library that works in BF16 rounds twice: the scale, and the product.
        tolerance = 2**-7 if tensor.type == "BF16" else 1e-6
        np.testing.assert_allclose(weights[name].reader()(0, tensor.rows), tensor.floats(), rtol=tolerance)


def test_the_demos_files_are_sound_and_are_read_as_by_ggufs_own_reader():
    assert [faults(each) for each in diff(gguf_file(ORIGINAL), [gguf_file(LIGHT), gguf_file(HEAVY)]).candidates] == [
        [],
        [],
    ]
    weights = Checkpoint.at(gguf_file(HEAVY)).weights
    for tensor in gguf.GGUFReader(gguf_file(HEAVY)).tensors[:12]:
        ours = weights[tensor.name].reader()(0, weights[tensor.name].stored.rows)
        np.testing.assert_array_equal(ours.ravel(), gguf.dequantize(tensor.data, tensor.tensor_type).ravel())


def damages(tensor):
    values = tensor.values()
    yield np.zeros_like(values)
    if values.size > 1:
        yield np.random.default_rng(0).permutation(values.ravel())
    if values.dtype.kind in "iu":
        yield values * values.dtype.type(2)
    else:
        yield from ((values.astype(np.float32) * factor).astype(values.dtype) for factor in (2, np.nan))


@contextmanager
def damaged(tensor, values):
    before = tensor.bytes()
    with tensor.file.open("r+b", buffering=0) as file:
        file.seek(tensor.start)
        file.write(values.tobytes())
        yield
        file.seek(tensor.start)
        file.write(before.tobytes())


def of_weight(weight):
    return [
        weight.stored,
        *(part for name, part in weight.parts.items() if name.startswith("weight") and "scale" in name),
    ]


@pytest.mark.parametrize("scheme", ERRORS)
def test_damage_of_each_kind_is_named(scheme, tmp_path):
    copy = shutil.copytree(export(scheme), tmp_path / "copy")
    weights, wanted = Checkpoint.at(copy).weights, set()
    for number in range(12):
        weight = weights[f"model.layers.{number}.self_attn.v_proj.weight"]
        tensor = of_weight(weight)[number // 4 % len(of_weight(weight))]
        kinds = list(damages(tensor))
        with tensor.file.open("r+b") as file:
            file.seek(tensor.start)
            file.write(kinds[number % len(kinds)].tobytes())
        wanted.add(weight.name)
    [result] = diff(original(), [copy]).candidates
    assert (result.sound, {each.name for each in result.tensors if each.outlier}) == (False, wanted)


@pytest.mark.thorough
@pytest.mark.parametrize("scheme", ERRORS)
def test_damage_to_any_one_tensor_is_named(scheme, tmp_path):
    """For speed, each weight is checked beside two sound ones, and not with the whole model."""
    baseline, copy = (
        Checkpoint.at(original()).weights,
        Checkpoint.at(shutil.copytree(export(scheme), tmp_path / "copy")),
    )
    missed, tried = [], 0
    for name, weight in copy.weights.items():
        peers = [f"model.layers.{block}.self_attn.k_proj.weight" for block in (3, 4, 5)]
        some = {each: copy.weights[each] for each in [name, *[peer for peer in peers if peer != name][:2]]}
        pairs = [(baseline[each], after) for each, after in some.items()]
        for tensor in of_weight(weight):
            for values in damages(tensor):
                with damaged(tensor, values):
                    problems = [
                        *own_faults(replace(copy, weights=some)),
                        *weight_errors(pairs, copy.quantization, silent).problems,
                    ]
                tried += 1
                missed += [] if any(weight.layer in problem.message for problem in problems) else [tensor.name]
    assert (missed, tried > 1400) == ([], True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("scheme", "left_out"),
    [
        ("AWQ", "rescales"),
        ("SmoothQuant", "rescales"),
        ("rotated", "rotated"),
        ("GPTQ", None),
        ("FP8_BLOCK", None),
        ("MXFP4A16", None),
        ("AutoRound GPTQ", None),
        ("AutoRound AWQ", "rescales"),
    ],
)
def test_other_methods_and_formats_raise_no_alarm(scheme, left_out, tmp_path):
    """Without the recipe, which people often leave behind."""
    copy = shutil.copytree(export(scheme), tmp_path / "copy", ignore=shutil.ignore_patterns("recipe.yaml"))
    [result] = diff(original(), [copy]).candidates
    assert faults(result) == []
    assert left_out in result.not_checked[0] if left_out else result.not_checked == ()
    assert scheme == "rotated" or 0 < result.layers[0].median_error < 0.2


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K_S", "Q4_K_M", "Q6_K", "IQ4_XS"])
def test_llama_cpps_other_types_raise_no_alarm(kind):
    [result] = diff(gguf_file(ORIGINAL), [gguf_file(kind)]).candidates
    assert (faults(result), result.not_checked) == ([], ())
