"""The programs that a job expects in its image, found or installed on this machine."""

import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.progress import Progress, silent
from nelcraft.machine.cpu_kernels import with_native_kernels
from nelcraft.machine.environments import conda_forge_environment, own_python, python_environment


def job_python(progress: Progress = silent, versions: str = pins.JOB_PYTHON) -> Path:
    """An interpreter that both Gym and the evaluator accept."""
    search = [find_uv_bin(), "python", "find", "--no-project", "--system", versions]
    if found := subprocess.run(search, capture_output=True, text=True).stdout.strip():
        return Path(found).resolve()
    return (conda_forge_environment("python", versions, progress) / "bin" / "python").resolve()


def gym(progress: Progress = silent) -> Path:
    """The environment in which the runner and Gym's servers run on this machine."""
    return python_environment("gym", str(job_python(progress)), pins.GYM_PACKAGES.split(), progress)


def lm_eval(progress: Progress = silent) -> Path:
    """The Python of lm-evaluation-harness, which needs no torch to write prompts and grade replies."""
    return python_environment("lm-eval", own_python(), pins.LM_EVAL_PACKAGES.split(), progress) / "bin" / "python"


def apptainer(progress: Progress = silent, version: str = pins.APPTAINER) -> Path:
    if found := shutil.which("apptainer"):
        return Path(found).resolve()
    return conda_forge_environment("apptainer", f"={version}", progress) / "bin" / "apptainer"


def generic_llama_cpp(progress: Progress = silent) -> Path:
    """conda-forge's environment, which runs on any processor."""
    return conda_forge_environment("llama.cpp", f"={pins.LLAMA_CPP}", progress)


def llama_cpp(progress: Progress = silent) -> Path:
    """The folder that holds the pinned llama-server, llama-quantize and llama-perplexity."""
    return with_native_kernels(generic_llama_cpp(progress), progress) / "bin"
