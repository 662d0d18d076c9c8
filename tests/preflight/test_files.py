"""Mounts, checkpoint, output, sandbox image and references, on this machine."""

import json
import runpy

import pytest
import yaml

from nelcraft.launcher.preflight.gdpval import BOOKKEEPING
from tests.support.pinned import gym_source


@pytest.fixture
def checkpoint(desk):
    # A name that a shell would take apart.
    folder = desk.root / "my model's `id`"
    folder.mkdir()
    shards = {"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(shards))
    for name in ("config.json", "m-1.safetensors", "m-2.safetensors"):
        (folder / name).write_text("{}")
    deployment = {"checkpoint_path": str(folder), "served_model_name": "m", "image": str(desk.root / "vllm.sqsh")}
    desk.write(defaults=[{"execution": "local"}, {"deployment": "vllm"}, "_self_"], deployment=deployment, target={})
    return folder


def test_a_whole_checkpoint_passes_and_its_server_is_not_called(desk, checkpoint):
    assert (desk.probe("checkpoint").status, desk.probe("policy").status) == ("passed", "skipped")


@pytest.mark.parametrize("lost", ["config.json", "m-2.safetensors"])
def test_a_checkpoint_that_lacks_a_file(desk, checkpoint, lost):
    (checkpoint / lost).unlink()
    probe = desk.probe("checkpoint")
    assert (probe.status, lost in probe.message) == ("failed", True)


def test_a_snapshot_whose_links_would_break_in_the_container(desk, checkpoint):
    (checkpoint / "m-1.safetensors").rename(desk.root / "blob")
    (checkpoint / "m-1.safetensors").symlink_to("../blob")
    assert "link out of the folder" in desk.probe("checkpoint", here=False).message
    assert desk.probe("checkpoint", here=True).status == "passed"


def test_an_image_file_must_be_there(desk, checkpoint):
    assert desk.probe("image", here=False).status == "failed"
    (desk.root / "vllm.sqsh").write_text("hsqs")
    assert desk.probe("image", here=False).status == "passed"


def test_each_mount_is_probed(desk):
    (desk.root / "file").touch()
    mounts = {str(desk.root / name): f"/{name}" for name in ("sandbox", "absent", "file", "cache")}
    desk.write(execution={"output_dir": str(desk.root), "mounts": {"evaluation": mounts}})
    assert [probe.status for probe in desk.probes("mount").values()] == ["failed", "passed", "failed", "passed"]
    assert desk.probes("mount", here=False)[str(desk.root / "cache")].status == "failed"


def test_the_output_folder_is_tried_and_not_made(desk):
    before = {*desk.write().root.rglob("*")}
    assert desk.probe("output").status == "passed"
    assert {*desk.root.rglob("*")} == before
    (desk.root / "output").touch()
    assert desk.probe("output").status == "failed"


def test_a_junk_sandbox_image_fails_with_the_command_to_build_one(desk):
    desk.new()
    (desk.root / "sandbox" / yaml.safe_load(desk.config.read_text())["gdpval"]["sandbox_image"]).write_text("junk")
    probe = desk.probe("sandbox")
    assert probe.status == "failed"
    assert "not a SIF image" in probe.message
    assert "nelcraft sif-script | bash" in probe.message


def deliverables(folder, tasks, repeat="repeat_0"):
    for task in tasks:
        (folder / f"task_{task}" / repeat).mkdir(parents=True)
        (folder / f"task_{task}" / repeat / "finish_params.json").write_text("null")
        (folder / f"task_{task}" / repeat / "my report.md").write_text("work")
    return folder


def with_references(desk, **tasks):
    folders = {name: deliverables(desk.root / name, ids) for name, ids in tasks.items()}
    entries = {name: {"deliverables": str(folder), "elo": 1000, "source": "test"} for name, folder in folders.items()}
    (desk.root / "references.yaml").write_text(yaml.safe_dump({"references": entries}))
    return desk.new("--references", "references.yaml")


def test_each_reference_must_cover_the_published_tasks(desk):
    with_references(desk, whole=range(220), short=range(220))
    (desk.root / "short" / "task_7" / "repeat_0" / "finish_params.json").unlink()
    probes = desk.probes("reference")
    assert probes["whole"].status == "passed"
    assert "covers 219 of 220 tasks (not 7)" in probes["short"].message


def test_references_that_agree_on_too_few_tasks(desk):
    assert "covers 3 of 220" in with_references(desk, only=range(3)).probe("reference").message


def test_references_are_held_against_a_task_file(desk):
    with_references(desk, first="ab", second="ac")
    deliverables(desk.root / "second", "d", repeat=".")
    lines = [json.dumps({"task_id": task, "prompt": "Write."}) for task in "acd"]
    (desk.root / "sandbox" / "tasks.jsonl").write_text("\n".join(lines))
    given = desk.probes("reference", tasks="sandbox/tasks.jsonl")
    assert "(not c, d)" in given["first"].message
    assert given["second"].status == "passed"
    assert (
        desk.edit('GDPVAL_TASKS_FILE: "lit:"', "GDPVAL_TASKS_FILE: lit:/sandbox/tasks.jsonl").probes("reference")
        == given
    )


def test_a_reference_that_was_copied_without_its_deliverables(desk):
    with_references(desk, stripped=range(220), sparse=range(220))
    for file in [*desk.root.glob("stripped/*/*/*.md"), *desk.root.glob("sparse/task_1?/*/*.md")]:
        (file.parent / "reference_files").mkdir()
        file.rename(file.parent / "reference_files" / "input.md")
        (file.parent / "history.json").write_text("[]")
        (file.parents[1] / "repeat_0_verify_response.json").write_text("{}")
    probes = desk.probes("reference")
    assert (probes["stripped"].status, probes["sparse"].status) == ("failed", "passed")
    assert "no deliverable" in probes["stripped"].message
    assert "10 tasks delivered no file" in probes["sparse"].message


def test_the_files_that_are_no_deliverables_are_gyms_own():
    ignored = runpy.run_path(gym_source() / "nemo_gym" / "deliverables.py")["IGNORE_FILES"]
    assert ignored == BOOKKEEPING | {"reference_files"}


def test_a_reference_with_a_broken_link(desk):
    with_references(desk, only="a")
    (desk.root / "only" / "task_a" / "repeat_0" / "memo.docx").symlink_to("/nowhere/memo.docx")
    assert "broken link" in desk.probe("reference").message


def test_judging_again_probes_the_deliverables_and_neither_policy_nor_sandbox(desk):
    desk.new("--rejudge", deliverables(desk.root / "old", range(220)))
    assert [desk.probe(name).status for name in ("deliverables", "policy", "sandbox")] == [
        "passed",
        "skipped",
        "skipped",
    ]
