"""The demo's models: SmolLM2-135M-Instruct as it was published, and quantized by llama.cpp. Each is built once."""

from pathlib import Path

from nelcraft.base import pins
from nelcraft.base.progress import Progress, silent
from nelcraft.machine import toolchain
from nelcraft.machine.environments import cached, own_python, python_environment, run_installer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ORIGINAL, LIGHT, MEDIUM, HEAVY = "F32", "Q8_0", "Q4_K_M", "Q4_0"
_CONVERTER = Path(__file__).with_name("convert_to_gguf.py")
_CONVERTER_PACKAGES = ["gguf==0.19.0", "huggingface-hub>=1,<3"]


def gguf_file(precision: str, progress: Progress = silent) -> Path:
    """The model's file. `precision` is ORIGINAL, or any type that llama-quantize knows."""
    name = f"smollm2-135m-{precision.lower()}"

    def build(folder: Path) -> None:
        folder.mkdir()
        output = folder / f"{name}.gguf"
        if precision == ORIGINAL:
            converter = python_environment("gguf", own_python(), _CONVERTER_PACKAGES, progress)
            run_installer(converter / "bin" / "python", "-I", _CONVERTER, MODEL, output)
        else:
            original = gguf_file(ORIGINAL, progress)
            run_installer(toolchain.llama_cpp(progress) / "llama-quantize", original, output, precision)

    return cached(name, [MODEL, pins.LLAMA_CPP, *_CONVERTER_PACKAGES], build, progress) / f"{name}.gguf"
