"""nelcraft installed outside the checkout, in an empty project."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from nelcraft.base.locations import cache_dir
from tests.support.command import REPOSITORY
from tests.support.configs import SERVED, SITE
from tests.support.exports import FORMATS, export
from tests.support.harness_programs import OFFLINE
from tests.support.lm_eval_tasks import Writer, write_tasks
from tests.support.logprob_servers import serving
from tests.support.packaging import build_wheel, install_into


@pytest.fixture
def repository(tmp_path):
    """A repository of the working tree's package files, with a key that git ignores."""
    source = tmp_path / "source"
    for folder in ("src", ".agents"):
        shutil.copytree(REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / file, source)
    (source / ".agents/skills/evaluation/recipes/.env").write_text("JUDGE_API_KEY=made-up")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Release"]):
        subprocess.run([*git, *words], check=True)
    return source


def test_the_wheel_ships_the_skill_and_no_ignored_file(tmp_path, repository):
    names = zipfile.ZipFile(build_wheel(tmp_path, repository)).namelist()
    assert "nelcraft/agents/skills/evaluation/SKILL.md" in names
    assert [name for name in names if name.endswith("/.env")] == []


@pytest.mark.live
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_commands_and_the_skill_work_without_a_checkout(tmp_path, repository, origin):
    requirement = build_wheel(tmp_path, repository) if origin == "wheel" else f"git+file://{repository}"
    program = install_into(tmp_path / "venv", requirement, sys.executable)
    shutil.rmtree(repository)
    project = tmp_path / "project"
    project.mkdir()
    environment = os.environ | OFFLINE | {"HOME": str(tmp_path), "NELCRAFT_CACHE": str(cache_dir())}
    # The first would run the checkout after all, and with the second each command compiles everything again.
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        environment.pop(name, None)

    def run(*words):
        done = subprocess.run([program, *words], cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("install")
    run("lint", "--template", "--strict", ".claude/skills/evaluation/")
    record = json.loads((project / ".agents/skills/evaluation/.nelcraft-install.json").read_text())
    assert str(requirement) in record["source"]
    run("new", "gdpval", "--site", SITE, *SERVED)
    run("lint", "--strict", "gdpval.yaml")
    assert "dry run passed" in run("launch", "--dry-run", "gdpval.yaml")
    assert "0.7000" in run("score", REPOSITORY / "examples/rehearsals/baseline")
    assert run("sif-script").startswith("#!")

    run("diff", export(project / "original"), export(project / "int8", next(iter(FORMATS))))
    write_tasks(project / "mine", 4)
    (project / "own.csv").write_text("question,answer\nReady?,OK\nWell?,OK\n")
    with serving(Writer()) as baseline, serving(Writer(loses=0)) as candidate:
        models = ["--baseline", f"a={baseline}", "--candidate", f"b={candidate}", "--margin", "5", "--no-drift"]
        run("new", "study", "sums", "--include-path", "mine", "--tasks", "own.csv", *models)
        report = json.loads(run("launch", "study.yaml", "--format", "json"))
    done = [{row["name"]: row["done"] for row in model["jobs"][0]["benchmarks"]} for model in report["models"]]
    assert done == [{"sums": 4, "own": 2}] * 2
