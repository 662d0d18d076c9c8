"""A made-up Llama of two blocks, and its export in each format. tests/live/test_diff.py has the real exporters."""

import functools
import json

import gguf
import ml_dtypes
import numpy as np
from safetensors import TensorSpec, serialize_file

from tests.support import checkpoints

WIDTH, INNER, GROUP = 128, 256, 32
FP8, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
LAYER = "model.layers.1.mlp.down_proj"
CONFIG = {"model_type": "llama", "hidden_size": WIDTH, "num_hidden_layers": 2, "rope_theta": 500_000.0}


def original(seed=0):
    return {name: values.copy() for name, values in _drawn(seed).items()}


@functools.cache
def _drawn(seed):
    random = np.random.default_rng(seed)
    shapes = {f"self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"}
    shapes |= {"mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
    shapes = {f"model.layers.{block}.{name}": shape for block in (0, 1) for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (64, WIDTH), "lm_head": (64, WIDTH)}
    # Real rows and groups differ in size, and have a few large weights.
    tensors = {
        f"{name}.weight": random.standard_t(6, shape) * random.lognormal(-3, 0.3, (shape[0], 1))
        for name, shape in shapes.items()
    }
    for name in (f"model.layers.{block}.{kind}_layernorm" for block in (0, 1) for kind in ("input", "post_attention")):
        tensors[f"{name}.weight"] = random.lognormal(0, 0.3, WIDTH)
    return {name: values.astype(BF16) for name, values in tensors.items()}


def _groups(weight, size=GROUP):
    return weight.reshape(len(weight), -1, size)


def _packed(values, bits=4, order=slice(None)):
    """Each row's unsigned numbers, end to end in 32-bit words."""
    values = values.astype(np.uint8).reshape(len(values), -1, 8)[:, :, order].reshape(len(values), -1)
    digits = np.unpackbits(values[:, :, None], axis=2, count=bits, bitorder="little")
    return np.ascontiguousarray(np.packbits(digits.reshape(len(values), -1), axis=1, bitorder="little")).view(np.int32)


def _asymmetric(weight, bits=4):
    groups = _groups(weight)
    low, high = np.minimum(groups.min(2), 0), np.maximum(groups.max(2), 0)
    scale = (high - low) / (2**bits - 1)
    zero = np.round(-low / scale)
    return (
        (np.round(groups / scale[..., None]) + zero[..., None]).clip(0, 2**bits - 1).reshape(weight.shape),
        scale,
        zero,
    )


def _int8(weight):
    scale = np.abs(weight).max(1, keepdims=True) / 127
    return {"weight": np.round(weight / scale).astype(np.int8), "weight_scale": scale}


def _fp8(weight):
    scale = np.abs(weight).max() / 448
    return {
        "weight": (weight / scale).clip(-448, 448).astype(FP8),
        "weight_scale": scale,
        "input_scale": np.float32(0.1),
    }


def _block_fp8(weight, side=48):
    """The last blocks are smaller."""
    starts = [np.arange(0, size, side) for size in weight.shape]
    scale = np.maximum.reduceat(np.maximum.reduceat(np.abs(weight), starts[0], 0), starts[1], 1) / 448
    each = scale.repeat(side, 0).repeat(side, 1)[: weight.shape[0], : weight.shape[1]]
    return {"weight": (weight / each).clip(-448, 448).astype(FP8), "weight_scale_inv": scale}


def _int_in_groups(weight, bits):
    values, scale, zero = _asymmetric(weight, bits)
    parts = {"weight_packed": _packed(values, bits), "weight_zero_point": _packed(zero.T, bits).T}
    return parts | {"weight_scale": scale, "weight_shape": np.array(weight.shape)}


def _nvfp4(weight, *, modelopt=False):
    overall = np.abs(weight).max() / (448 * 6)
    scale = (np.abs(_groups(weight, 16)).max(2) / 6 / overall).clip(0, 448).astype(FP8)
    values = (_groups(weight, 16) / (scale.astype(np.float32) * overall)[..., None]).clip(-6, 6)
    packed = _packed(values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8).reshape(weight.shape)).view(np.uint8)
    if modelopt:
        return {"weight": packed, "weight_scale": scale, "weight_scale_2": overall}
    return {"weight_packed": packed, "weight_scale": scale, "weight_global_scale": np.array([1 / overall])}


def _awq(weight):
    values, scale, zero = _asymmetric(weight)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": _packed(values.T, order=order), "qzeros": _packed(zero.T, order=order), "scales": scale.T}


def _gptq(weight):
    """With the columns grouped out of order."""
    order = np.random.default_rng(1).permutation(weight.shape[1])
    values, scale, zero = _asymmetric(weight[:, order])
    place = np.argsort(order)
    parts = {"qweight": _packed(values[:, place]).T, "qzeros": _packed((zero.T - 1) % 16), "scales": scale.T}
    return parts | {"g_idx": (place // GROUP).astype(np.int32)}


def _compressed(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "ignore": ["lm_head"], "config_groups": groups}


FORMATS = {
    "INT8": (_int8, _compressed(num_bits=8)),
    "INT4": (lambda weight: _int_in_groups(weight, 4), _compressed(num_bits=4, group_size=GROUP, symmetric=False)),
    "INT6": (lambda weight: _int_in_groups(weight, 6), _compressed(num_bits=6, group_size=GROUP, symmetric=False)),
    "NVFP4": (_nvfp4, _compressed(num_bits=4, group_size=16)),
    "ModelOpt-FP8": (_fp8, {"quant_method": "modelopt", "quant_algo": "FP8", "exclude_modules": ["lm_head*"]}),
    "ModelOpt-NVFP4": (
        lambda weight: _nvfp4(weight, modelopt=True),
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    ),
    "block-FP8": (_block_fp8, {"quant_method": "fp8", "weight_block_size": [48, 48]}),
    "AWQ": (_awq, {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}),
    "GPTQ": (_gptq, {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": True}),
}


def quantized(tensors, form):
    found = {}
    for name, values in tensors.items():
        layer = name.removesuffix(".weight")
        parts = FORMATS[form][0](values.astype(np.float32)) if layer.endswith("_proj") else {"weight": values}
        found |= {f"{layer}.{part}": np.array(each, order="C") for part, each in parts.items()}
    return found


def save(tensors, file):
    """By the format's own library, whose numpy interface has no 8-bit floats."""
    arrays = {name: np.array(values, order="C") for name, values in tensors.items()}
    specs = {
        name: TensorSpec(dtype=each.dtype.name, shape=each.shape, data_ptr=each.ctypes.data, data_len=each.nbytes)
        for name, each in arrays.items()
    }
    serialize_file(specs, str(file))


def export(path, form=None, *, tensors=None, edit=lambda tensors: None, config=None, shards=1):
    """`edit` changes the tensors after they are quantized, and `config` the keys of config.json."""
    tensors = tensors or original()
    tensors = quantized(tensors, form) if form else dict(tensors)
    edit(tensors)
    settings = CONFIG | ({"quantization_config": FORMATS[form][1]} if form else {}) | (config or {})
    checkpoints.folder(path, {"config.json": settings})
    (path / "model.safetensors").unlink()
    files = {
        name: f"model-{place % shards}.safetensors" if shards > 1 else "model.safetensors"
        for place, name in enumerate(tensors)
    }
    for file in set(files.values()):
        save({name: tensors[name] for name in tensors if files[name] == file}, path / file)
    if shards > 1:
        (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return path


def gguf_export(path, kind="F32", *, edit=lambda tensors: None, **metadata):
    """It also has a tensor of four experts."""
    tensors = {name: values.astype(np.float32) for name, values in original().items()}
    tensors["blk.0.ffn_up_exps.weight"] = np.random.default_rng(2).normal(0, 0.05, (4, 64, WIDTH)).astype(np.float32)
    edit(tensors)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "b"])
    for key, value in ({"context_length": 8192, "rope.freq_base": 500_000} | metadata).items():
        writer.add_uint32(f"llama.{key}", value)
    for name, values in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if values.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return path
