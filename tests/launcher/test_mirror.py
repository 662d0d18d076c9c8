"""The real rsync and scripts, through an `ssh` that runs its command on this machine."""

import json
import os
import shutil
import stat

import pytest

from nelcraft.launcher import launched
from nelcraft.launcher.ssh import Login
from tests.support.harness_runs import only_run, tau2_dialogue, write_json, write_tau2

pytestmark = pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")

STEM = "2026-03-01T10:00:00.000001_telecom_llm_agent_acme-kvcache_user_simulator_sim"
KEY = 'made-up-"key"-0123456789'
SAID = 'I typed "api_key": "into the chat".'
SSH = '#!/bin/bash\nwhile [ "$1" != login ] && [ "$1" != me@login ]; do shift; done\nshift\nexec bash -c "$*"\n'


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(launched, "cache_dir", lambda: tmp_path / "cache")
    folder = tmp_path / "the cluster" / "tau2_bench_telecom.0"
    (folder / "artifacts").mkdir(parents=True)
    write_dialogues(folder, [SAID])
    (folder / "artifacts" / f"{STEM}_results.json").write_text("{}")
    return folder


def write_dialogues(job, said):
    arguments = {"api_key": KEY, "extra_headers": {"Authorization": KEY}, "max_completion_tokens": 9}
    path = job / "artifacts" / f"{STEM}.json"
    path.write_text(json.dumps({"info": {"agent_info": {"llm_args": arguments}}, "simulations": said}))
    return path


def copy_of(job, notes=None):
    return launched.mirror(Login("me", "login"), job, ([] if notes is None else notes).append) / "artifacts"


def test_tau2s_dialogues_arrive_without_their_keys(job):
    copy = copy_of(job)
    assert {path.name for path in copy.iterdir()} == {f"{STEM}.keyless.json", f"{STEM}_results.json"}
    text = (copy / f"{STEM}.keyless.json").read_text()
    assert "0123456789" not in text
    assert json.loads(text)["simulations"] == [SAID]
    assert json.loads(text)["info"]["agent_info"]["llm_args"]["max_completion_tokens"] == 9


def test_the_file_with_the_keys_is_made_private_and_the_user_is_told_once(job):
    original, notes = job / "artifacts" / f"{STEM}.json", []
    original.chmod(0o644)
    copy_of(job, notes)
    copy_of(job, notes)
    assert stat.S_IMODE(original.stat().st_mode) == 0o600
    assert sum("API keys" in note for note in notes) == 1


def test_a_copy_with_keys_from_an_earlier_release_is_replaced(job):
    copy = copy_of(job)
    shutil.copy2(job / "artifacts" / f"{STEM}.json", copy)
    assert not any("0123456789" in path.read_text() for path in copy_of(job).iterdir())


def test_the_dialogues_are_fetched_again_only_when_they_change(job):
    keyless = copy_of(job) / f"{STEM}.keyless.json"
    inode = keyless.stat().st_ino
    copy_of(job)
    assert keyless.stat().st_ino == inode
    original = write_dialogues(job, [SAID, "more"])
    copy_of(job)
    assert json.loads(keyless.read_text())["simulations"] == [SAID, "more"]
    original.unlink()
    copy_of(job)
    assert not keyless.exists()


def test_the_copy_has_what_pairing_needs(job):
    shutil.rmtree(job / "artifacts")
    path = write_tau2(job / "artifacts", [tau2_dialogue("a", 0, 1), tau2_dialogue("b", 0, 0)])
    write_json(path.with_name(f"{path.stem}_results.json"), {"metrics": {"pass_at_k": {"1": 0.5}}})
    run = only_run(copy_of(job))
    assert ([sample.score for sample in run.samples], run.stated.value) == ([1, 0], 0.5)
