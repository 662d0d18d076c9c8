import base64
import statistics
import subprocess
import sys

import pytest

from nelcraft.launcher.rehearsal.gdpval_script import marks
from nelcraft.launcher.rehearsal.stage import MadeUpKeys
from tests.support.command import nelcraft
from tests.support.configs import SERVED, new


@pytest.mark.parametrize("level", [0.2, 0.62, 0.8])
def test_the_marks_average_to_the_level_and_stay_in_range(level):
    assert statistics.fmean(marks(level).values()) == pytest.approx(level)
    assert all(0 < mark < 1 for mark in marks(level).values())


@pytest.mark.parametrize("encode", [bytes, base64.b64encode])
@pytest.mark.parametrize("before", ["", "x", "xy"])
def test_a_key_is_found_in_a_file_plain_or_as_base64(tmp_path, encode, before):
    keys = MadeUpKeys()
    key = keys.value("JUDGE_API_KEY")
    (tmp_path / "clean.log").write_text(keys.value("HF_HOME"))
    (tmp_path / "leak.log").write_bytes(b"first line\n" + encode(f"{before}{key}!".encode()))
    [problem] = keys.problems(tmp_path)
    assert (problem.code, problem.file, problem.line) == ("key-in-file", str(tmp_path / "leak.log"), 2)
    assert key not in problem.message


@pytest.mark.skipif(sys.platform != "linux", reason="rehearsals run on Linux only")
def test_a_key_is_found_among_a_processes_arguments(tmp_path):
    keys = MadeUpKeys()
    waiting = [sys.executable, "-c", "print(flush=True); input()", keys.value("HF_TOKEN")]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        keys.look_at_processes()
        process.communicate(b"\n")
    assert [problem.code for problem in keys.problems(tmp_path)] == ["key-in-arguments"]


@pytest.mark.skipif(sys.platform != "linux", reason="rehearsals run on Linux only")
def test_missing_programs_are_named_with_the_way_to_get_them(tmp_path):
    result = nelcraft("rehearse", new(tmp_path, *SERVED), env={"PATH": str(tmp_path)})
    assert result.exit_code == 2
    assert "missing programs: bwrap, libreoffice, java, ps" in result.stderr
    assert "apt-get install --no-install-recommends bubblewrap libreoffice-writer" in result.stderr
