"""What gdpval-sif.sh does before it needs Apptainer."""

import hashlib
import os
import re
import subprocess

import pytest

from nelcraft.base import pins
from tests.support.command import nelcraft
from tests.support.pinned import gym_source
from tests.support.sif import NAME, SCRIPT


def piped(*arguments, **variables):
    """As in `nelcraft sif-script | bash -s -- ...`."""
    return subprocess.run(
        ["bash", "-s", "--", *map(str, arguments)],
        input=nelcraft("sif-script").stdout,
        env={"PATH": os.defpath, **variables},
        capture_output=True,
        text=True,
    )


def test_the_script_is_tied_to_the_pinned_gyms_definition():
    folder = gym_source() / "responses_api_agents" / "stirrup_agent" / "containers"
    files = sorted(path for path in folder.iterdir() if path.is_file())
    constants = dict(re.findall(r"^(GYM_\w+)=(.*)$", SCRIPT.read_text(), re.MULTILINE))
    assert constants == {
        "GYM_VERSION": pins.GYM,
        "GYM_DEFINITION_SHA256": hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest(),
    }


@pytest.mark.parametrize(
    ("content", "fault"), [(None, "is missing"), (b"", "is empty"), (b"<html>\0" * 99, "is not a SIF image")]
)
def test_a_failed_check_lists_what_is_there_and_the_command_to_build(tmp_path, content, fault):
    (tmp_path / "older.sif").touch()
    if content is not None:
        (tmp_path / NAME).write_bytes(content)
    before = set(tmp_path.iterdir())
    done = piped("--check", GDPVAL_SIF_DIR=f"{tmp_path}/")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"gdpval-sif: {tmp_path / NAME} {fault}\n")
    assert "older.sif" in done.stderr
    assert done.stderr.endswith(f"nelcraft sif-script | ssh LOGIN_HOST bash -s -- {tmp_path / NAME}\n")
    assert set(tmp_path.iterdir()) == before


def test_the_command_to_build_carries_an_odd_name_through_ssh(tmp_path):
    image = tmp_path / "it's $HOME; *.sif"
    command = piped("--check", image).stderr.splitlines()[-1]
    stand_ins = """nelcraft() { echo 'echo "$1"'; }; ssh() { shift; sh -c "$*"; }"""
    assert subprocess.check_output(["bash", "-c", f"{stand_ins}; {command}"], text=True) == f"{image}\n"


def test_a_home_folder_that_the_shell_left_unexpanded_is_understood(tmp_path):
    done = piped("--check", GDPVAL_SIF_DIR="~/images", HOME=str(tmp_path))
    assert f"{tmp_path}/images/{NAME} is missing" in done.stderr


def test_a_file_that_is_not_named_like_an_image_is_never_replaced(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert piped(notes).returncode == 1
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "set GDPVAL_SIF_DIR"),
        (["--chek"], "cannot use the argument '--chek'"),
        (["a.sif", "b.sif"], "name one image"),
        (["--definition"], "needs a file"),
        (["--definition=absent.def", "a.sif"], "cannot read the definition"),
        (["--check", "--force", "a.sif"], "cannot be combined with"),
    ],
)
def test_wrong_usage(arguments, message):
    done = piped(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
