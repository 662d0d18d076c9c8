"""Made-up checkpoints: folders with a tokenizer and sampling defaults, and GGUF files that hold only metadata."""

import json
import struct

PLAIN = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}{% if add_generation_prompt %}<a>{% endif %}"
WITH_TOOLS = "{{ tools }}" + PLAIN
SWITCHED = WITH_TOOLS + "{% if enable_thinking is false %}<think></think>{% endif %}"
ALWAYS = WITH_TOOLS.replace("<a>", "<a><think>")
FILES = {
    "config.json": {"model_type": "qwen3", "max_position_embeddings": 40960, "num_attention_heads": 32},
    "generation_config.json": {"top_k": 20, "eos_token_id": [1, 2], "transformers_version": "4.51"},
    "tokenizer.json": {"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}, "added_tokens": [], "truncation": None},
    "tokenizer_config.json": {"eos_token": "b"},
    "chat_template.jinja": SWITCHED,
}


def folder(path, changes=None):
    """A change is a file's text, keys to set in it, or None to leave it out."""
    path.mkdir(parents=True)
    write_weights(path / "model.safetensors", path.name)
    for name, content in (FILES | (changes or {})).items():
        if isinstance(content, dict):
            (path / name).write_text(json.dumps(FILES.get(name, {}) | content))
        elif content is not None:
            (path / name).write_text(content)
    return path


def write_weights(file, text):
    """A safetensors file whose one tensor is this text."""
    data = text.encode()
    header = json.dumps({"text": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header + data)


def gguf(path, changes=None):
    metadata = {
        "general.architecture": "llama",
        "llama.context_length": 8192,
        "tokenizer.ggml.tokens": ["a", "b", "[PAD2]"],
        "tokenizer.chat_template": WITH_TOOLS,
    } | (changes or {})
    entries = [_encoded(key)[4:] + _encoded(value) for key, value in metadata.items() if value is not None]
    path.write_bytes(struct.pack("<4sIQQ", b"GGUF", 3, 0, len(entries)) + b"".join(entries))
    return path


def _encoded(value):
    """Its type, then its bytes."""
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(_encoded(item)[4:] for item in value)
    if isinstance(value, str):
        return struct.pack("<IQ", 8, len(value.encode())) + value.encode()
    return struct.pack("<II", 4, value)
