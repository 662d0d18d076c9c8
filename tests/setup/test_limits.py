"""A test that hangs or takes too much memory fails with its cause, and harms nothing else."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support.cluster import wait_until
from tests.support.command import REPOSITORY
from tests.support.loopback import on_loopback

HEADER = "import itertools, subprocess, sys, time\nimport pytest\n"
NEXT_TEST = "\ndef test_next():\n    assert subprocess.run('true').returncode == 0\n"


def run_tests(folder, code):
    (folder / "test_it.py").write_text(HEADER + textwrap.dedent(code) + NEXT_TEST)
    options = ["-p", "tests.support.limits", "-o", "memory_limit=0.2", "--rootdir", folder, "-q"]
    command = [sys.executable, "-m", "pytest", *options, folder]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("is_live", [False, pytest.param(True, marks=pytest.mark.live)])
def test_a_timer_runs_in_every_test_and_longer_in_a_live_one(request, is_live):
    left, _ = signal.getitimer(signal.ITIMER_REAL)
    assert left > float(request.config.getini("timeout")) * is_live


@pytest.mark.live
def test_a_test_that_waits_for_its_server_after_the_limit_is_freed(tmp_path):
    code = """
        @pytest.mark.timeout(6)
        def test_stuck():
            with subprocess.Popen(["sleep", "600"], start_new_session=True):
                time.sleep(600)
    """
    said = run_tests(tmp_path, code)
    assert "went on after its time limit" in said
    assert "in test_stuck" in said
    assert "1 failed, 1 passed" in said


@pytest.mark.live
def test_a_loop_that_ignores_signals_ends_the_run_with_its_stack(tmp_path):
    code = """
        @pytest.mark.timeout(2)
        def test_stuck():
            sum(itertools.repeat(0, 10**11))
    """
    said = run_tests(tmp_path, code)
    assert "Timeout (" in said
    assert "line 6 in test_stuck" in said


def test_memory_is_counted_over_all_of_a_tests_processes_and_no_other_is_ended(tmp_path):
    code = """
        def test_greedy():
            hold = [sys.executable, "-c", "import time; held = b'x' * 2**27; time.sleep(120)"]
            for server in [subprocess.Popen(hold, start_new_session=True) for _ in range(2)]:
                server.wait()
    """
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as bystander:
        said = run_tests(tmp_path, code)
        assert bystander.poll() is None
    assert "held more than 0.2 GiB" in said
    assert "1 failed, 1 passed" in said


@pytest.mark.live
def test_a_signal_to_the_process_group_stays_inside_the_namespace():
    # The outer shell stands in for pytest.
    command = ["sh", "-c", '"$@"; echo survived', "sh", *on_loopback("sh", "-c", "kill -KILL 0")]
    assert subprocess.run(command, start_new_session=True, capture_output=True, text=True).stdout == "survived\n"


@pytest.mark.live
def test_a_namespace_ends_when_pytest_is_killed():
    command = ["sh", "-c", '"$@"; true', "sh", *on_loopback("sh", "-c", "echo up; sleep 120")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        started = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(started) >= 2
    wait_until(lambda: all(map(has_ended, started)), seconds=60)
