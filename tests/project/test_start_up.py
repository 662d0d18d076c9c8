"""What a command loads before it does its work."""

import subprocess
import sys

import pytest

_REPORT = """
import contextlib, os, sys
from nelcraft.cli.main import cli
with contextlib.suppress(SystemExit):
    cli()
print("numpy" in sys.modules, len(os.listdir("/proc/self/task")))
"""


@pytest.mark.parametrize(
    ("words", "numpy_and_threads"),
    [("lint --help", "False 1"), ("stop --help", "False 1"), ("stop study.yaml", "True 1")],
)
def test_numpy_is_loaded_only_where_it_is_needed_and_starts_no_thread(tmp_path, monkeypatch, words, numpy_and_threads):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "study.yaml").write_text("baseline: a.gguf\n")
    ran = subprocess.run([sys.executable, "-c", _REPORT, *words.split()], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.splitlines()[-1] == numpy_and_threads


def test_comparing_two_files_loads_no_http_client(tmp_path):
    (tmp_path / "a.csv").write_text("id,correct\n1,1\n2,0\n3,1\n")
    (tmp_path / "b.csv").write_text("id,correct\n1,1\n2,1\n3,0\n")
    command = [sys.executable, "-X", "importtime", "-m", "nelcraft", "compare", "a.csv", "b.csv"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "jinja2" in ran.stderr, "aiohttp" in ran.stderr) == (0, True, False)


def test_a_study_loads_the_types_of_tensors_only_when_it_reads_some():
    script = "import sys, nelcraft.cli.study, nelcraft.study.commands; sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
