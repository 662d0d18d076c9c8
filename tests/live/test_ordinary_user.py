"""A rehearsal from an installed wheel and an empty cache, by a user who is not root."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.configs import SERVED, edit, new
from tests.support.packaging import build_wheel, install_into

pytestmark = pytest.mark.live
NOBODY = 65534


@pytest.mark.thorough
def test_a_first_rehearsal_sets_up_all_that_it_needs():
    # pytest's own folders, and perhaps its Python, are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        program = install_into(home / "venv", build_wheel(home), "/usr/bin/python3", "--link-mode=copy")
        config = edit(new(home, *SERVED), "limit_samples: null", "limit_samples: 2")
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if user:
            os.chown(home, NOBODY, NOBODY)
        path = [folder for folder in os.get_exec_path() if not Path(folder).is_relative_to(Path.home())]
        inherited = {name: value for name, value in os.environ.items() if name.startswith(("SSL_", "UV_"))}
        environment = inherited | {"HOME": str(home), "PATH": os.pathsep.join(path)}
        command = [program, "rehearse", config, "--format", "json"]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, **user)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["passed"]
    assert "setting up job-packages" in done.stderr
