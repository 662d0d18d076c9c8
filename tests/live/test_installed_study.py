"""A study of two GGUF files, by an ordinary user with no conda and no compiler, from a wheel and from a git URL."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.command import REPOSITORY
from tests.support.loopback import on_loopback
from tests.support.packaging import build_wheel, install_into
from tests.support.real_models import LIGHT, ONE_THREAD, ORIGINAL, gguf_file, write_tasks

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("installed-study")]
NOBODY = 65534
TASKS = 6
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
INSTALL_PROGRAMS = "from nelcraft.machine import toolchain; toolchain.llama_cpp()"


@pytest.fixture(scope="module")
def home():
    """With the two models and an empty cache. pytest's own folders are closed to other users."""
    assert not any(shutil.which(program, path=SYSTEM_PATH) for program in ("conda", "mamba", "micromamba"))
    with tempfile.TemporaryDirectory() as name:
        for precision in (ORIGINAL, LIGHT):
            shutil.copy(gguf_file(precision), Path(name, f"{precision}.gguf"))
        write_tasks(Path(name, "capitals.jsonl"), TASKS)
        if os.geteuid() == 0:
            os.chown(name, NOBODY, NOBODY)
        yield Path(name)


def as_the_user(home, *command):
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("SSL_", "UV_"))}
    environment = inherited | {"HOME": str(home), "PATH": SYSTEM_PATH, "CXX": "no-such-compiler"}
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, **user)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_an_installed_nelcraft_runs_a_study(home, tmp_path, source):
    requirement = build_wheel(tmp_path) if source == "wheel" else f"nelcraft @ git+{REPOSITORY.as_uri()}"
    program = install_into(home / f"venv-{source}", requirement, "/usr/bin/python3", "--link-mode=copy")
    # The installed nelcraft downloads its programs first, so that the study itself needs only loopback.
    fetched = as_the_user(home, program.with_name("python"), "-c", INSTALL_PROGRAMS)
    assert fetched.returncode == 0, fetched.stdout + fetched.stderr
    assert list(home.glob(".cache/nelcraft/llama.cpp-*/bin/llama-server"))

    study = f"{source}.yaml"
    models = ["--baseline", f"{ORIGINAL}.gguf", "--candidate", f"{LIGHT}.gguf", "--engine-args", " ".join(ONE_THREAD)]
    tasks = ["--tasks", "capitals.jsonl", "--resources-server", "exact_answer", "--max-output-tokens", 8]
    options = ["--margin", 0.05, "--temperature", 0, "--context", 512, "--here", "--no-drift", "-o", study]
    for words in (["new", "study", *models, *tasks, *options], ["launch", study]):
        done = as_the_user(home, *on_loopback(program, *words))
        assert done.returncode == 0, done.stdout + done.stderr

    assert done.stderr.count("generic CPU kernels") == 1
    assert not [*home.glob(".cache/nelcraft/gym-*"), *home.glob(".cache/nelcraft/launcher-*")]
    compared = as_the_user(home, program, "compare", study, "--format", "json")
    [candidate] = json.loads(compared.stdout)["candidates"]
    # So few tasks decide nothing, but both runs must be valid and complete.
    assert (compared.returncode, candidate["verdict"], candidate["tasks"]["paired"]) == (3, "INCONCLUSIVE", TASKS), (
        candidate
    )
