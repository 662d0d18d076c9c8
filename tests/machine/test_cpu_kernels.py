"""When llama.cpp's kernels are built, and what happens if that fails. The compiler and the programs are scripted."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Notice
from nelcraft.catalog.engines import ENGINES
from nelcraft.cli.output import progress_display
from nelcraft.machine import toolchain
from nelcraft.machine.toolchain import LLAMA_CPP_PROGRAMS, with_native_kernels
from nelcraft.serving.local_server import program_folder

LIBRARY = "lib/libggml-cpu.so.0"
# Like the real programs, it starts only if the library beside it is sound.
PROGRAM = f'#!/bin/sh\n! grep damaged "$(dirname "$0")/../{LIBRARY}" >&2\n'


class Machine:
    def __init__(self, folder):
        self.generic, self.cpu_info = folder / "generic", folder / "cpuinfo"
        self.builds, self.fault, self.said = 0, None, []
        self.use_processor("avx2")

    def use_processor(self, features, megahertz=2000):
        self.features = features
        self.cpu_info.write_text(f"cpu MHz\t: {megahertz}\nflags\t\t: sse2 {features}\nbugs\t: none\n")

    def compile(self, library):
        self.builds += 1
        if self.fault == "no network":
            raise NelcraftError(self.fault)
        library.write_text(self.fault or self.features)

    def kernels(self):
        return (with_native_kernels(self.generic, self.said.append) / LIBRARY).read_text()

    def notices(self):
        return {message for message in self.said if isinstance(message, Notice)}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    for name in ("bin", "lib"):
        (machine.generic / name).mkdir(parents=True)
    for name in LLAMA_CPP_PROGRAMS:
        (machine.generic / "bin" / name).write_text(PROGRAM)
        (machine.generic / "bin" / name).chmod(0o755)
    for name in (LIBRARY, "lib/libllama.so.0"):
        (machine.generic / name).write_text("generic")
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "shared cache"))
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(toolchain, "_CPU_INFO", machine.cpu_info)
    monkeypatch.setattr(toolchain, "_compile_kernels", machine.compile)
    monkeypatch.setattr(toolchain, "_failures", {})
    return machine


def test_machines_that_share_a_cache_each_get_their_own_kernels_once(machine):
    for features, megahertz in [("avx512f", 2000), ("avx2", 2000), ("avx512f", 3100), ("avx2", 1500)]:
        machine.use_processor(features, megahertz)
        assert machine.kernels() == features
    assert (machine.builds, machine.notices()) == (2, set())
    assert (machine.generic / LIBRARY).read_text() == "generic"
    assert (with_native_kernels(machine.generic) / "lib/libllama.so.0").read_text() == "generic"


def test_a_machine_without_a_compiler_is_told_so_and_uses_what_its_like_has_built(machine, monkeypatch):
    machine.kernels()
    monkeypatch.setenv("CXX", "no-such-compiler")
    machine.said.clear()
    assert machine.kernels() == "avx2"
    machine.use_processor("avx512f")
    assert machine.kernels() == "generic"
    [notice] = machine.said
    assert "mean little" in notice
    assert "install a C++ compiler" in notice


@pytest.mark.parametrize("fault", ["no network", "damaged"])
def test_a_failed_build_is_tried_once_for_each_command(machine, fault):
    machine.fault = fault
    with ThreadPoolExecutor(3) as jobs:
        assert list(jobs.map(lambda _: machine.kernels(), range(3))) == ["generic"] * 3
    [notice] = machine.notices()
    assert (machine.builds, fault in notice) == (1, True)

    machine.fault = None
    toolchain._failures.clear()
    assert machine.kernels() == "avx2"


def test_kernels_are_not_built_for_a_processor_that_cannot_be_told_from_others(machine):
    machine.cpu_info.write_text("processor : 0\n")
    assert (machine.kernels(), machine.builds, len(machine.notices())) == ("generic", 0, 1)


def test_a_server_on_path_wins(machine, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.generic / "bin"))
    monkeypatch.setattr(toolchain, "generic_llama_cpp", lambda progress: pytest.fail("nothing is to be installed"))
    assert program_folder(ENGINES["llama.cpp"]) == machine.generic / "bin"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_notice_is_shown_once_and_later_progress_does_not_replace_it(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress_display() as progress:
        for _ in range(3):
            progress(Notice("slow kernels"))
            progress("loading")
    assert capsys.readouterr().err.count("slow kernels\n") == 1
