"""The templates against their sources, and the catalog against the pinned Gym."""

import ast
import os
import subprocess
import sys
import sysconfig

import pytest

from nelcraft.base import pins
from nelcraft.base.locations import PACKAGE, SKILL
from nelcraft.base.progress import silent
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, gym_index
from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher import nel
from nelcraft.launcher.rehearsal.stage import JobPins
from nelcraft.runner.bundle import runner_bundle
from nelcraft.runner.gym import roles
from tests.support.command import REPOSITORY
from tests.support.configs import SERVED, new_gym, resolved
from tests.support.pinned import gym_source
from tools.generate_templates import SCRIPTS, generated_files

ON_GYM = [known for known in CATALOG.values() if known.gym]


def test_the_templates_hold_todays_scripts():
    assert [path.name for path, text in generated_files().items() if path.read_text() != text] == []


def statements(python):
    tree = ast.parse(python)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.dump(tree)


def test_the_python_that_reaches_the_job_is_the_python_that_was_checked(tmp_path):
    files = resolved(new_gym(tmp_path, "gpqa", *SERVED))["job_files"]
    scripts = [name for name in files if name.endswith(".py")]
    assert "gym_job.py" in scripts
    assert [name for name in scripts if statements(files[name]) != statements((SCRIPTS / name).read_text())] == []


def test_a_config_with_every_benchmark_leaves_room_in_the_launchers_one_argument(tmp_path):
    config = new_gym(tmp_path, "all", "tau3-banking", "mrcr", "--run-model-code", *SERVED)
    job = nel.describe_job(config, [], os.environ | {"USER": "someone"}, silent)
    assert len(job.command.encode()) < 64 * 1024


def test_the_index_is_that_of_the_pinned_gym():
    assert f"NeMo Gym {pins.GYM} " in (PACKAGE / "catalog" / "gym_index.toml").read_text()
    folder = gym_source() / "benchmarks"
    paths = [(folder / f"{name}.yaml", folder / name / "config.yaml") for name in gym_index().benchmarks]
    assert len(paths) > 150
    assert all(any(path.exists() for path in either) for either in paths)


@pytest.mark.parametrize("known", [known for known in ON_GYM if known.name != GDPVAL], ids=lambda known: known.name)
def test_the_catalog_agrees_with_gyms_config(known):
    gym, name = known.gym, known.gym.name.removesuffix("/config")
    config = gym_index().benchmarks[name]
    assert (gym.repeats, gym.runs_code) == (config.repeats, config.runs_code)
    assert config.second_models == ((gym.second_model,) if gym.second_model else ())
    folder = gym_source() / "benchmarks"
    path = folder / f"{name}.yaml" if (folder / f"{name}.yaml").exists() else folder / name / "config.yaml"
    assert gym.agent in load_yaml(path)


def model(name):
    return {"type": "responses_api_models", "name": name}


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        ({"model_server": model("policy_model")}, []),
        ({"judge_model_server": model("policy_model")}, ["judge"]),
        ({"judge_model_server": model("policy_model"), "should_use_judge": False}, []),
        ({"user_model_server": model("policy_model")}, ["user"]),
        ({"panel": [{"model_server": model("someone_else")}]}, ["judge"]),
    ],
)
def test_a_judge_or_user_is_found_even_where_gym_names_the_policy(settings, found):
    config = {"server": {"resources_servers": {"any": {"entrypoint": "app.py", **settings}}}}
    assert [role for role, _ in roles.second_models(config)] == found


def test_this_machine_and_a_config_install_the_same_packages():
    packages = load_yaml(SKILL / "recipes/examples/gym.yaml")["gym"]["packages"].split()
    assert set(packages) == {*pins.GYM_PACKAGES.split(), f"nemo-evaluator=={pins.EVALUATOR}"}


def test_the_copied_runner_needs_nothing_else_of_nelcraft(tmp_path):
    name, content = runner_bundle()
    (tmp_path / name).write_bytes(content)
    paths = os.pathsep.join([str(tmp_path / name), sysconfig.get_path("purelib")])
    script = "import nelcraft.runner.__main__ as m, nelcraft.runner.attempts as a; print(m.__file__, a._wordings())"
    # A job may start in a folder that has keys, which its messages must not show.
    (tmp_path / ".env").write_text("JUDGE_API_KEY=k3y-of-the-judge-0042\n")
    script += "; from nelcraft.base.redaction import redact; assert '0042' not in redact('k3y-of-the-judge-0042')"
    # -S leaves out the link to this checkout.
    done = subprocess.run(
        [sys.executable, "-S", "-c", script], env={"PYTHONPATH": paths}, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stderr, name in done.stdout) == ("", True)


def test_an_old_config_keeps_its_pins_when_ours_move(monkeypatch):
    for name in ("GYM", "JOB_PYTHON", "APPTAINER"):
        monkeypatch.setattr(pins, name, "99")
    old = load_yaml(REPOSITORY / "tests/project/released/gdpval-1.yaml")
    found = JobPins.of(old["gdpval"]["packages"], old["evaluation"]["pre_cmd"])
    assert (found.gym, found.python, found.apptainer) == ("0.7.0", ">=3.13.14,<3.14", "1.4.5")
