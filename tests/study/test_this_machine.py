"""How a study runs its models on this machine, with the real runner. `make demo` runs one with real models."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from nelcraft.api import check_study, compare_study, launch_study
from nelcraft.places import this_machine
from tests.support import checkpoints
from tests.support.command import PROGRAM, nelcraft
from tests.support.local_studies import BAD, BASE, GOOD, codes, done, edit, launched, new, served, study
from tests.support.logprob_servers import StandIn
from tests.support.quiz_models import write_questions
from tests.support.scripted_models import error


def starts(log):
    return [entry["model"] for entry in log if "key" in entry]


def test_own_questions_need_no_launcher_and_no_gym(models, monkeypatch, tmp_path):
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "cache"))
    assert study(models, GOOD).verdict == "PASS"
    assert (list(tmp_path.glob("cache/*")), list(Path("study").rglob("*.yaml"))) == ([], [])
    run = check_study("study.yaml").models[0].jobs[0].run
    for words in (["lint"], ["preflight"], ["launch", "--dry-run"], ["check"], ["stop"]):
        assert nelcraft(*words, "study.yaml").exit_code == 0, words
    edit("stop_early: true", "stop_early: false")
    launch_study("study.yaml")
    assert [nelcraft(command, run).exit_code for command in ("score", "check")] == [0, 0]


def test_models_that_take_turns_leave_most_of_the_baseline_unrun(vllm):
    write_questions(Path("quiz.csv"), 640)
    found = done(served(BAD))
    assert (found[BAD][0], found[BASE][1] < 320, found[BAD][1] < 160) == ("FAIL", True, True)
    found = done(served(BAD, GOOD))
    assert (found[GOOD][0], found[BASE][1] < 640) == ("PASS", True)
    assert launch_study("study.yaml").finished
    assert starts(vllm())[:3] == [BASE, BAD, GOOD]
    assert starts(vllm()).count(BAD) == 1


@pytest.mark.parametrize("slow", [BASE, BAD])
def test_a_faster_model_waits_at_the_look_for_the_slower_one(models, slow):
    write_questions(Path("quiz.csv"), 1280)
    models.step_in = lambda asked: time.sleep(0.01 * (asked.model == slow))
    result = study(models, BAD, concurrency=2)
    assert (result.verdict, result.tasks.paired) == ("FAIL", 80)
    assert max(len(models.questions(name)) for name in (BASE, BAD)) <= 161


def test_a_candidate_that_is_refused_is_stopped_and_the_others_go_on(models):
    models.step_in = lambda asked: error(403, "no access") if asked.model == "loses-2" else None
    new(models, "loses-2", GOOD, stop_early=False, concurrency=4)
    report = launch_study("study.yaml")
    assert done(report) == {BASE: (None, 320), "loses-2": (None, 0), GOOD: ("PASS", 320)}
    [problem] = report.problems
    assert ("HTTP 403 (no access)" in problem.message, len(models.questions("loses-2")) < 30) == (True, True)
    models.step_in = lambda asked: None
    assert launched().verdict == "PASS"


def test_a_candidate_without_answers_gets_a_verdict_and_a_baseline_without_them_is_stopped(models):
    models.step_in = lambda asked: "" if asked.model == BAD else None
    assert study(models, BAD, concurrency=4).verdict == "FAIL"
    models.step_in = lambda asked: time.sleep(0.01) or ("" if asked.model == BASE else None)
    new(models, GOOD, seed=7, concurrency=4)
    [problem] = launch_study("study.yaml").problems
    assert problem.message.startswith(f"{BASE}: its first tasks failed: 100% of the responses contain no answer")


def test_a_canary_asks_only_the_first_tasks_and_the_run_keeps_them(models):
    new(models, GOOD, stop_early=False, concurrency=20)
    assert done(launch_study("study.yaml", canary=2)) == {BASE: (None, 40), GOOD: (None, 40)}
    assert (launched().verdict, len(models.asked)) == ("PASS", 640)


def test_drift_of_endpoints_runs_first_and_once_and_its_alarm_stops_nothing(models):
    kinds = {BASE: {}, GOOD: {"adds_begin": False}, "loses-2": {"gives_nan": True}, BAD: {"noise": 0.4}}
    models.scorers = {name: StandIn(models=(name,), **kind) for name, kind in kinds.items()}
    scored_by_then = []
    models.step_in = lambda asked: scored_by_then.append(sum(len(each.prompts) for each in models.scorers.values()))
    study(models, GOOD, "loses-2", BAD, drift=True)
    write_questions(Path("quiz.csv"), 330)
    report = launch_study("study.yaml")
    assert set(scored_by_then) == {10 + 0 + 1 + 8}
    assert (report.finished, report.models[1].drift[:39]) == (True, f"not measured: {GOOD} and {BASE} split")
    assert [(problem.code, problem.severity) for problem in report.problems] == [("drift-alarm", "warning")]
    unknown, broken, measured = compare_study("study.yaml").candidates
    assert (unknown.drift, broken.drift.alarm, "drift-alarm" in codes(broken)) == (None, True, True)
    assert (measured.drift.size, measured.drift.positions, measured.drift.exact) == ("moderate", 512, False)


@pytest.mark.parametrize("parallel", [1, 3])
def test_drift_uses_the_servers_of_the_jobs_and_compare_shows_it(vllm, parallel):
    write_questions(Path("quiz.csv"), 40)
    served(GOOD, BAD, drift=True, parallel=parallel)
    assert sorted(starts(vllm())) == [BASE, GOOD, BAD]
    slight, broken = (each.drift for each in compare_study("study.yaml").candidates)
    assert [(slight.size, slight.alarm), (broken.size, broken.alarm)] == [("small", False), ("broken", True)]
    shown = [nelcraft("compare", "study.yaml").stdout, *map(Path.read_text, Path("study").glob("compare_report.*"))]
    assert [f"{slight.kl_p99:.4f}" in text or repr(slight.kl_p99) in text for text in shown] == [True] * 4


def test_drift_is_measured_again_for_other_weights(vllm):
    write_questions(Path("quiz.csv"), 20)
    served(GOOD, drift=True)
    slight = compare_study("study.yaml").candidates[0].drift
    checkpoints.write_weights(Path(GOOD, "model.safetensors"), "\0" * 300_000 + "loses-3")
    assert compare_study("study.yaml").candidates[0].drift is None
    launch_study("study.yaml")
    assert compare_study("study.yaml").candidates[0].drift.kl.value > 4 * slight.kl.value


def test_drift_loads_a_model_itself_only_if_its_job_is_over(vllm):
    write_questions(Path("quiz.csv"), 20)
    served(GOOD, stop_early=False)
    served(GOOD, BAD, stop_early=False, drift=True)
    assert starts(vllm()) == [BASE, GOOD, BASE, GOOD, BAD]
    assert [each.drift.size for each in compare_study("study.yaml").candidates] == ["small", "broken"]


def test_gpu_hours_are_counted_only_on_a_machine_that_has_a_gpu(vllm, monkeypatch):
    monkeypatch.setattr(this_machine, "_GPU_DEVICES", [Path("gpu")])
    write_questions(Path("quiz.csv"), 20)
    assert served(GOOD).cost.spent.gpu_hours == 0
    Path("gpu").touch()
    assert check_study("study.yaml").cost.spent.gpu_hours > 0


def test_each_server_has_a_key_of_its_own_that_is_in_no_argument_or_file(vllm):
    write_questions(Path("quiz.csv"), 20)
    assert done(served(GOOD))[GOOD][1] == 20
    launches = [entry for entry in vllm() if "key" in entry]
    keys = {entry["key"] for entry in launches}
    written = [file.read_text() for file in Path("study").rglob("*") if file.is_file()]
    texts = [*written, *(str(entry["arguments"]) for entry in launches)]
    assert (len(keys), [key for key in keys if any(key in text for text in texts)]) == (2, [])


def test_a_model_is_its_content_wherever_it_lies(vllm, tmp_path, monkeypatch):
    write_questions(Path("quiz.csv"), 120)
    assert done(served(GOOD, margin="10%"))[GOOD][0] == "PASS"
    so_far = len(vllm())
    (moved := tmp_path / "moved").mkdir()
    for name in (BASE, GOOD, "study", "study.yaml", "quiz.csv", "site.yaml"):
        (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, moved / name)
        (shutil.rmtree if Path(name).is_dir() else os.unlink)(name)
    monkeypatch.chdir(moved)
    assert (launched().verdict, len(vllm())) == ("PASS", so_far)

    # The same size and time, and a change that reading a few blocks would miss.
    weights = Path(GOOD, "model.safetensors")
    before, content = weights.stat(), weights.read_bytes()
    weights.write_bytes(content[:-8] + b"loses-60")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert launched().verdict == "FAIL"
    assert starts(vllm()[so_far:]) == [GOOD]

    so_far = len(vllm())
    weights.write_bytes(content)
    assert (launched().verdict, len(vllm())) == ("PASS", so_far)


def signal_once(process, number, is_time):
    unsent = [number]

    def step_in(_asked):
        with suppress(IndexError):
            return process.send_signal(unsent.pop()) if is_time() else None

    return step_in


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "a full disk"])
def test_the_next_launch_goes_on_to_the_same_result(models, ending):
    new(models, GOOD, output="calm.yaml", concurrency=4)
    calm = launched("calm.yaml")
    models.asked.clear()
    new(models, GOOD, concurrency=4)
    # Before the first look, and after it.
    for count in (15, 150):
        # A limit on the size of files fails a write in the middle of a line, as a full disk does.
        limit = ["prlimit", f"--fsize={30_000 + 200 * count}"] * (ending == "a full disk")
        with subprocess.Popen([*limit, PROGRAM, "launch", "study.yaml"], stderr=subprocess.PIPE, text=True) as launch:
            models.step_in = signal_once(launch, ending, lambda count=count: not limit and len(models.asked) >= count)  # noqa: B023
            said = launch.communicate()[1]
        assert (launch.returncode != 0, "Traceback" in said) == (True, False), said
    models.step_in = lambda asked: None
    result = launched()
    assert (result.verdict, result.delta, result.tasks) == (calm.verdict, calm.delta, calm.tasks)
    # Only the requests that were in flight are made again.
    assert len(models.questions(GOOD)) - len(set(models.questions(GOOD))) <= 2 * 4


def test_a_baseline_that_finished_after_its_first_tasks_failed_says_so(models):
    write_questions(Path("quiz.csv"), 40)
    study(models, GOOD, stop_early=False)
    new(models, GOOD, BAD, stop_early=False)
    record = json.loads(Path("study/record.json").read_text())
    failure = {"canary_passed": False, "failure": {"code": "broken-run", "message": "its first tasks failed"}}
    next(entry for key, entry in record["jobs"].items() if key.startswith(f"{BASE}-")).update(failure)
    Path("study/record.json").write_text(json.dumps(record))
    assert [problem.code for problem in check_study("study.yaml").problems] == ["broken-run"]
