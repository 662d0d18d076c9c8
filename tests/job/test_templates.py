"""The templates against their sources, and the catalog against the pinned Gym."""

import ast
import os

import pytest

from job_scripts.gym_job import resume, roles
from nelcraft import pins
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL
from nelcraft.catalog.gym_index import gym_index
from nelcraft.config.yaml_file import load_yaml
from nelcraft.execute import launcher
from nelcraft.execute.rehearsal.stage import JobPins
from nelcraft.locations import PACKAGE
from nelcraft.progress import silent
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
    assert len(scripts) > 10
    assert [name for name in scripts if statements(files[name]) != statements((SCRIPTS / name).read_text())] == []


def test_a_config_with_every_benchmark_leaves_room_in_the_launchers_one_argument(tmp_path):
    config = new_gym(tmp_path, "all", "tau3-banking", "mrcr", "--run-model-code", *SERVED)
    job = launcher.describe_job(config, [], os.environ | {"USER": "someone"}, silent)
    assert len(job.command.encode()) < 128 * 1024 - 6000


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


@pytest.mark.parametrize(
    ("change", "refused"),
    [
        ({"limit": None}, []),
        ({"limit": 8, "versions": {"nemo-gym": "1", "python": "3.13.99"}}, []),
        ({"limit": 2}, ["limit"]),
        ({"versions": {"nemo-gym": "2"}}, ["nemo-gym"]),
        ({"sampling": {"temperature": 0}}, ["sampling"]),
        ({"benchmarks": [{"digest": "b"}]}, ["benchmarks"]),
    ],
)
def test_a_resume_may_only_run_more_tasks(change, refused):
    old = {"limit": 4, "versions": {"nemo-gym": "1"}, "sampling": {"temperature": 1}, "benchmarks": [{"digest": "a"}]}
    assert resume.changed_settings(old, old | change) == refused


def test_an_old_config_keeps_its_pins_when_ours_move(monkeypatch):
    for name in ("GYM", "JOB_PYTHON", "APPTAINER"):
        monkeypatch.setattr(pins, name, "99")
    old = load_yaml(REPOSITORY / "tests/project/released/gdpval-1.yaml")
    found = JobPins.of(old["gdpval"]["packages"], old["evaluation"]["pre_cmd"])
    assert (found.gym, found.python, found.apptainer) == ("0.7.0", ">=3.13.14,<3.14", "1.4.5")
