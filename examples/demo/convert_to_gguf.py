"""Download a small Llama-architecture model with a byte-level BPE tokenizer, and write it as a GGUF file.

conda-forge's llama.cpp has no converter, and the official one needs PyTorch. This one covers only what SmolLM2 uses.

Usage: convert_to_gguf.py HUGGING_FACE_ID OUTPUT
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a BF16 safetensors file, as F32. numpy has no BF16, which is the upper half of an F32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    weights = {}
    for name, entry in entries.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is stored as {entry['dtype']}, but this converter reads only BF16")
        first, last = entry["data_offsets"]
        halves = np.frombuffer(data, "<u2", count=(last - first) // 2, offset=start + first)
        weights[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return weights


def interleave_rotary_pairs(weight: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


def add_architecture(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in read_weights(folder / "model.safetensors").items():
        if (layer := name.split(".")[-2]) in heads:
            weight = interleave_rotary_pairs(weight, heads[layer])
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)


def main(model: str, output: str) -> None:
    with tempfile.TemporaryDirectory(dir=Path(output).parent) as downloads:
        folder = Path(snapshot_download(model, allow_patterns=FILES, local_dir=downloads))
        config = json.loads((folder / "config.json").read_bytes())
        writer = gguf.GGUFWriter(output, "llama")
        writer.add_name(model.rpartition("/")[2])
        writer.add_file_type(gguf.LlamaFileType.ALL_F32)
        add_architecture(writer, config)
        add_tokenizer(writer, folder)
        add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
