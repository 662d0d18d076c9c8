"""Usage: with_llm_compressor.py MODEL SCHEME OUTPUT CALIBRATION_TEXT"""

import sys
from pathlib import Path

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from llmcompressor.modifiers.transform import AWQModifier, SmoothQuantModifier, SpinQuantModifier
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig

# The hidden size of 576 is no multiple of the usual 128.
GROUP = 64
# AWQ pins memory for a GPU even where there is none.
torch.Tensor.pin_memory = lambda tensor: tensor


def quantize(preset, kind=QuantizationModifier):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    for part in filter(None, (scheme.weights, scheme.input_activations)):
        part.group_size = GROUP if part.group_size == 128 else part.group_size
        part.block_structure = part.block_structure and [GROUP, GROUP]
    return kind(config_groups={"group_0": scheme}, ignore=["lm_head"])


def round_to_four_bits(model):
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Linear):
            groups = layer.weight.data.float().unflatten(1, (-1, GROUP))
            scale = groups.abs().amax(-1, keepdim=True) / 7.5
            layer.weight.data.copy_(((groups / scale).round().clamp(-8, 7) * scale).flatten(1))


CALIBRATED = {
    "AWQ": lambda: [AWQModifier(n_grid=4), quantize("W4A16_ASYM")],
    "GPTQ": lambda: [quantize("W4A16", GPTQModifier)],
    "SmoothQuant": lambda: [SmoothQuantModifier(smoothing_strength=0.8), quantize("W8A8")],
}
WITHOUT_DATA = {
    "W8A8 of 4 bits": lambda: [quantize("W8A8")],
    "rotated": lambda: [SpinQuantModifier(rotations=["R1", "R2"], transform_block_size=GROUP), quantize("W4A16")],
}


def main(source, scheme, output, text):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    if scheme == "W8A8 of 4 bits":
        round_to_four_bits(model)
    recipe = (CALIBRATED | WITHOUT_DATA).get(scheme, lambda: [quantize(scheme)])()
    if scheme in CALIBRATED:
        tokens = tokenizer(Path(text).read_text())["input_ids"]
        rows = [{"input_ids": tokens[at : at + 256], "attention_mask": [1] * 256} for at in (0, 256, 512, 768)]
        oneshot(model=model, recipe=recipe, dataset=Dataset.from_list(rows), num_calibration_samples=len(rows))
    else:
        oneshot(model=model, recipe=recipe, pipeline="datafree")
    model.save_pretrained(output, save_compressed=True)
    tokenizer.save_pretrained(output)

    unpacking = CompressedTensorsConfig(run_compressed=False)
    weights = AutoModelForCausalLM.from_pretrained(output, quantization_config=unpacking).state_dict()
    wanted = (name for name in weights if name.endswith("proj.weight") and name.split(".")[2] in ("0", "29"))
    save_file({name: weights[name].contiguous() for name in wanted}, Path(output).with_name("dequantized.safetensors"))


main(*sys.argv[1:])
