"""gdpval-sif.sh with real Apptainer."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nelcraft.base import pins
from nelcraft.machine.environments import cached, run_installer
from nelcraft.machine.toolchain import apptainer
from tests.support.cluster import wait_until
from tests.support.loopback import OWN_SESSION
from tests.support.pinned import gym_source
from tests.support.sif import NAME, SCRIPT, small_definition

pytestmark = pytest.mark.live

NOBODY = 65534


class Site:
    """A folder of images that all users share, and the script as they would call it."""

    def __init__(self, root):
        self.root = root
        self.images, self.scratch, self.bin = root / "shared images", root / "scratch", root / "bin"
        # Apptainer may be installed in root's home folder, so each call sees it mounted here.
        self.tools = root / "tools"
        for folder in (root, self.images, self.scratch, self.bin, self.tools):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777)
        self.image = self.images / NAME
        self.script = Path(shutil.copy(SCRIPT, root))
        self.environment = {
            "PATH": f"{self.bin}:{self.tools}/bin:/usr/sbin:/usr/bin",
            "GDPVAL_SIF_DIR": str(self.images),
            "TMPDIR": str(self.scratch),
            # Root may lack some capabilities here, as in many containers.
            "APPTAINER_NO_PRIVS": "1",
        }

    def start(self, *arguments, user=0, script=None):
        home = self.root / f"home-{user}"
        home.mkdir(exist_ok=True)
        os.chown(home, user, user)
        command = [
            *OWN_SESSION,
            *("unshare", "--net", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "-"),
            *(apptainer().parents[1], self.tools),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            # bash cannot trap a signal that it was started ignoring, as it is when the tests run under nohup.
            *("env", "--default-signal", "bash", script or self.script, *arguments),
        ]
        # /dev/fuse may be closed to ordinary users.
        environment = self.environment | {"HOME": str(home), "APPTAINER_UNSQUASH": str(bool(user))}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, cwd=self.root, umask=0o077, **pipes)

    def run(self, *arguments, **options):
        return finished(self.start(*arguments, **options))

    def wrap_apptainer(self, code, name="apptainer"):
        """Run some bash before the real Apptainer."""
        (self.bin / name).write_text(f'#!/bin/bash\n{code}\nPATH={self.tools}/bin:$PATH exec apptainer "$@"\n')
        (self.bin / name).chmod(0o755)

    def labels(self):
        inspected = json.loads(subprocess.check_output([apptainer(), "inspect", "--json", self.image]))
        return inspected["data"]["attributes"]["labels"]

    def files(self):
        return sorted(path.name for folder in (self.images, self.scratch) for path in folder.iterdir())


def finished(process):
    stdout, stderr = process.communicate(timeout=120)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def read_until(process, text):
    seen = []
    for line in process.stderr:
        if text in line:
            return
        seen.append(line)
    pytest.fail(f"the script never said {text!r}:\n{''.join(seen)}")


@pytest.fixture
def site():
    with tempfile.TemporaryDirectory(dir="/tmp") as root:  # pytest's own folder is closed to other users
        yield Site(Path(root))


@pytest.fixture
def definition(site):
    return small_definition(site.root / "my definitions")


@pytest.fixture
def built(site, definition):
    done = site.run("--definition", definition.relative_to(site.root))
    assert (done.returncode, done.stdout) == (0, f"{site.image}\n"), done.stderr
    return site.image


def test_an_image_is_built_once_and_is_open_to_all(site, definition, built):
    assert site.files() == [NAME]
    assert built.stat().st_mode & 0o044 == 0o044
    assert {
        "Purpose": "test",
        "nelcraft.gym": pins.GYM,
        "nelcraft.definition": "custom",
    }.items() <= site.labels().items()
    again = site.run("--definition", definition)
    assert (again.returncode, again.stdout, again.stderr) == (0, f"{built}\n", "")


def test_a_link_to_a_good_image_passes_and_a_truncated_one_fails(site, built):
    link = site.root / "link.sif"
    link.symlink_to(built)
    done = site.run("--check", link)
    assert (done.returncode, done.stdout) == (0, f"{link}\n")
    assert "custom definition" in done.stderr
    whole = built.read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 8192):
        built.write_bytes(whole[:length])
        done = site.run("--check")
        assert (done.returncode, done.stdout) == (1, "")
        assert "does not run" in done.stderr


def test_the_command_that_a_failure_prints_mends_it(site, definition):
    site.image.write_text("junk")
    advice = site.root / "advice.sh"
    advice.write_text(site.run("--check", "--definition", definition).stderr.splitlines()[-1])
    assert site.run(script=advice).returncode == 0
    assert site.run("--check", "--definition", definition).returncode == 0


def test_a_working_image_of_another_definition_is_noticed_and_kept(site, definition, built):
    before = built.read_bytes()
    definition.with_name("note.txt").write_text("second\n")
    done = site.run("--definition", definition)
    assert (done.returncode, done.stdout) == (1, "")
    assert "was not built from" in done.stderr
    assert built.read_bytes() == before
    assert site.run("--force", "--definition", definition).returncode == 0
    assert site.run("--check", "--definition", definition).returncode == 0


def test_the_script_of_a_new_gym_refuses_the_old_image(site, built):
    newer = site.root / "newer.sh"
    newer.write_text(SCRIPT.read_text().replace(f"GYM_VERSION={pins.GYM}", "GYM_VERSION=99.0"))
    done = site.run("--check", built, script=newer)
    assert done.returncode == 1
    assert f"was built for Gym {pins.GYM}" in done.stderr


def test_an_image_built_by_hand_passes_with_a_warning(site, definition):
    by_hand = site.root / "by-hand.sh"
    by_hand.write_text(f"cd '{definition.parent}' && apptainer build '{site.image}' {definition.name}")
    assert site.run(script=by_hand).returncode == 0
    done = site.run("--check")
    assert done.returncode == 0
    assert "does not say which definition" in done.stderr


def test_a_definition_saved_on_windows_builds(site, definition):
    definition.write_text(definition.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert site.run("--definition", definition).returncode == 0


def test_singularity_is_used_and_a_refused_fakeroot_is_tried_without(site, definition):
    calls = site.root / "calls"
    site.wrap_apptainer(
        f'[[ $1 != build ]] || echo "$3" >>{calls}; [[ $3 != --fakeroot ]] || exit 255',
        name="singularity",
    )
    site.environment["PATH"] = f"{site.bin}:/usr/sbin:/usr/bin"
    assert site.run("--definition", definition).returncode == 0
    assert [call == "--fakeroot" for call in calls.read_text().splitlines()] == [True, False]


def test_without_apptainer_the_check_is_undecided(site, built):
    site.environment["PATH"] = "/usr/bin"
    done = site.run("--check")
    assert (done.returncode, done.stdout) == (3, "")


def test_a_failed_build_leaves_the_old_image_and_nothing_else(site, built):
    before = built.read_bytes()
    done = site.run("--force", "--definition", small_definition(site.root / "broken", post="exit 1"))
    assert (done.returncode, done.stdout) == (1, "")
    assert (site.files(), built.read_bytes()) == ([NAME], before)


def test_two_users_at_once_build_once(site, definition):
    gate = site.root / "gate"
    site.wrap_apptainer(f"[[ $1 != build ]] || until [[ -e {gate} ]]; do sleep 0.1; done")
    first = site.start("--definition", definition, user=NOBODY)
    read_until(first, "building")
    second = site.start("--definition", definition, user=1)
    read_until(second, "waiting for another build")
    assert not site.image.exists()
    gate.touch()
    first, second = finished(first), finished(second)
    assert (first.returncode, first.stdout) == (0, f"{site.image}\n"), first.stderr
    assert (second.returncode, second.stdout, second.stderr) == (0, f"{site.image}\n", "")
    assert (site.files(), site.image.stat().st_uid) == ([NAME], NOBODY)


def sleepers(seconds):
    commands = subprocess.check_output(["ps", "-eo", "args"], text=True).splitlines()
    return [command for command in commands if command == f"sleep {seconds}"]


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_no_file_and_no_process(site, interrupt):
    seconds = f"600.{os.getpid()}"
    builder = site.start("--definition", small_definition(site.root / "slow", post=f"sleep {seconds}; true"))
    wait_until(lambda: sleepers(seconds), seconds=60)
    assert site.files()
    builder.send_signal(interrupt)
    done = finished(builder)
    assert (done.returncode, done.stdout) == (128 + interrupt, "")
    assert (site.files(), sleepers(seconds)) == ([], [])


def test_a_dropped_ssh_connection_leaves_no_file_and_no_process(site):
    """Without a terminal the script gets no signal; its output just closes."""
    seconds = f"600.{os.getpid()}"
    talkative = small_definition(site.root / "slow", post=f"sleep {seconds} & while echo busy; do sleep 0.1; done")
    with site.start("--definition", talkative) as builder:
        wait_until(lambda: sleepers(seconds), seconds=60)
    assert builder.returncode
    assert (site.files(), sleepers(seconds)) == ([], [])


def test_what_a_killed_builder_left_does_not_block_the_next(site, definition):
    for name in (".gdpval-sif.lock", ".gdpval-sif.partial-0"):
        (site.images / name).write_text("left over")
    assert site.run("--definition", definition).returncode == 0
    assert site.files() == [NAME]


def test_the_default_is_the_definition_in_the_pinned_gyms_package(site, definition):
    """The real image takes gigabytes from a registry, so a small one is built under the labels meant for it."""
    python = Path(sys.base_prefix) / "bin" / "python3"
    download = [python, "-m", "pip", "download", "--no-deps", "--ignore-requires-python", f"nemo-gym=={pins.GYM}"]
    wheels = cached("gym-wheel", [pins.GYM], lambda folder: run_installer(*download, "--dest", folder))
    (site.bin / "python3").symlink_to(python)
    site.environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    asked = site.root / "asked.def"
    site.wrap_apptainer(f"""if [[ $1 == build ]]; then
        cp -n "${{@: -1}}" {asked}; ls >{site.root}/beside
        cat '{definition}' <(tail -n 4 {asked}) >"${{@: -1}}"; cd '{definition.parent}'
    fi""")

    done = site.run()

    assert done.returncode == 0, done.stderr
    containers = gym_source() / "responses_api_agents" / "stirrup_agent" / "containers"
    assert asked.read_text().startswith((containers / "gdpval.def").read_text())
    assert set((site.root / "beside").read_text().split()) == {path.name for path in containers.glob("*.*")}
    assert site.labels()["nelcraft.definition"] == "gym"
    assert site.files() == [NAME]
    checked = site.run("--check")
    assert (checked.returncode, checked.stderr) == (0, "")
