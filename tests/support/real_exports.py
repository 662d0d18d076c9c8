"""SmolLM2-135M-Instruct as the quantization tools really export it. Each export is made once, in the cache."""

import os
import subprocess
from pathlib import Path

from huggingface_hub import snapshot_download
from uv import find_uv_bin

from examples.demo.models import MODEL
from nelcraft.base.locations import PACKAGE
from nelcraft.machine.environments import cached, own_python, run_installer
from tests.support.loopback import on_loopback

SCRIPTS = Path(__file__).with_name("export_files")
TORCH = "torch==2.13.0"
PACKAGES = {
    "with_llm_compressor": ["llmcompressor==0.15.0"],
    "with_modelopt": ["nvidia-modelopt==0.49.0", "transformers>=5.5,<5.24", "accelerate", "datasets"],
}


def original():
    def build(folder):
        snapshot_download(MODEL, local_dir=folder / "SmolLM2-135M", allow_patterns=["*.json", "*.txt", "*.safetensors"])

    return cached("smollm2-135m", [MODEL], build) / "SmolLM2-135M"


def export(scheme):
    """The export's folder. The scripts list the schemes. Those of ModelOpt and AutoRound begin with the name."""
    tool = "with_modelopt" if scheme.startswith("ModelOpt ") else "with_llm_compressor"
    # AutoRound comes with llm-compressor.
    script = SCRIPTS / f"{'with_auto_round' if scheme.startswith('AutoRound ') else tool}.py"
    name = scheme.replace(" ", "-")

    def build(folder):
        folder.mkdir()
        text = PACKAGE / "drift" / "default_text.txt"
        command = on_loopback(_python(tool), "-I", script, original(), scheme, folder / name, text)
        variables = os.environ | {"HF_HUB_OFFLINE": "1", "TORCHDYNAMO_DISABLE": "1"}
        done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]

    return cached(f"export-{name}", [MODEL, script.read_text(), *PACKAGES[tool]], build) / name


def weights_by_its_library(folder):
    """A safetensors file with the first and last layers' weights, as the export's own library dequantizes them."""
    return folder.with_name("dequantized.safetensors")


def _python(tool):
    def build(folder):
        # pip takes a CPU build of torch where the machine offers one, and uv does not look for it.
        run_installer(find_uv_bin(), "venv", "--seed", "--no-project", "--python", own_python(), folder)
        run_installer(folder / "bin" / "python", "-m", "pip", "install", "--no-compile", TORCH)
        run_installer(find_uv_bin(), "pip", "install", "--python", folder, TORCH, *PACKAGES[tool])

    return cached(tool.removeprefix("with_"), [TORCH, *PACKAGES[tool]], build) / "bin" / "python"
