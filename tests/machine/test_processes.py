"""A started command leaves no process behind, however it or nelcraft ends."""

import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest

from nelcraft.machine.processes import Command, started, without_network
from tests.support.loopback import OWN_SESSION

# A daemon, as Ray starts them: in a session of its own, with its parent gone. It holds a lock for as long as it lives.
DAEMON = '(setsid bash -c \'{trap}exec 9>"$0/alive"; flock 9; touch "$0/ready"; sleep 600; :\' "$0" &)'
OWNER = """
import os, sys, time
from pathlib import Path
from nelcraft.machine.processes import Command, started
folder = Path(sys.argv[2])
command = Command(["bash", "-c", sys.argv[1], str(folder)], os.environ, folder / "scratch")
with started(command, folder / "log", status_file=folder / "status"):
    time.sleep(600)
"""
OWNER_WITH_BYSTANDERS = """
import os, subprocess, sys
from pathlib import Path
from nelcraft.machine.processes import Command, started
with started(Command(["bash", "-c", *sys.argv[1:]], os.environ), Path(sys.argv[2], "log")) as process:
    bystanders = [subprocess.Popen(["sleep", "600"]) for _ in range(20)]
    print(process.wait(), {bystander.poll() for bystander in bystanders})
"""


def wait_for(path):
    deadline = time.monotonic() + 60
    while not (path.exists() and (path.name == "ready" or path.read_text())):
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.01)


def daemon_lives(folder):
    with (folder / "alive").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_what_a_command_leaves_running_ends_with_it(tmp_path):
    script = DAEMON.format(trap="") + '; until [ -e "$0/ready" ]; do sleep 0.01; done; echo done; exit 7'
    command = Command(["bash", "-c", script, str(tmp_path)], os.environ)
    with started(command, tmp_path / "log", status_file=tmp_path / "status") as process:
        assert process.wait(60) == 7
        assert not daemon_lives(tmp_path)
    assert (tmp_path / "status").read_text() == "7\n"
    assert (tmp_path / "log").read_text().startswith("done\n")


@pytest.mark.parametrize(("number", "trap"), [(signal.SIGINT, ""), (signal.SIGKILL, 'trap "" TERM; ')])
def test_everything_ends_when_nelcraft_does(tmp_path, number, trap):
    (tmp_path / "scratch").mkdir()
    script = DAEMON.format(trap=trap) + "; sleep 600"
    with subprocess.Popen([sys.executable, "-c", OWNER, script, tmp_path], stderr=subprocess.DEVNULL) as owner:
        try:
            wait_for(tmp_path / "ready")
            assert daemon_lives(tmp_path)
        finally:
            owner.send_signal(number)
    wait_for(tmp_path / "status")
    assert not daemon_lives(tmp_path)
    assert (tmp_path / "status").read_text() == "143\n"
    assert not (tmp_path / "scratch").exists()


def test_a_command_that_kills_its_own_group_is_still_cleaned_up(tmp_path):
    script = DAEMON.format(trap="") + '; until [ -e "$0/ready" ]; do sleep 0.01; done; kill -KILL 0'
    with started(Command(["bash", "-c", script, str(tmp_path)], os.environ), tmp_path / "log") as process:
        assert process.wait(60) == 128 + signal.SIGKILL
        assert not daemon_lives(tmp_path)


@pytest.mark.live
def test_in_a_pid_namespace_with_the_outer_proc_only_the_commands_processes_end(tmp_path):
    script = DAEMON.format(trap="") + '; until [ -e "$0/ready" ]; do sleep 0.01; done'
    command = [*OWN_SESSION, *without_network(), sys.executable, "-c", OWNER_WITH_BYSTANDERS, script, tmp_path]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60).stdout == "0 {None}\n"


def test_a_missing_program_is_named_in_the_log(tmp_path):
    with started(Command(["no-such-server"], os.environ), tmp_path / "log") as process:
        assert process.wait(60) == 127
    assert "cannot start no-such-server" in (tmp_path / "log").read_text()
