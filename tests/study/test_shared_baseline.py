"""A colleague has a copy of a baseline's samples, and neither its weights nor anything else of its study."""

import shutil
from pathlib import Path

import pytest

from nelcraft.api import compare_study, launch_study, new_study
from nelcraft.base.errors import NelcraftError
from tests.support import checkpoints
from tests.support.command import nelcraft
from tests.support.local_studies import BAD, BASE, GOOD, codes, edit, launched, new, study
from tests.support.quiz_models import write_questions


def send(monkeypatch, *paths):
    """Copies these to another folder, goes there, and deletes all else."""
    home = Path.cwd()
    (elsewhere := home / "elsewhere").mkdir()
    for path in map(Path, paths):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, elsewhere / path.name)
    for path in (Path("study"), Path(BASE)):
        shutil.rmtree(path, ignore_errors=True)
    for name in ("quiz.csv", "site.yaml", "study.yaml"):
        Path(name).unlink()
    monkeypatch.chdir(elsewhere)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("sent", [("study.yaml", "study"), ("study",), (f"study/runs/{BASE}",)])
def test_a_copy_is_enough_and_is_not_changed(models, monkeypatch, sent):
    first = study(models, BAD, top_p=0.8, top_k=20, system_prompt="Be brief.", concurrency=4)
    send(monkeypatch, *sent)
    before, asked = contents(Path(sent[-1]).name), len(models.questions(BASE))
    new(models, BAD, baseline=f"first={Path(sent[0]).name}", tasks=None, concurrency=4, output="mine.yaml")
    result = launched("mine.yaml")
    assert (result.verdict, result.delta, result.stopped_early) == ("FAIL", first.delta, True)
    assert (contents(Path(sent[-1]).name), len(models.questions(BASE))) == (before, asked)


def test_every_reason_why_it_does_not_fit_is_named_before_anything_runs(models):
    study(models, BAD, top_p=0.8, max_output_tokens=9, concurrency=4)
    edit("What follows 7?,8", "What follows 7?,9", "quiz.csv")
    with pytest.raises(NelcraftError) as refusal:
        new(models, GOOD, baseline="first=study", top_p=0.5, max_output_tokens=20, seed=1, output="mine.yaml")
    for reason in (
        "its top_p is 0.8, and the study's is 0.5",
        "its limit on output tokens is 9, and the study's is 20",
        "its seed, 42, and the study's seed is 1",
        "only the study has 1 task of quiz with this prompt and answer, such as `What follows 7?`",
    ):
        assert str(refusal.value).count(reason) == 1
    with pytest.raises(NelcraftError, match="the study needs every task, but the baseline stopped after"):
        new(models, GOOD, baseline="first=study", stop_early=False, output="mine.yaml")
    Path("study").rename("moved")
    with pytest.raises(NelcraftError, match="keeps its samples in the folder study/"):
        new(models, GOOD, baseline="first=study.yaml", output="mine.yaml")


def test_a_baseline_that_stopped_early_gives_no_pass_and_goes_on_with_its_weights(vllm, monkeypatch):
    def asked_of(model):
        return [entry["number"] for entry in vllm() if entry["model"] == model and "number" in entry]

    write_questions(Path("quiz.csv"), 160)
    for name in (BASE, GOOD):
        checkpoints.write_weights(checkpoints.folder(Path(name)) / "model.safetensors", "\0" * 300_000 + name)
    options = {"candidates": [GOOD], "margin": 0.02, "here": True, "drift": False, "concurrency": 2}
    new_study(baseline=BASE, tasks="quiz.csv", **options)
    launch_study("study.yaml", canary=2)
    shutil.copytree(BASE, "weights")
    send(monkeypatch, "study", GOOD)
    new_study(baseline="study", output="mine.yaml", **options)
    stopped = nelcraft("launch", "mine.yaml")
    assert (stopped.exit_code, "stopped after 40 of 160 tasks of quiz" in stopped.stdout) == (3, True)
    result = compare_study("mine.yaml").candidates[0]
    assert (result.verdict, "short-baseline" in codes(result), len(asked_of(GOOD)) < 40 + 85) == (
        "INCONCLUSIVE",
        True,
        True,
    )

    edit("  run: ", f"  model: ./{GOOD}\n  run: ", "mine.yaml")
    with pytest.raises(NelcraftError, match="other weights"):
        launch_study("mine.yaml")
    edit(f"  model: ./{GOOD}\n  run: ", "  model: ../weights\n  run: ", "mine.yaml")
    edit("stop_early: true", "stop_early: false", "mine.yaml")
    assert launched("mine.yaml").tasks.paired == 160
    assert sorted(asked_of(BASE) + asked_of("weights")) == list(range(160))
