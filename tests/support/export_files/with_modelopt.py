"""Usage: with_modelopt.py MODEL SCHEME OUTPUT CALIBRATION_TEXT"""

import copy
import sys
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

CONFIGS = {"FP8": mtq.FP8_DEFAULT_CFG, "NVFP4": mtq.NVFP4_DEFAULT_CFG}


def dequantized(tensors, name):
    stored, scale = tensors[name], tensors[f"{name}_scale"]
    if stored.dtype != torch.uint8:
        return FP8QTensor(stored.shape, torch.float32, stored).dequantize(scale=scale, block_sizes=None)
    shape = torch.Size([stored.shape[0], stored.shape[1] * 2])
    scales = {"scale": scale, "double_scale": tensors[f"{name}_scale_2"], "block_sizes": {-1: 16}}
    return NVFP4QTensor(shape, torch.float32, stored).dequantize(**scales)


def main(source, scheme, output, text):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    tokens = tokenizer(Path(text).read_text(), return_tensors="pt")["input_ids"][:, :64]
    mtq.quantize(model, copy.deepcopy(CONFIGS[scheme.removeprefix("ModelOpt ")]), lambda model: model(tokens))
    with torch.inference_mode():
        export_hf_checkpoint(model, export_dir=output)
    tokenizer.save_pretrained(output)

    tensors = load_file(Path(output, "model.safetensors"))
    wanted = (name for name in tensors if name.endswith("proj.weight") and name.split(".")[2] in ("0", "29"))
    weights = {name: dequantized(tensors, name).contiguous() for name in wanted}
    save_file(weights, Path(output).with_name("dequantized.safetensors"))


main(*sys.argv[1:])
