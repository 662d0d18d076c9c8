"""The real lm-eval as a source of a study's tasks. The models are scripted.

The tests that need its environment are `live`.
"""

import asyncio
import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from nelcraft.api import compare, compare_study, launch_study, new_study, score
from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import cache_dir
from nelcraft.machine import toolchain
from nelcraft.runner.client import new_session
from nelcraft.runner.endpoint import Endpoint, Pace
from nelcraft.runner.job import JobError
from nelcraft.runner.lm_eval.likelihoods import Scorer
from nelcraft.runner.lm_eval.process import LmEvalError, LmEvalProcess
from nelcraft.tasks.lm_eval import LmEvalOptions, task_named
from tests.support.checkpoints import write_weights
from tests.support.gym_runs import read_lines
from tests.support.harness_programs import OFFLINE, lm_eval_command
from tests.support.lm_eval_tasks import DOCUMENTS, TASKS, Writer, write_tasks
from tests.support.local_studies import codes, edit, launched
from tests.support.logprob_servers import serving

CACHE = cache_dir()


@pytest.fixture(scope="module")
def lm_eval(tmp_path_factory):
    home = {"HOME": str(tmp_path_factory.mktemp("home"))}
    with LmEvalProcess(toolchain.lm_eval, OFFLINE | home, run_model_code=False) as process:
        yield process


def checkpoint(folder):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "max_position_embeddings": 8192}))
    write_weights(folder / "model.safetensors", folder.name)
    return folder


def manifest():
    return json.loads(Path("study/runs/model0/job/artifacts/nelcraft_job.json").read_text())


@pytest.fixture
def serve(monkeypatch, folder, unlinted):
    for name, value in (OFFLINE | {"HF_HOME": str(folder / "hf")}).items():
        monkeypatch.setenv(name, value)
    write_tasks(folder / "mine")
    with ExitStack() as stack:
        yield lambda model: stack.enter_context(serving(model))


def new(serve, benchmarks, *models, **options):
    baseline, *candidates = (f"model{at}={serve(model)}" for at, model in enumerate(models))
    options = {"drift": False, "margin": 5, "include_path": "mine", "here": True, "force": True} | options
    return new_study(benchmarks, baseline=baseline, candidates=candidates, **options)


def figures(benchmark, model="model0"):
    file = Path("study/runs", model, "job/artifacts", benchmark, "rollouts_aggregate_metrics.json")
    return json.loads(file.read_text())[0]["agent_metrics"]


@pytest.mark.live
def test_prompts_and_scores_are_those_of_lm_eval_itself(serve):
    ours, theirs = Writer(), Writer()
    older = Writer(lists_only_likeliest=True)
    report = new(serve, "made_up", ours, Writer(noise=1), older, stop_early=False, context=200)
    assert {row.name: row.tasks for row in report.plan.benchmarks} == dict.fromkeys(TASKS, DOCUMENTS)
    launch_study("study.yaml")
    for published in compare_study("study.yaml").settings.values():
        assert published.keys() >= {"version", "examples", "apply_chat_template", "lm-eval's version"}
    arguments = f"model=acme,base_url={serve(theirs)}/completions,tokenizer_backend=remote,max_length=200"
    command = ["--model=local-completions", "--model_args", arguments, "--tasks=made_up", "--include_path=mine"]
    subprocess.run([*lm_eval_command(), *command, "--output_path=theirs"], check=True, capture_output=True)

    assert sorted(ours.written) == sorted(theirs.written)
    # A question whose choices are letters takes one request, which the server does not record.
    sent, expected = ({bytes(each) for each in model.prompts} for model in (ours, theirs))
    assert sent == {each for each in expected if not each.startswith(b"Letter")}
    stated = json.loads(next(Path("theirs").rglob("results*.json")).read_text())["results"]
    rows = {row.name: row for row in compare_study("study.yaml").candidates[0].benchmarks}
    # The model never writes the end of `ends`, so its accuracy could not show a loss.
    scored_by = {"sums": "exact_match,number", "prose": "bits_per_byte,none", "ends": "perplexity,none"}
    for name in TASKS:
        wanted = {figure: value for figure, value in stated[name].items() if "," in figure and "stderr" not in figure}
        assert figures(name) == pytest.approx(wanted) == figures(name, "model2")
        assert rows[name].baseline.value == pytest.approx(wanted[scored_by.get(name, "acc,none")])
    assert 0 < rows["sums"].baseline.value < 1
    by_words = score("study/runs/model0/job/artifacts/prose", metric="word_perplexity")
    assert by_words.score.value == pytest.approx(stated["prose"]["word_perplexity,none"])
    recorded = {each["name"]: each["settings"]["verifier"] for each in manifest()["benchmarks"]}["sums"]
    assert (recorded["version"], recorded["examples"], recorded.get("apply_chat_template")) == ("7", 2, None)


@pytest.mark.live
def test_a_bad_model_fails_early_and_no_reply_is_paid_for_twice(serve, folder):
    write_tasks(folder / "mine", 300)
    baseline, bad = Writer(), Writer(loses=80)
    new(serve, "lm-eval:sums", baseline, bad, num_fewshot=0, concurrency=2, repeats=3)
    result = launched()
    assert (result.verdict, result.stopped_early) == ("FAIL", True)
    assert len(bad.written) <= 150
    assert bad.written[0][0].count("Q:") == 1

    # The task's data is an input of the study, and only its new documents are asked.
    edit("stop_early: true", "stop_early: false")
    write_tasks(folder / "mine", 310)
    assert launched().tasks.paired == 310
    assert len(set(baseline.written)) == 310
    assert len(baseline.written) <= 310 + 2

    # Its folder alone is a baseline, and hands down how the prompts were written.
    good = Writer()
    models = {"baseline": "study/runs/model0/job", "candidates": [f"good={serve(good)}"]}
    new_study([], "other.yaml", **models, margin=5, include_path="mine", here=True)
    assert launched("other.yaml").verdict == "PASS"
    assert set(good.written) <= set(baseline.written)


@pytest.mark.live
def test_nan_is_no_guess_and_no_low_perplexity(serve):
    (Path("mine") / "both.yaml").write_text("{group: both, task: [trees, prose]}")
    # One request at a time keeps both benchmarks level. Either could end the study alone if the other lagged.
    new(serve, "both", Writer(), Writer(gives_nan=True), stop_early=True, concurrency=1)
    result = launched()
    rows = {row.name: row for row in result.benchmarks}
    assert rows["trees"].candidate.value == 0
    assert (result.verdict, rows["prose"].verdict) == ("FAIL", "FAIL")
    swapped = compare(*(f"study/runs/model{at}/job/artifacts/prose" for at in (1, 0)), margin=5)
    assert swapped.candidates[0].verdict == "INVALID"


@pytest.mark.live
def test_a_group_with_a_figure_is_one_benchmark_and_the_server_writes_the_chats(serve):
    mean = {"metric": "acc", "aggregation": "mean", "weight_by_size": False}
    group = {"group": "both", "task": ["trees", {"task": "letters", "gen_prefix": "It is"}]}
    Path("mine/both.yaml").write_text(json.dumps(group | {"aggregate_metric_list": [mean]}))
    vllm, sglang = Writer(), Writer(owned_by="sglang", noise=0.01)
    report = new(serve, ["both", "sums"], vllm, sglang, apply_chat_template=True, limit=9, stop_early=False)
    assert {row.name: row.tasks for row in report.plan.benchmarks} == {"both": 18, "sums": 9}
    result = launched()
    rows = {row.name: row for row in result.benchmarks}
    assert rows["both"].baseline.value == pytest.approx(figures("both")["acc,none"])
    assert b"<user>Tree 0: <assistant>\nash" in map(bytes, vllm.prompts)
    assert b"<user>Letter ash0<assistant>It isA" in map(bytes, sglang.prompts)
    assert all(prompt.count("<assistant>") == 3 and "<system>Add" in prompt for prompt, _, _ in vllm.written)
    assert "partial-data-set" in codes(result)


@pytest.mark.parametrize(
    ("model", "said"),
    [(Writer(ignores_request=True), "ignored `prompt_logprobs`"), (Writer(shift=9), "gives logits")],
)
def test_a_server_without_log_probabilities_ends_the_job_with_the_cause(model, said):
    async def attempt(url):
        async with new_session() as session:
            endpoint = Endpoint(session, f"{url}/chat/completions", "acme", None, Pace())
            return await Scorer(None, {}).attempt("key", [{"prompt": "One", "continuation": " two"}], endpoint)

    with serving(model) as url, pytest.raises(JobError, match=said):
        asyncio.run(attempt(url))


@pytest.mark.live
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"unsafe_code": True}, "--run-model-code"),
        ({"dataset_path": "nobody/nothing"}, "its data set nobody/nothing could not be loaded"),
        ({"metric_list": [{"metric": "bleu"}]}, "computed over all its documents at once"),
        ({"task": "other"}, "no such task, and the YAML files in"),
    ],
)
def test_a_task_that_cannot_run_is_refused_before_anything_is_written(lm_eval, folder, change, said):
    file = write_tasks(folder / "mine") / "sums.yaml"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    options = {"folders_by_name": {}, "homes": [str(folder)], "output": str(folder), "run_model_code": False}
    with pytest.raises(LmEvalError, match=said):
        lm_eval.ask("export", None, recipe={"task": "sums"}, include=str(file.parent), **options)


@pytest.mark.live
def test_a_task_file_carries_the_users_functions_and_nothing_else_of_their_folder(lm_eval, folder):
    mine = write_tasks(folder / "mine")
    (mine / "helpers.py").write_text(
        "def grade(doc, results):\n    return {'long': float(len(results[0]) > doc['a'])}\n"
    )
    (mine / "secrets.yaml").write_text("key: not-for-the-cluster")
    own = "include: sums.yaml\ntask: own\nprocess_results: !function helpers.grade\n"
    (mine / "own.yaml").write_text(own + "metric_list: [{metric: long, aggregation: mean, higher_is_better: true}]")
    options = {"folders_by_name": {}, "homes": [str(folder)], "output": str(folder), "run_model_code": False}
    (file,) = lm_eval.ask("export", None, recipe={"task": "own"}, include=str(mine), **options)["files"]
    assert sorted(read_lines(Path(file))[0]["grader"]["files"]) == ["helpers.py", "own.yaml", "sums.yaml"]
    assert not (mine / "__pycache__").exists()
    shutil.rmtree(mine)
    graded = lm_eval.ask("grade", 60, file=file, task="own", document={"a": 2}, replies=[["is 123"]])
    assert graded["values"] == {"long,number": 1, "long,whole": 1}


@pytest.mark.live
def test_two_model_files_and_a_margin_are_a_study(folder, monkeypatch, vllm):
    Path("site.yaml").unlink()
    monkeypatch.setenv("NELCRAFT_CACHE", str(CACHE))
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    models = [checkpoint(folder / name) for name in ("loses-0", "loses-1")]
    report = new_study(baseline=models[0], candidates=models[1:], margin=2)
    assert [(row.name, row.tasks) for row in report.plan.benchmarks] == [
        ("arc_easy", 2376),
        ("gsm8k", 1319),
        ("squad_completion", 2984),
    ]
    assert report.plan.pass_chance > 0.8
    assert any("the set `default`" in note for note in report.notes)
    assert not report.variables
    with pytest.raises(NelcraftError, match="allenai/ai2_arc could not be loaded"):
        launch_study("study.yaml")
    assert not vllm()


@pytest.mark.parametrize(
    ("benchmarks", "options", "said"),
    [
        ("lm-eval:arc_eazy", {}, "did you mean `arc_easy`"),
        ("hellaswagg", {}, "did you mean `hellaswag`"),
        ("gpqa", {"num_fewshot": 5}, "--num-fewshot: applies only to lm-eval's tasks"),
        ("gpqa", {"apply_chat_template": False}, "--no-apply-chat-template: applies only to lm-eval's tasks"),
    ],
)
def test_a_mistake_in_a_name_or_an_option_needs_no_lm_eval(monkeypatch, benchmarks, options, said):
    monkeypatch.setattr(toolchain, "lm_eval", None)
    with pytest.raises(NelcraftError, match=said):
        new_study(
            benchmarks,
            baseline="a=http://127.0.0.1:9/v1",
            candidates=["b=http://127.0.0.1:8/v1"],
            margin=2,
            here=True,
            **options,
        )


def test_a_name_that_gym_also_has_needs_the_prefix():
    names = ["gsm8k", "lm-eval:gsm8k", "piqa", "boolq", "gpqa"]
    assert [task_named(name, LmEvalOptions()) for name in names] == [None, "gsm8k", "piqa", "boolq", None]
