"""Models whose files this machine cannot hash: those on Hugging Face, and those that only the cluster can read."""

import os
from pathlib import Path

from nelcraft.api import new_study
from nelcraft.base.progress import silent
from nelcraft.checkpoints import model_files
from nelcraft.config.yaml_file import load_yaml
from nelcraft.study import identity
from nelcraft.study.workspace import open_study
from tests.support import checkpoints
from tests.support.local_studies import edit


def new(baseline, candidate):
    new_study(baseline=baseline, candidates=[candidate], tasks="quiz.csv", margin=0.05, gpus=1)


def test_a_hub_id_keeps_the_revision_that_the_study_first_found(monkeypatch, unlinted, folder):
    snapshots = [checkpoints.folder(folder / "snapshots" / ("a" * 40))]
    monkeypatch.setattr(model_files, "_download", lambda _, name: next(snapshots[-1].glob(name), None))

    def flags(name):
        open_study("study.yaml", silent)
        return load_yaml(Path(f"study/configs/{name}.yaml"))["deployment"]["extra_args"]

    new("old=acme/model", "new=acme/model-fp8")
    snapshots.append(checkpoints.folder(folder / "snapshots" / ("b" * 40)))
    edit("temperature: 1.0", "temperature: 0.5")
    assert f"--revision {'a' * 40}" in flags("new")
    edit("acme/model-fp8", "acme/model-int8")
    assert (f"--revision {'a' * 40}" in flags("old"), f"--revision {'b' * 40}" in flags("new")) == (True, True)


def test_weights_that_only_the_cluster_can_read_are_known_by_their_size_and_time(monkeypatch, cluster, folder):
    monkeypatch.setattr(identity, "content_hash", lambda *_: "")
    monkeypatch.setattr("nelcraft.study.workspace.weight_bytes", lambda *_: None)
    new(*(str(checkpoints.folder(folder / name)) for name in ("bf16", "fp8")))

    def jobs():
        """Each job's key in the record, and the folders that it mounts."""
        workspace = open_study("study.yaml", silent)
        with workspace.locked(silent):
            workspace.note_stamps(workspace.place(lambda: {"USER": "me"}, silent).list_weights)
        found = open_study("study.yaml", silent).jobs
        return [(job.key, list(load_yaml(job.file)["execution"]["mounts"]["evaluation"])) for job in found]

    baseline, candidate = jobs()
    assert jobs() == [baseline, candidate]
    size = (folder / "fp8" / "model.safetensors").stat().st_size
    assert (opened := open_study("study.yaml", silent)).size_of(opened.study.candidates[0]) == size
    os.utime(folder / "fp8" / "model.safetensors", (1, 1))
    same, (key, mounts) = jobs()
    assert (same, key != candidate[0], mounts != candidate[1]) == (baseline, True, True)
