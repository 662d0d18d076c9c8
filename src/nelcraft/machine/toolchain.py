"""The programs that a job expects in its image, found or installed on this machine."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from uv import find_uv_bin

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Notice, Progress, silent
from nelcraft.machine.environments import cached, conda_forge_environment, own_python, python_environment, run_installer

LLAMA_CPP_PROGRAMS = ("llama-server", "llama-quantize", "llama-perplexity")
_KERNELS = "libggml-cpu.so.0"
_CPU_INFO = Path("/proc/cpuinfo")
_BUILD_SETTINGS = (
    "cmake.targets=ggml-cpu",
    # Nothing has this name, so nothing else has to be built for installing.
    "install.components=none",
    "cmake.verbose=false",
    "cmake.define.LLAVA_BUILD=OFF",
    "cmake.define.GGML_NATIVE=ON",
    "cmake.define.GGML_CCACHE=OFF",
    # The library must use conda-forge's others, and fail at the start if they lack a function.
    "cmake.define.CMAKE_SKIP_RPATH=ON",
    "cmake.define.CMAKE_SHARED_LINKER_FLAGS=-Wl,-z,now",
)
# A command tries once, so that all its models get the same kernels. The next command tries again.
_failures: dict[Path, Notice] = {}
_one_at_a_time = threading.Lock()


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


def with_native_kernels(generic: Path, progress: Progress = silent) -> Path:
    """A twin of the conda-forge environment `generic` that suits this processor, or else `generic` and a notice.

    conda-forge builds llama.cpp's CPU library only for the oldest processors.
    """
    compiler = os.environ.get("CXX", "").strip() or "c++"
    has_compiler = bool(shutil.which(compiler.split()[0]))

    def build(folder: Path) -> None:
        if not has_compiler:
            raise NelcraftError(f"`{compiler}` is not on PATH; install a C++ compiler, such as g++")
        _link_all_but_kernels(generic, folder)
        _compile_kernels(folder / "lib" / _KERNELS)
        run_installer(folder / "bin" / LLAMA_CPP_PROGRAMS[0], "--version")

    with _one_at_a_time:
        if generic not in _failures:
            try:
                recipe = [generic.name, pins.LLAMA_CPP_KERNELS, *_BUILD_SETTINGS, *_kernel_platform()]
                return cached("llama.cpp-kernels", recipe, build, progress if has_compiler else silent)
            except (NelcraftError, OSError) as error:
                _failures[generic] = Notice(
                    "llama.cpp runs with generic CPU kernels, so it is slow, and its speeds on a CPU mean little: "
                    f"the smallest model may be the slowest. Faster ones could not be built, because {error}"
                )
    progress(_failures[generic])
    return generic


def _kernel_platform() -> list[str]:
    """What the compiled library depends on. Machines that differ in it may share a cache."""
    features = re.search(r"^(?:flags|Features)\s*:(.*)", _CPU_INFO.read_text(), re.MULTILINE)
    if not features:
        raise NelcraftError(f"{_CPU_INFO} does not list the processor's features")
    return [*platform.libc_ver(), *sorted(features[1].split())]


def _link_all_but_kernels(generic: Path, folder: Path) -> None:
    # A program loads the libraries in ../lib of its real location, so a link to the program would not do.
    (folder / "bin").mkdir(parents=True)
    for program in LLAMA_CPP_PROGRAMS:
        shutil.copy(generic / "bin" / program, folder / "bin")
    (folder / "lib").mkdir()
    for library in (generic / "lib").glob("*.so*"):
        if not library.name.startswith("libggml-cpu."):
            (folder / "lib" / library.name).symlink_to(os.path.relpath(library, folder / "lib"))


def _compile_kernels(library: Path) -> None:
    """uv fetches the source, and CMake and Ninja if they are missing. Its cache must not keep this partial build."""
    with tempfile.TemporaryDirectory(prefix="nelcraft-kernels-") as name:
        source, built = Path(name, "source.txt"), Path(name, "build")
        source.write_text(pins.LLAMA_CPP_KERNELS)
        run_installer(
            *(find_uv_bin(), "pip", "install", "--python", own_python(), "--target", Path(name, "unused")),
            *("--no-cache", "--no-deps", "--no-binary", "llama-cpp-python", "--require-hashes", "-r", source),
            *(f"--config-setting={setting}" for setting in (*_BUILD_SETTINGS, f"build-dir={built}")),
        )
        shutil.copy(built / "bin" / _KERNELS, library)
