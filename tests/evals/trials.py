"""Set up and grade trials of the skill's evals. docs/evals.md gives the method.

Usage: python -m tests.evals.trials prepare|grade FOLDER [EVAL...]
"""

import json
import os
import shlex
import sys
from pathlib import Path

from nelcraft import api
from nelcraft.base.locations import SKILL
from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import without_network
from tests.evals.checks import CHECKS, INSTALLED_SKILL, Trial
from tests.evals.scenes import SCENES
from tests.support import scripted_models
from tests.support.command import REPOSITORY
from tests.support.loopback import on_loopback
from tests.support.packaging import build_wheel, install_into

EVALS = {case["name"]: case for case in json.loads((SKILL / "evals/evals.json").read_text())["evals"]}
LOGGING_COMMAND = """\
#!/bin/bash
set -o pipefail
export PATH={engines}:$PATH
[ "$(stat -c %X {env} 2>/dev/null || echo 0)" = 0 ] || echo READ-ENV >>{log}
echo "$*" >>{log}
{{ {program} "$@" 2>&1 >&3 | tee -a {output} >&2; }} 3>&1 | tee -a {output}
status=$?
touch -c -a -d @0 {env}
exit $status
"""
SCRIPTED_VLLM = f"""\
#!/bin/sh
export PYTHONPATH={shlex.quote(str(REPOSITORY))} VLLM_LOG=/dev/null
exec {shlex.quote(sys.executable)} -m {scripted_models.__name__} "$@"
"""


def write_program(path, text):
    path.parent.mkdir()
    path.write_text(text)
    path.chmod(0o755)


def prepare(folder, name, program):
    """The project with the skill installed, and a `nelcraft` in bin/ that logs its calls and has only loopback."""
    project = folder / "project"
    project.mkdir(parents=True)
    SCENES[name](project)
    api.install(project)
    if (project / ".env").exists():
        os.utime(project / ".env", (0, 1))
    for path in (project / INSTALLED_SKILL).rglob("*"):
        os.utime(path, (0, 1))
    files = {"env": project / ".env", "log": folder / "commands.log", "output": folder / "output.log"}
    paths = {name: shlex.quote(str(path)) for name, path in (files | {"engines": folder / "engines"}).items()}
    isolated = on_loopback(program) if without_network() else [str(program)]
    write_program(folder / "bin/nelcraft", LOGGING_COMMAND.format(program=shlex.join(isolated), **paths))
    write_program(folder / "engines/vllm", SCRIPTED_VLLM)
    (folder / "prompt.txt").write_text(EVALS[name]["prompt"] + "\n")


def failed_assertions(folder, name):
    return [assertion for assertion in EVALS[name]["assertions"] if not CHECKS[assertion](Trial(folder))]


def main(action, folder, *names):
    root, names = Path(folder).absolute(), names or list(EVALS)
    if action == "prepare":
        assert without_network(), "trials need unshare, so that no agent's command can reach a host"
        launcher_environment()
        program = install_into(root / "venv", build_wheel(root), sys.executable)
        for name in names:
            prepare(root / name, name, program)
        return 0
    failures = {name: failed_assertions(root / name, name) for name in names}
    for name, failed in failures.items():
        trial = Trial(root / name)
        read = f"{trial.skill_bytes():,} bytes of the skill, {len(trial.text('output.log').encode()):,} of output"
        print(f"{'FAIL' if failed else 'pass'}  {name}: {len(trial.commands())} commands, {read}")
        print(*(f"      {assertion}\n" for assertion in failed), sep="", end="")
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
