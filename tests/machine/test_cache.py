import subprocess
import sys

import pytest

from tests.support.command import nelcraft_json

INSTALL = """
from nelcraft.machine.environments import cached

def build(folder):
    folder.mkdir()
    (folder / "program").write_bytes(bytes(50_000))

print(cached("tool", ["1.0"], build).name, flush=True)
input()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_removed_only_when_asked_and_once_no_command_uses_it(cache):
    with subprocess.Popen([sys.executable, "-c", INSTALL], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        name = user.stdout.readline().decode().strip()
        assert nelcraft_json("cache", "--clear")[0] == 2
        user.communicate(b"\n")
    (entry,) = nelcraft_json("cache")[1]["entries"]
    assert (entry["name"], entry["kept_as"]) == (name, None)
    assert entry["size_bytes"] >= 50_000
    assert (cache / name / "program").exists()
    assert nelcraft_json("cache", "--clear")[0] == 0
    assert not list(cache.glob("tool*"))


def test_clearing_keeps_whatever_cannot_be_installed_again(cache):
    kept = [
        *("runs/20260301-0123456789ab/job/rollouts.jsonl", "jobs/gym-0.7.0-data/test_data.h5", "jobs/huggingface/a"),
        *("thesis.txt", "photos-0123456789ab/cat.jpg", "jobs/offer.txt", "poetry/a", "poetry.lock"),
        *("../elsewhere/.ready", "linked-0123456789ab.lock"),
    ]
    removed = ["jobs/gym-x86_64-0123456789ab/.ready", "jobs/gym-x86_64-0123456789ab.lock", "jobs/uv/CACHEDIR.TAG"]
    for name in (*kept, *removed):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).touch()
    (cache / "linked-0123456789ab").symlink_to(cache.parent / "elsewhere")
    assert nelcraft_json("cache", "--clear")[0] == 0
    assert [name for name in (*kept, *removed) if (cache / name).exists()] == kept


def test_a_cache_that_does_not_exist_is_empty(cache):
    assert nelcraft_json("cache", "--clear")[1]["entries"] == []
    assert not cache.exists()
