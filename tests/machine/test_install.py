import json
import shutil

import pytest

from nelcraft.base.locations import SKILL
from nelcraft.machine import skill as installer
from tests.support.command import nelcraft, nelcraft_json

SHARED, CLAUDE = ".agents/skills/evaluation", ".claude/skills/evaluation"


@pytest.fixture
def shipped(tmp_path_factory, monkeypatch):
    """A copy of the skill that a test can change, as a later release would."""
    copy = shutil.copytree(SKILL, tmp_path_factory.mktemp("release") / SKILL.name)
    monkeypatch.setattr(installer, "SKILL", copy)
    return copy


def test_all_three_agents_find_the_skill(tmp_path):
    assert nelcraft("install", tmp_path).exit_code == 0
    for folder in (SHARED, CLAUDE):
        assert (tmp_path / folder / "SKILL.md").read_text() == (SKILL / "SKILL.md").read_text()
    assert not (tmp_path / CLAUDE).readlink().is_absolute()
    assert not (tmp_path / SHARED / "evals").exists()
    assert json.loads((tmp_path / SHARED / installer.RECORD).read_text())["source"].startswith("file://")


def test_the_users_home_can_hold_it(tmp_path):
    assert nelcraft("install", "--user", env={"HOME": str(tmp_path)}).exit_code == 0
    assert (tmp_path / CLAUDE / "SKILL.md").exists()


def test_a_second_install_changes_nothing(tmp_path):
    nelcraft("install", tmp_path)
    page = tmp_path / SHARED / "SKILL.md"
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    status, report = nelcraft_json("install", tmp_path)
    assert (status, report["written"], report["removed"], report["kept"]) == (0, [], [], [])


def test_an_update_replaces_its_own_files_and_keeps_the_users(tmp_path, shipped):
    (shipped / "references/old.md").write_text("old")
    nelcraft("install", tmp_path)
    (tmp_path / SHARED / "recipes/env.example").write_text("edited")
    (tmp_path / SHARED / "references/ours.md").write_text("added")
    (shipped / "references/old.md").unlink()
    for name in ("SKILL.md", "recipes/env.example"):
        (shipped / name).write_text("newer")

    _, report = nelcraft_json("install", tmp_path)
    assert (report["written"], report["removed"]) == (["SKILL.md"], ["references/old.md"])
    for _ in range(2):
        assert report["kept"] == ["recipes/env.example"]
        _, report = nelcraft_json("install", tmp_path)
    contents = [
        (tmp_path / SHARED / name).read_text() for name in ("SKILL.md", "recipes/env.example", "references/ours.md")
    ]
    assert contents == ["newer", "edited", "added"]


@pytest.mark.parametrize("folder", [SHARED, CLAUDE])
def test_another_skill_of_the_same_name_is_left_alone(tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "SKILL.md").write_text("theirs")
    result = nelcraft("install", tmp_path)
    assert result.exit_code == 2
    assert "another skill" in result.stderr
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["theirs"]


def test_a_record_cannot_point_outside_the_skill(tmp_path):
    nelcraft("install", tmp_path)
    record = tmp_path / SHARED / installer.RECORD
    stored = json.loads(record.read_text())
    shutil.copy(tmp_path / SHARED / "SKILL.md", tmp_path / "notes.md")
    stored["files"]["../../../notes.md"] = stored["files"]["SKILL.md"]
    record.write_text(json.dumps(stored))
    assert nelcraft("install", tmp_path).exit_code == 0
    assert (tmp_path / "notes.md").exists()
