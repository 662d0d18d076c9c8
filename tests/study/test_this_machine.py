"""The order in which a study runs its models on this machine. `make demo` runs one with real models."""

import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from nelcraft.config.yaml_file import load_yaml
from nelcraft.errors import NelcraftError
from nelcraft.execute.local_folder import PAUSE_REQUEST
from nelcraft.stats.estimate import Estimate
from nelcraft.study import drift, on_this_machine
from nelcraft.study.commands import launch_study
from nelcraft.study.new import new_study
from tests.support.made_up_cluster import Launch
from tests.support.quiz_models import write_questions

URL = "http://127.0.0.1:9/v1"
BASE, GOOD, BAD = "loses-0", "loses-1", "loses-40"


@pytest.fixture
def speeds():
    """How many tasks each model does whenever the controller waits."""
    return defaultdict(lambda: 40)


@pytest.fixture
def machine(cluster, speeds, monkeypatch):
    """The models, as they start."""
    running, starts = {}, []

    def run_here(config, _progress, watch):
        if (name := config.stem) in cluster.unready:
            raise NelcraftError("the server failed")
        settings = load_yaml(config)
        folder = Path(settings["execution"]["output_dir"], "time-1", "nemo_gym.0")
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        launch = cluster.launches.setdefault(str(folder), Launch(name, settings, folder, None))
        starts.append(name)
        running[name] = launch, watch
        while name in running:
            time.sleep(0.001)
        return folder

    def wait(*_):
        for name, (launch, watch) in list(running.items()):
            if not (is_halted := watch(launch.folder)) and not (launch.folder / PAUSE_REQUEST).exists():
                launch.run(launch.done.get("quiz", 0) + speeds[name])
            if is_halted or launch.state == "COMPLETED":
                del running[name]
        time.sleep(0.002)

    monkeypatch.setattr(on_this_machine, "LocalJob", SimpleNamespace(of=lambda config, _: config))
    monkeypatch.setattr(on_this_machine, "run_here", run_here)
    monkeypatch.setattr(on_this_machine, "wait", wait)
    monkeypatch.setattr(on_this_machine, "check", cluster.check)
    return starts


def study(*candidates, **options):
    models = [f"{name}={URL}" for name in candidates]
    options = {"drift": False} | options
    new_study(tasks="quiz.csv", baseline=f"{BASE}={URL}", candidates=models, margin=0.05, here=True, **options)
    return launch_study("study.yaml")


def done(report):
    return {model.name: (model.verdict, model.jobs[0].benchmarks[0].done) for model in report.models}


def test_models_that_take_turns_leave_most_of_the_baseline_unrun(machine):
    write_questions(Path("quiz.csv"), 640)
    assert done(study(BAD, parallel=1)) == {BASE: (None, 160), BAD: ("FAIL", 40)}
    added = done(study(BAD, GOOD, parallel=1, force=True))
    assert added == {BASE: (None, 320), BAD: ("FAIL", 40), GOOD: ("PASS", 320)}
    assert launch_study("study.yaml").finished
    assert machine == [BASE, BAD, GOOD, BASE]


@pytest.mark.parametrize("slow", [BASE, BAD])
def test_a_faster_model_waits_at_the_look_for_the_slower_one(machine, speeds, slow):
    write_questions(Path("quiz.csv"), 640)
    speeds[slow] = 10
    assert done(study(BAD)) == {BASE: (None, 40), BAD: ("FAIL", 40)}


def test_no_model_waits_for_a_sample_that_failed(machine, speeds, cluster, monkeypatch):
    """Such a sample is run again only at the end, so waiting for it would make the models run one after the other."""
    run, candidate_had = Launch.run, []

    def run_and_lose_one(launch, tasks):
        if launch.model == BASE:
            launch.lost = {3} if tasks < 320 else set()
            candidate_had.append(cluster.run_of(BAD).done.get("quiz") if BAD in machine else 0)
        run(launch, tasks)

    monkeypatch.setattr(Launch, "run", run_and_lose_one)
    speeds[BASE] = 20
    assert done(study(BAD))[BAD][0] == "FAIL"
    assert candidate_had[-1] >= 240


def test_a_candidate_that_is_unhealthy_on_its_first_tasks_is_stopped_and_the_others_go_on(machine, cluster):
    cluster.sick = {"loses-2"}
    report = study("loses-2", GOOD, stop_early=False)
    assert done(report) == {BASE: (None, 320), "loses-2": (None, 40), GOOD: ("PASS", 320)}
    assert [problem.message.partition(" (")[0] for problem in report.problems] == [
        "loses-2: its first tasks failed: the server died"
    ]


def test_a_candidate_without_answers_gets_a_verdict_and_a_baseline_without_them_is_stopped(machine, cluster):
    cluster.unanswered_until = {BAD: 1000}
    report = study(BAD)
    assert (done(report)[BAD][0], report.problems) == ("FAIL", ())
    cluster.unanswered_until = {BASE: 1000}
    [problem] = study(GOOD, seed=7, force=True).problems
    assert problem.message.startswith(f"{BASE}: its first tasks failed: no answers")


def test_drift_runs_first_and_once_and_its_alarm_stops_nothing(machine, monkeypatch):
    measured = []

    def measure(baseline, candidates=(), save=None, **_):
        assert not machine
        measured.append(candidates[0].name if candidates else baseline.name)
        if save:
            save.touch()
        elif measured[-1] == GOOD:
            raise NelcraftError("it has another tokenizer")
        return SimpleNamespace(
            candidates=[SimpleNamespace(kl=Estimate(2.0), top1_agreement=0.3, size="broken", alarm=True)]
        )

    monkeypatch.setattr(drift, "drift", measure)
    report = study(GOOD, BAD, drift=True)
    launch_study("study.yaml")
    assert measured == [BASE, GOOD, BAD]
    assert (report.finished, report.models[1].drift) == (True, "not measured: it has another tokenizer")
    assert [(problem.code, problem.severity) for problem in report.problems] == [("drift-alarm", "warning")]
